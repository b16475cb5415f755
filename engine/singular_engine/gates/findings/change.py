"""A change as the rules see it: both versions of each file, and the failure that it is meant to fix."""

import posixpath
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from singular_engine.ecosystems.language import Linter
from singular_engine.ecosystems.registry import collect
from singular_engine.gates.findings.source import Function, Level, Source, Span, Value
from singular_engine.model.change import Finding
from singular_engine.model.files import Files

LINTERS = collect(lambda each: each.silencing)

_PLACE = re.compile(r"""(?<![\w./@-])([\w./@-]{1,300}\.\w{1,6})\b(?:(?::\[?|\(|", line )(\d{1,7}))?""")
_PASSED = re.compile(r"^ *(?:[✔✓√]|ok |--- PASS|PASS).*|^.*(?:\.\.\. ok| PASSED\b.*)$", re.MULTILINE)
_WORD = re.compile(r"\w+")
_TEST_TITLE = re.compile(r"""\b(?:test|it)(?:\.\w+)?\(\s*["'`](.{1,200})["'`],\s*(?:async\s*)?$""")


class Log:
    """The output of the checks that failed. It is empty if none did."""

    def __init__(self, text: str) -> None:
        self.text = text = _PASSED.sub("", text)
        self._named: dict[str, bool] = {}
        self._failed: dict[Linter, bool] = {}
        self._places: dict[str, list[tuple[str, int]]] = {}
        for path, line in dict.fromkeys(_PLACE.findall(text)):
            self._places.setdefault(posixpath.basename(path), []).append((posixpath.normpath(path), int(line or 0)))

    def failed(self, linter: Linter) -> bool:
        if linter not in self._failed:
            self._failed[linter] = bool(re.search(linter.failure, self.text, re.MULTILINE))
        return self._failed[linter]

    def lines_in(self, path: str) -> list[int]:
        """The lines of this file that the log names, and 0 where it names only the file."""
        places = self._places.get(posixpath.basename(path), ())
        # A tool prints a path from the root of the machine, or from the folder that it runs in.
        return [line for named, line in places if f"/{named}".endswith(f"/{path}") or path.endswith(f"/{named}")]

    @property
    def cited(self) -> set[str]:
        """The paths that it names with a line."""
        return {path for places in self._places.values() for path, line in places if line}

    @property
    def paths(self) -> set[str]:
        return {path for places in self._places.values() for path, _ in places}

    def names(self, word: str) -> bool:
        """Tools print a rule's name with either hyphens or underscores."""
        if word not in self._named:
            dashed = word.replace("_", "-")
            whole = rf"(?<!\w){re.escape(dashed)}(?!\w)"
            self._named[word] = bool(word and dashed in self._dashed and re.search(whole, self._dashed))
        return self._named[word]

    @cached_property
    def _dashed(self) -> str:
        return self.text.replace("_", "-")


@dataclass(frozen=True)
class File:
    old: Source
    new: Source
    is_test: bool


class Match(NamedTuple):
    """Something that a rule found in one version of a file."""

    key: Hashable  # the same after the code is moved or reformatted
    span: Span
    kind: str
    level: Level
    message: str


@dataclass(frozen=True)
class FailingTest:
    name: str
    values: frozenset[Value]


