from tests.support.desk import database, desk  # noqa: F401
from tests.support.github_app import app, github, repo, repository, settings  # noqa: F401
