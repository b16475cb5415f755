import pytest

from tests.support.graph import Project
from tests.support.programs import require


@pytest.fixture
def project(tmp_path):
    require("bwrap")
    return Project(tmp_path)


@pytest.fixture
def on_main(project):
    project.configure(targetBranch="main")
    project.commit({})
    return project
