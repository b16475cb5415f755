"""Whether a failure seen here is the one that CI saw."""
# ruff: noqa: RUF001 - test runners print these characters

import re

from singular_engine.gates.signatures import COMMAND
from singular_engine.gates.signs import stopped_early
from singular_engine.model.gate import Failure, Reading

_NAMED_TEST = re.compile(
    r"^ *(?:(?:FAILED|ERROR) (\S+\.py(?:::\S+)?)|(?:FAIL|ERROR): (\w+) \(|--- FAIL: (\S+)|test (\S+) \.\.\. FAILED"
    r"|● (?!Console|Test suite failed)(.+)|not ok \d+ (?:- )?(.+)|✖ (?!failing tests|\d+ problem)(.+?) \([\d.]+m?s\))",
    re.MULTILINE,
)
_RAISED = re.compile(r"^(?:E +)? *((?:\w+\.)*\w*(?:Error|Exception)\b: .{8,})", re.MULTILINE)
_MISSING = re.compile(r"(?:No module named|Cannot find (?:module|package)) '([^']+)'")
_SUMMARY = re.compile(r"\b(\d+) (?:failed|errors?\b(?=.* in \d))|^[#ℹ] fail (\d+)", re.MULTILINE)


def same_failure(reading: Reading, ci_excerpt: str) -> bool | None:
    """None when it cannot be told. False stops a run, so it needs both sides to say clearly what failed."""
    failures = (*reading.failures, *reading.known)
    if not failures or not ci_excerpt.strip():
        return None
    tests = [failure for failure in failures if not failure.signature.startswith(COMMAND)]
    local = "\n".join((reading.excerpt, *(failure.message for failure in failures)))
    there = _named_tests(ci_excerpt)
    here = {_leaf(test.name) for test in tests} | _named_tests(local)
    if here & there:
        return True
    if not there and any(_is_blamed(test, ci_excerpt) for test in tests):
        return True
    errors = [error for error in _RAISED.findall(local) if error.strip() in ci_excerpt]
    if not there:
        return True if errors or _shares_a_diagnostic(local, ci_excerpt) else None
    if errors or any(_is_blamed(test, ci_excerpt) for test in tests):
        return None
    # CI got as far as running tests, and here a module that CI never missed is absent.
    missing = _MISSING.findall(local)
    if missing and not _MISSING.search(ci_excerpt) and not any(name in local for name in there):
        return False
    # An excerpt may have lost the line that names our failure, and a gate may stop before it reaches CI's.
    counted = sum(int(a or b) for a, b in _SUMMARY.findall(ci_excerpt.rpartition("short test summary")[2]))
    whole = "[…]" not in ci_excerpt or 0 < counted <= len(there)
    stopped = stopped_early(f"{ci_excerpt}\n{local}".splitlines())
    named_alike = all(test.path for test in tests) and len(tests) == len(failures)
    return False if here and whole and not stopped and (named_alike or (not tests and len(failures) == 1)) else None


def _named_tests(log: str) -> set[str]:
    return {_leaf("".join(groups)) for groups in _NAMED_TEST.findall(log)}


def _leaf(title: str) -> str:
    """Without the folders, groups and parameters that may differ from one machine to another."""
    return re.split(r"::| › | > |/", title.partition("[")[0].strip())[-1].strip()


def _is_blamed(test: Failure, log: str) -> bool:
    leaf = _leaf(test.name)
    mention = re.compile(rf"(?<!\w){re.escape(leaf)}(?!\w)")
    blame = re.compile(r"(?i:fail|error)|not ok|[✕✖✗×●]|^_{3}|^ *\d+\) ")
    return len(leaf) > 3 and any(
        mention.search(line) and blame.search(mention.sub("", line)) for line in log.splitlines()
    )


def _shares_a_diagnostic(local: str, ci_excerpt: str) -> bool:
    """Such as a compiler's or a linter's line, which names a file and a place in it."""
    telling = re.compile(r"\w\.\w+[:(]\d+\S* .{10,}|^FAIL\b.{6,}")
    return any(telling.search(line[:300]) and line.strip() in ci_excerpt for line in local.splitlines())
