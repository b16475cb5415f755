import pytest

from tests.support.fleet import Fleet
from tests.support.postgresql import database_url, postgresql_server  # noqa: F401


@pytest.fixture
def fleet(tmp_path, database_url):  # noqa: F811
    with Fleet(tmp_path, database_url) as running:
        yield running
        running.assert_no_traceback()
