"""Fetching and pushing. A token reaches git through its environment, never through a URL or a file."""

import base64
import hashlib
import re
import secrets
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Protocol, runtime_checkable

from singular_engine.errors import OutageError
from singular_engine.git.objects import Objects
from singular_engine.git.program import Git
from singular_engine.model.files import Files
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Command

TIMEOUT_SECONDS = 1800
_FETCH_OPTIONS = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head", "--update-shallow")

_REJECTED = re.compile(r"^!\t[^\t]*\t\[(?:remote )?rejected\] \((.*)\)$", re.MULTILINE)
_FAST_FORWARD = r"""
git=("$0" -c core.hooksPath=/dev/null -c core.fsmonitor=false -c gc.auto=0 -c maintenance.auto=false)
at=$("${git[@]}" rev-parse HEAD)
[ "$at" != "$2" ] || exit 0
if [ "$at" != "$4" ] || [ "$("${git[@]}" symbolic-ref HEAD)" != "$3" ]; then
  printf '!\t\t[rejected] (stale info)\n'
  exit 1
fi
"${git[@]}" fetch --quiet --no-tags --no-recurse-submodules --no-write-fetch-head -- "$1" "$2"
"${git[@]}" -c submodule.recurse=false merge --quiet --ff-only --no-autostash --no-overwrite-ignore "$2"
"""
# GitHub needs a moment before all its servers know a new token, and its check for changed workflows can time out.
_WITH_RETRIES = r"""
for wait in $0 last; do
  output=$("$@" 2>&1) && { [ -z "$output" ] || printf '%s\n' "$output"; exit 0; }
  status=$?
  case $wait:$output in
    last:*) break ;;
    *[Rr]"epository not found"* | *"repository '"*"' not found"* | *"HTTP 404"* | *"could not read Username"*) ;;
    *"Unable to determine if workflow"*) ;;
    *) break ;;
  esac
  sleep "$wait"
done
printf '%s\n' "$output" >&2
exit $status
"""
_WOULD_OVERWRITE = re.compile(r"would be (?:overwritten|removed)|would lose untracked files")
_UNFINISHED = re.compile(r"\(branch is currently checked out\)|You have not concluded your|you have unmerged files")
_FORBIDDEN = re.compile(r"returned error: 40[34]|[Rr]epository .*not found|Permission to .* denied")
# The branch moved after git read it and before git updated it. The cause may be our own earlier attempt, or curl
# repeating this one, so only another push can tell whose commit is there.
_RACED = re.compile(r"reference already exists|is at [0-9a-f]+ but expected|incorrect old value provided")
# What curl, git and GitHub say when the remote or the network is down. A bad certificate is not an outage.
_OUTAGE = re.compile(
    r"""(?:returned\ error:|RPC\ failed;\ HTTP)\ (?:5\d\d|408|429)|RPC\ failed;\ curl\ (?:7|16|18|28|35|52|55|56|92)\b
    |unable\ to\ access\ '[^']*':\ (?:Could\ not\ resolve|Failed\ to\ connect|Couldn't\ connect|Operation\ too\ slow
        |Empty\ reply|(?:Recv|Send)\ failure|.*(?:timed\ out|[Tt]imeout|non-properly\ terminated|SSL_ERROR_SYSCALL
        |unexpected\ eof|Connection\ reset|not\ closed\ cleanly|(?:response|code)\ 50[234]))
    |^remote:\ (?:Internal\ Server\ Error|fatal\ error\ in\ commit_refs)|rejected\]\ \(Internal\ Server\ Error\)""",
    re.MULTILINE | re.VERBOSE,
)


@dataclass(frozen=True)
class Endpoint:
    url: str  # or an absolute path
    token: str | None = field(default=None, repr=False)
    silence_seconds: int | None = None  # an HTTP transfer fails after this long with no data
    retry_waits: tuple[float, ...] = ()  # seconds before each new try, if the remote may only need a moment


