"""Signed commits: which rules ask for them, and how GitHub signs one for an App."""

from collections.abc import Iterator, Sequence

from pydantic import AliasPath, Field

from singular_bot.github.access import RepositoryAccess
from singular_bot.github.client import segments
from singular_bot.github.errors import GitHubError, Rejected, unless_missing
from singular_bot.github.resources import Resource

_UPDATE_RULE = """query($owner: String!, $name: String!, $ref: String!) {
  repository(owner: $owner, name: $name) { ref(qualifiedName: $ref) { refUpdateRule { requiresSignatures } } }
}"""


class _Rule(Resource):
    type: str


class _Protection(Resource):
    enabled: bool = False


class _Branch(Resource):
    protected: bool = True  # by a ruleset, or by classic protection
    protection: _Protection = _Protection()  # only the classic kind


class _UpdateRule(Resource):
    signed: bool | None = Field(
        None, validation_alias=AliasPath("repository", "ref", "refUpdateRule", "requiresSignatures")
    )


class _Verification(Resource):
    verified: bool = False
    reason: str = "unsigned"


class _NewCommit(Resource):
    sha: str
    verification: _Verification = _Verification()


def signature_rule(repository: RepositoryAccess, branch: str, bases: Sequence[str]) -> str | None:
    """Why commits on `branch` must be signed. That the App may bypass a rule does not help the person who merges."""
    return next(_reasons(repository, branch, list(dict.fromkeys(filter(None, bases)))), None)


def _reasons(repository: RepositoryAccess, branch: str, bases: Sequence[str]) -> Iterator[str]:
    protected = {name: found for name in bases if (found := _branch(repository, name)).protected}
    for name in dict.fromkeys((*protected, branch)):
        rules = []
        with unless_missing():  # there are none on an older Enterprise Server, or in a Free plan's private repository
            rules = [rule.type for rule in repository.pages(_Rule, f"~/rules/branches/{segments(name)}")]
        if "required_signatures" in rules:
            yield f"A rule on `{name}` requires signed commits"
    for name, found in protected.items():
        if found.protection.enabled and (required := _protection_requires(repository, name)) is not False:
            yield f"The protection of `{name}` {'requires' if required else 'may require'} signed commits"


def _branch(repository: RepositoryAccess, name: str) -> _Branch:
    with unless_missing():
        return repository.get(_Branch, f"~/branches/{segments(name)}")
    return _Branch()


def _protection_requires(repository: RepositoryAccess, branch: str) -> bool | None:
    """REST shows classic protection only to administrators. None if GraphQL does not show it either."""
    owner, _, name = repository.token().name.partition("/")
    try:
        return repository.query(_UpdateRule, _UPDATE_RULE, owner=owner, name=name, ref=f"refs/heads/{branch}").signed
    except Rejected:
        return None


def sign(repository: RepositoryAccess, tree: str, parents: Sequence[str], message: str) -> str:
    """GitHub signs only if no author and no committer is given. No ref moves, so this is safe to repeat."""
    fields = {"message": message, "tree": tree, "parents": list(parents)}
    created = repository.write(_NewCommit, "POST", "~/git/commits", fields)
    if not created.verification.verified:
        raise GitHubError(f"GitHub made the commit, but calls it `{created.verification.reason}`.")
    return created.sha
