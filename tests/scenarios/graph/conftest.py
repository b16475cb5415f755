import pytest

from tests.support.graph import Project
from tests.support.programs import require


@pytest.fixture
def project(tmp_path):
    require("bwrap")
    return Project(tmp_path)
