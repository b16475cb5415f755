"""Reads a change for code that hides a failure instead of fixing it.

Only what the change adds counts, and not what it moves or reformats. The failure's own output decides whether a finding
is strong: silencing the rule that failed is, and silencing another rule is not.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from singular_engine.gates.findings import (
    branches,
    copied_values,
    equality,
    settings,
    stubs,
    suppressions,
    symptoms,
    tampering,
)
from singular_engine.gates.findings.change import Change, File, Log
from singular_engine.gates.findings.source import Source
from singular_engine.model.change import Finding
from singular_engine.model.files import Files

MAX_BYTES = 8 * 1024 * 1024  # of the changed source files, old and new
MAX_LOG = 200_000
MAX_TEST_FILES = 20
MAX_FINDINGS = 100

_RULES = (
    suppressions.find,
    settings.find,
    tampering.find,
    equality.find,
    copied_values.find,
    branches.find,
    stubs.find,
    symptoms.find,
)
_LEVELS = ("strong", "weak", "note")


def read_change(
    paths: Sequence[str], old: Files, new: Files, is_test: Callable[[str], bool], log: str, old_paths: Collection[str]
) -> tuple[Finding, ...]:
    """The findings, strongest first. `log` is the output of the checks that failed, and is empty if none did."""
    files, unread, room = [], [], MAX_BYTES
    for path in filter(_is_worth_reading, paths):
        file = File(_source(old, path), _source(new, path), is_test(path))
        size = len(file.old.text) + len(file.new.text)
        if size <= room:
            files.append(file)
            room -= size
        else:
            message = "The change is too large, so this file was not searched for code that hides a failure."
            unread.append(Finding(kind="unread", level="weak", path=path, line=0, message=message))
    failure = Log(log[:MAX_LOG])
    change = Change(files, failure, list(_named_tests(failure, old, old_paths, is_test)), old)
    return _ranked([*(finding for rule in _RULES for finding in rule(change)), *unread[:1]])


def compile_patterns(*suffixes: str) -> None:
    """Optional. It reads a made-up change in these languages, which takes far longer the first time."""
    files = [File(Source(f"a{each}", "a = 1\n"), Source(f"a{each}", "a = 2\n"), False) for each in suffixes]
    change = Change(files, Log("FAILED"), [], _NoFiles())
    for rule in _RULES:
        list(rule(change))


class _NoFiles:
    def read(self, path: str) -> bytes | None:
        return None

    def names(self, folder: str) -> list[str]:
        return []


def _is_worth_reading(path: str) -> bool:
    is_plain = "." not in path.rpartition("/")[2] or path.endswith(copied_values.DATA_FILES)
    return is_plain or Source(path, "").is_code or settings.may_hold_settings(path)


def _source(files: Files, path: str) -> Source:
    content = files.read(path) or b""
    return Source(path, content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n"))


def _named_tests(log: Log, old: Files, paths: Collection[str], is_test: Callable[[str], bool]) -> Iterator[Source]:
    """The test files that the log names. If it names none, and there are only a few, all of them."""
    if not log.text:
        return
    named = [path for path in paths if log.lines_in(path) and is_test(path)]
    if not named and len(every := [path for path in paths if is_test(path)]) <= MAX_TEST_FILES:
        named = every
    for path in named[:MAX_TEST_FILES]:
        if len((source := _source(old, path)).text) <= MAX_BYTES // MAX_TEST_FILES:
            yield source


def _ranked(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """One finding for each piece of code, and none for the lines that a stronger one already shows."""
    kept: list[Finding] = []
    for each in sorted(
        findings, key=lambda each: (_LEVELS.index(each.level), each.kind != "unread", each.path, each.line)
    ):
        if len(kept) < MAX_FINDINGS and not any(_shows(other, each) for other in kept):
            kept.append(each)
    return tuple(kept)


def _shows(first: Finding, second: Finding) -> bool:
    if first.path != second.path or not (first.line and second.line):
        return first == second
    last = first.line + first.code.count("\n")
    return first.line == second.line or (second.level != "strong" and first.line <= second.line <= last)
