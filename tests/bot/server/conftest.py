from tests.support.github_app import app, github, repo, repository, settings

__all__ = ["app", "github", "repo", "repository", "settings"]
