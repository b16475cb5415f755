"""Fetching and pushing. A token reaches git through its environment, never through a URL or a file."""

import base64
import re
import secrets
from collections.abc import Sequence
from pathlib import Path

from singular_engine.git.objects import Objects
from singular_engine.remote import Endpoint
from singular_engine.shim.job import Command

SECONDS = 1800

_REJECTED = re.compile(r"^!\t[^\t]*\t\[(?:remote )?rejected\] \((.*)\)$", re.MULTILINE)
_FORBIDDEN = re.compile(r"returned error: 40[34]|[Rr]epository .*not found|Permission to .* denied")


def fetch(name: str, mirror: Objects, source: Endpoint, commits: Sequence[str]) -> Command:
    label = secrets.token_hex(6)  # so that the ref lock of a killed fetch stands in no later one's way
    refspecs = (f"{commit}:refs/fetched/{label}/{commit}" for commit in dict.fromkeys(commits))
    options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow")
    arguments = ("fetch", *options, "--", source.url, *refspecs)
    return _command(name, mirror, source, arguments, lock=str(mirror.folder.with_suffix(".lock")))


def push(name: str, objects: Objects, destination: Endpoint, commit: str, branch: str, expected: str | None) -> Command:
    """Moves the branch only if it is still at `expected`. Pushing a commit that is already there succeeds."""
    ref = f"refs/heads/{branch}"
    options = ["--porcelain", f"--force-with-lease={ref}:{expected or ''}"]
    if Path(destination.url).is_absolute():  # the user's hooks do not run, and their checkout does not move
        settings = "-c core.hooksPath=/dev/null -c receive.denyCurrentBranch=refuse -c receive.autoGc=false"
        options.append(f"--receive-pack=git {settings} -c receive.shallowUpdate=true receive-pack")
    return _command(name, objects, destination, ("push", *options, "--", destination.url, f"{commit}:{ref}"))


def refusal(output: str, branch: str) -> str | None:
    """Why the remote will not take a push, or None when trying again might work."""
    rejected = _REJECTED.search(output)
    if rejected and rejected[1] == "stale info":
        return f"The branch {branch} holds commits that this run did not start from, so it was left alone."
    if not rejected and not _FORBIDDEN.search(output):
        return None
    said = [line.removeprefix("remote:").strip() for line in output.splitlines() if line.startswith("remote:")]
    reasons = dict.fromkeys(filter(None, (*said[:12], rejected[1] if rejected else output.strip().splitlines()[-1])))
    return f"The push to {branch} was refused: {' '.join(reasons)}"


def secrets_of(endpoint: Endpoint) -> tuple[str, ...]:
    return (endpoint.token, _credentials(endpoint.token)) if endpoint.token else ()


def _credentials(token: str) -> str:
    return base64.b64encode(f"x-access-token:{token}".encode()).decode()


def _command(
    name: str, objects: Objects, endpoint: Endpoint, arguments: Sequence[str], lock: str | None = None
) -> Command:
    env = objects.git.env
    if endpoint.token:
        header = f"Authorization: Basic {_credentials(endpoint.token)}"
        env |= {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "http.extraHeader", "GIT_CONFIG_VALUE_0": header}
    argv = (objects.git.program, f"--git-dir={objects.folder}", *arguments)
    return Command(name, argv, cwd="/", timeout=SECONDS, env=env, lock=lock)