class Change:
    def __init__(self, files: Sequence[File], log: Log, named_tests: Sequence[Source], old: Files) -> None:
        """`named_tests` are the old versions of the test files that the log names."""
        self.files, self.log, self._named_tests, self.old = files, log, named_tests, old
        self.code = [file for file in files if file.new.is_code]
        self.by_path = {file.new.path: file for file in files}
        self.product = [file for file in self.code if not file.is_test]

    def added(self, rule: Callable[[Source], Iterable[Match]], files: Sequence[File]) -> Iterator[Finding]:
        """What `rule` finds in the new files, less what it finds in the old ones."""
        found = [(file, match) for file in files if file.new.text for match in rule(file.new)]
        if not found:
            return
        old = [(file.old, match) for file in files if file.old.text for match in rule(file.old)]
        before = Counter(match.key for _, match in old)
        places = {_place(source, match) for source, match in old}
        # Where several matches have one key, those that are still in their old place are the old ones.
        for file, match in sorted(found, key=lambda each: _place(each[0].new, each[1]) not in places):
            before[match.key] -= 1
            if before[match.key] < 0:
                yield file.new.finding(match.kind, match.level, match.span, match.message)

    @cached_property
    def tests_failed(self) -> bool:
        """Whether something other than a linter failed."""
        linted = any(map(self.log.failed, LINTERS))
        return bool(self.log.text) and (not linted or any(map(self._has_failing_test, self._named_tests)))

    @property
    def if_tests_failed(self) -> Level:
        return "strong" if self.tests_failed else "weak"

    @cached_property
    def old_functions(self) -> dict[str, list[tuple[Source, Function]]]:
        found: dict[str, list[tuple[Source, Function]]] = {}
        for file in self.product:
            for function in file.old.functions:
                found.setdefault(function.name, []).append((file.old, function))
        return found

    def existed(self, source: Source, position: int) -> bool:
        """Whether the function at this position, or else the file, is older than the change."""
        name = source.function_name(position)
        return name in self.old_functions if name else bool(self.by_path[source.path].old.text)

    def functions_in_log(self, path: str) -> set[str]:
        """The names of the functions whose lines the log names, with "" for a line outside any function."""
        old = self.by_path[path].old
        return {old.function_name(old.line_start(line + 1) - 2) for line in self.log.lines_in(path) if line}

    @cached_property
    def only_extended(self) -> list[tuple[Source, Function, Source, Function]]:
        """The functions to which the change only adds, so that what failed is still there: new, and then old."""
        found = []
        for file in self.product if self.tests_failed else ():
            for function in file.new.functions:
                same = self.old_functions.get(function.name, []) if function.name else []
                if len(same) == 1 and not file.new.inline_tests.at(function.start):
                    before, after = (Counter(_WORD.findall(a.code_of(b))) for a, b in (same[0], (file.new, function)))
                    if _size(file.new, function) > _size(*same[0]) and before <= after:
                        found.append((file.new, function, *same[0]))
        return found

    @cached_property
    def test_words(self) -> set[str]:
        """Of the test files that failed or are changed, and of tests inside the source."""
        texts = [each.text for each in (*self._named_tests, *(file.new for file in self.files if file.is_test))]
        texts += (file.new.code_of(span) for file in self.product for span in file.new.inline_tests)
        return {word for text in texts for word in _WORD.findall(text)}

    @property
    def names_tests(self) -> bool:
        return any(self.log.lines_in(each.path) for each in self._named_tests)

    @cached_property
    def test_values(self) -> set[Value]:
        return {value for test in self.tests for value in test.values}

    @cached_property
    def tests(self) -> list[FailingTest]:
        """The tests that failed, and those that the change writes to show that it works."""
        found: list[FailingTest] = []
        for source in self._named_tests if self.tests_failed else ():
            found += self._failing_in(source)
        for file in self.code:
            if file.is_test or file.new.language.inline_tests:
                found += _written_in(file)
        for file in self.product if self.tests_failed else ():
            if self.log.lines_in(file.old.path):
                found += self._failing_in(file.old, inline=True)
        return found

    def _has_failing_test(self, source: Source) -> bool:
        return any(self.log.names(name) for name, _ in _tests_in(source))

    def _failing_in(self, source: Source, inline: bool = False) -> Iterator[FailingTest]:
        cited = [source.line_start(line + 1) - 1 for line in self.log.lines_in(source.path) if line]
        tests = [each for each in _tests_in(source) if not inline or source.inline_tests.at(each[1].start)]
        failing = [
            (name, span)
            for name, span in tests
            if self.log.names(name) or any(span.start <= at <= span.end for at in cited)
        ]
        # A table of cases may be outside the test, and any test may be the failing one if the log names none.
        shared = {each.value for each in source.constants if not inline and not source.functions.at(each.start)}
        yield FailingTest("", frozenset(shared))
        for name, span in failing or tests:
            yield FailingTest(name, frozenset(each.value for each in source.constants.within(span)))
        for example in re.findall(r"^[ \t]*>>> .*\n.*", source.text, re.MULTILINE) if inline else ():
            yield FailingTest("", frozenset(each.value for each in Source("", example).constants))


def _size(source: Source, span: Span) -> int:
    return len(squeezed(source.code_of(span)))


def _place(source: Source, match: Match) -> Hashable:
    return match.key, source.function_name(match.span.start), source.line_at(match.span.start).strip()


def _tests_in(source: Source) -> Iterator[tuple[str, Span]]:
    """Each function with a name, and each callback with a title."""
    for function in source.functions:
        if function.name:
            yield function.name, function
        elif title := _TEST_TITLE.search(source.text[max(function.start - 240, 0) : function.start]):
            yield title[1], function


def _written_in(file: File) -> Iterator[FailingTest]:
    """The values on the lines that the change adds to tests."""
    new, old_lines = file.new, {line.strip() for line in file.old.text.split("\n")}
    if not (file.is_test or any(new.inline_tests)):
        return
    lines = enumerate(new.text.split("\n"), 1)
    added = {number for number, line in lines if line.strip() not in old_lines}
    values = (
        each.value
        for each in (new.constants if added else ())
        if new.line_number(each.start) in added and (file.is_test or new.inline_tests.at(each.start))
    )
    yield FailingTest("", frozenset(values))


def squeezed(code: str) -> str:
    """Code without what a formatter may change."""
    return re.sub(r"""[\s"'`;,(){}]""", "", code)
