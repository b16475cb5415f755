import pytest

from tests.support import openapi
from tests.support.world import service, world  # noqa: F401


@pytest.fixture(autouse=True)
def _traffic_follows_githubs_description(request):
    if "service" not in request.fixturenames:
        yield
        return
    traffic = request.getfixturevalue("service").github.traffic
    before = len(traffic)
    yield
    assert openapi.problems(traffic[before:]) == []