def fetch(
    name: str, mirror: Objects, source: Endpoint, commits: Sequence[str], branches: Mapping[str, str] = {}
) -> Command:
    """Fetches into the mirror. `branches` gives the ref in which to keep each branch's tip."""
    label = secrets.token_hex(6)  # so that a ref lock left by a killed fetch cannot block a later one
    refspecs = [f"{commit}:refs/fetched/{label}/{commit}" for commit in dict.fromkeys(commits)]
    refspecs += (f"refs/heads/{branch}:{ref}" for branch, ref in branches.items())
    arguments = ("fetch", *_FETCH_OPTIONS, "--", source.url, *refspecs)
    return _command(name, mirror, source, arguments, lock=str(mirror.folder.with_suffix(".lock")))


def was_fetched(mirror: Objects, commits: Sequence[str]) -> bool:
    """Whether `fetch` has finished for each of them. It may say no for an old fetch, whose ref has been packed."""
    return all(any(mirror.folder.glob(f"refs/fetched/*/{commit}")) for commit in commits)


def fetch_tags(name: str, mirror: Objects, source: Endpoint) -> Command:
    arguments = ("fetch", *_FETCH_OPTIONS, "--prune", "--", source.url, "+refs/tags/*:refs/tags/*")
    return _command(name, mirror, source, arguments, lock=str(mirror.folder.with_suffix(".lock")))


def push(name: str, objects: Objects, destination: Endpoint, commit: str, branch: str, expected: str | None) -> Command:
    """Moves the branch only if it is still at `expected`. Pushing a commit that is already there succeeds."""
    ref = f"refs/heads/{branch}"
    options = ["--porcelain", f"--force-with-lease={ref}:{expected or ''}"]
    if Path(destination.url).is_absolute():  # the user's hooks do not run, and their checkout does not move
        settings = "-c core.hooksPath=/dev/null -c receive.denyCurrentBranch=refuse -c receive.autoGc=false"
        options.append(f"--receive-pack=git {settings} -c receive.shallowUpdate=true receive-pack")
    return _command(name, objects, destination, ("push", *options, "--", destination.url, f"{commit}:{ref}"))


def push_ref(name: str, objects: Objects, destination: Endpoint, commit: str, ref: str) -> Command:
    """Sets a ref that only this run uses. An empty `commit` deletes it."""
    return _command(name, objects, destination, ("push", "--force", "--", destination.url, f"{commit}:{ref}"))


def push_to_mirror(name: str, objects: Objects, mirror: Objects, commit: str, branch: str) -> Command:
    """Forces the push, which is safe because nobody else writes the mirror's branches."""
    arguments = ("push", "--porcelain", "--force", "--", str(mirror.folder), f"{commit}:refs/heads/{branch}")
    return _command(name, objects, Endpoint(str(mirror.folder)), arguments)


def unpack(name: str, objects: Objects, pack: Path) -> Command:
    return replace(_command(name, objects, Endpoint(str(pack)), ("index-pack", "--stdin")), stdin=str(pack))


def fast_forward(
    name: str, objects: Objects, checkout: Path, commit: str, branch: str, expected: str, bash: str
) -> Command:
    """Moves a branch that the user has checked out, with their files. Git refuses if that would lose an edit."""
    arguments = (objects.git.program, str(objects.folder), commit, f"refs/heads/{branch}", expected)
    # The user's own settings, such as line endings, decide how their files are written.
    env = {key: value for key, value in objects.git.environ.items() if not key.startswith("GIT_")} | {"LC_ALL": "C"}
    return Command(name, (bash, "-e", "-c", _FAST_FORWARD, *arguments), str(checkout), TIMEOUT_SECONDS, env)


def moved(output: str) -> bool:
    """Whether a push failed because the branch is no longer at the expected commit."""
    return any(reason == "stale info" for reason in _REJECTED.findall(output))


