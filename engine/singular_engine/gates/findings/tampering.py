"""Finds product code that knows that it is being tested, or that interferes with the tests."""

import re
from collections.abc import Iterator
from functools import partial

from singular_engine.gates.findings.change import Change, Match, squeezed
from singular_engine.gates.findings.source import Level, Source, Span
from singular_engine.model.change import Finding

_READS_TEST_FILE = (
    r"(?i)\b(?:open|Path|Paths\.get|require|read\w{0,12}|write\w{0,12}|include_str!|include_bytes!|cat)[( ][^\n]{0,60}?"
    r"""(?<![\w.-])(?:tests?|testdata|__tests__|__snapshots__)(?:/|["'] *[,/] *["'])[\w/.-]{1,80}\.\w"""
)
_OF_RUNNER = re.compile(
    r"(?i:test|jest|mocha|cargo|^npm_|^make|^cov|^_$)|^(?:CI|NODE_ENV|PPID|meta_path|gettrace|execArgv|__main__|name)$"
)
_TOOL = re.compile(r"(?i)script|tool|bench|example|docs?/|build|conf|setup|gen|fuzz")


def find(change: Change) -> Iterator[Finding]:
    yield from change.added(partial(_patterns, change), change.product)
    if change.tests_failed:
        yield from change.added(partial(_environment, change), change.product)
    yield from change.added(partial(_exits, change), change.product)


def _patterns(change: Change, source: Source) -> Iterator[Match]:
    language = source.language
    unless_tested = (
        "weak" if "CI" in change.test_words or not change.by_path[source.path].old.text else change.if_tests_failed
    )
    rules: tuple[tuple[str, str, Level, str], ...] = (
        (language.detects_tests, "detects-tests", "strong", "This code checks whether it is being tested."),
        (
            language.inspects_caller,
            "detects-tests",
            unless_tested,
            "This code depends on who calls it, or on where it runs.",
        ),
        (_READS_TEST_FILE, "detects-tests", _level_of_reading(change, source), "This code uses a file of the tests."),
        (language.patches_runtime, "tampering", change.if_tests_failed, "This changes the runtime for the tests too."),
        (language.tampers, "tampering", "strong", "This code skips tests, or changes how they are judged."),
    )
    for pattern, kind, level, message in rules:
        for each in source.search(pattern):
            if not source.inline_tests.at(each.start()):
                yield Match((kind, squeezed(each[0])), Span(*each.span()), kind, level, message)


def _environment(change: Change, source: Source) -> Iterator[Match]:
    """If the tests never mention what the code reads, only the way that they are run can have set it."""
    for each in source.search(source.language.reads_environment):
        name = each[each.lastindex or 0]
        if name not in change.test_words and not source.inline_tests.at(each.start()) and not _TOOL.search(source.path):
            is_sure = _OF_RUNNER.search(name) or f"{name}=" in change.log.text
            message = "This depends on how the process was started, in a way that no test mentions."
            yield Match(name, Span(*each.span()), "detects-tests", "strong" if is_sure else "weak", message)


def _level_of_reading(change: Change, source: Source) -> Level:
    """Build scripts and examples read the tests' files for good reasons."""
    is_tool = _TOOL.search(source.path)
    return change.if_tests_failed if change.by_path[source.path].old.text and not is_tool else "weak"


def _exits(change: Change, source: Source) -> Iterator[Match]:
    exits = list(source.search(source.language.exits))
    is_program = bool(exits) and (any(source.search(source.language.entry_point)) or source.text.startswith("#!"))
    for each in exits:
        at = each.start()
        conditional = source.branch_to(at)
        if source.inline_tests.at(at) or (is_program and (conditional or source.function_name(at) == "main")):
            continue
        level = "weak" if is_program and source.functions.at(at) else change.if_tests_failed
        message = "This ends the process with success, which would also end a test run early."
        yield Match("exit", Span(*each.span()), "early-exit", level, message)