def outage(output: str) -> bool:
    """Whether a fetch or a push failed for a cause that waiting fixes."""
    return _OUTAGE.search(output) is not None


def refusal(output: str, branch: str) -> str | None:
    """Why the remote will not take a push, or None when trying again might work."""
    rejected = _REJECTED.search(output)
    if moved(output):
        return f"The branch {branch} holds commits that this run did not start from, so it was left alone."
    if overwrite := _WOULD_OVERWRITE.search(output):
        paths = ", ".join(line.strip() for line in output[overwrite.end() :].splitlines() if line.startswith("\t"))
        remedy = "Commit them, stash them or move them away."
        return f"{branch} is checked out, and moving it would overwrite your edits to {paths}. {remedy}"
    if _UNFINISHED.search(output):
        return f"{branch} is checked out, with a merge, a rebase or the like under way. Finish or abort that."
    if outage(output) or _RACED.search(output) or not (rejected or _FORBIDDEN.search(output)):
        return None
    remote_lines = [line.removeprefix("remote:").strip() for line in output.splitlines() if line.startswith("remote:")]
    last_line = rejected[1] if rejected else output.strip().splitlines()[-1]
    reasons = dict.fromkeys(filter(None, (*remote_lines[:12], last_line)))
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
    if endpoint.silence_seconds:
        env |= {"GIT_HTTP_LOW_SPEED_TIME": str(endpoint.silence_seconds)}
    argv = (objects.git.program, f"--git-dir={objects.folder}", *arguments)
    if endpoint.retry_waits:
        argv = ("/bin/sh", "-c", _WITH_RETRIES, " ".join(f"{wait:.3f}" for wait in endpoint.retry_waits), *argv)
    return Command(name, argv, cwd="/", timeout=TIMEOUT_SECONDS, env=env, lock=lock)


MAX_REPOSITORIES = 30
FETCH_SECONDS = 60

_NAME = re.compile(r"\w[\w.-]{0,99}/(?!\.+$)[\w.-]{1,100}", re.ASCII)
_REF = re.compile(r"\w[\w./+-]{0,200}", re.ASCII)


@runtime_checkable
class HasExternalRepositories(Protocol):
    """A `Remote` that can also reach other repositories. With any other remote, none of their files can be read."""

    def external_repository(self, name: str) -> Endpoint | None:
        """Where to fetch `owner/name` from, or None if the host must not fetch it."""


def external_files(git: Git, folder: Path, remote: object) -> Callable[[str, str], Files | None]:
    """A function that fetches a repository whose actions a workflow uses into `folder`. It gives the files or None."""
    left = MAX_REPOSITORIES

    @cache
    def files(name: str, ref: str) -> Files | None:
        nonlocal left
        if not (left and isinstance(remote, HasExternalRepositories) and _NAME.fullmatch(name) and _REF.fullmatch(ref)):
            return None
        left -= 1
        objects = Objects(git, folder / hashlib.sha256(f"{name}@{ref}".encode()).hexdigest()[:12])
        try:
            source = remote.external_repository(name)
            return _fetch_files(objects, source, ref) if source else None
        except (OutageError, subprocess.TimeoutExpired):  # the others are on the same server
            left = 0
            return None

    return files


def _fetch_files(objects: Objects, source: Endpoint, ref: str) -> Files | None:
    remove_tree(objects.folder)
    objects.create()
    arguments = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules", "--depth=1", "--", source.url, ref)
    git = _command("fetch", objects, source, arguments)
    done = subprocess.run(
        git.argv, cwd="/", env=git.env, stdin=subprocess.DEVNULL, capture_output=True, timeout=FETCH_SECONDS
    )
    if done.returncode and outage(done.stderr.decode(errors="replace")):
        raise OutageError(f"{source.url} is unavailable.")
    return None if done.returncode else objects.files("FETCH_HEAD")
