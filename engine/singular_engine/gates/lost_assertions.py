"""Compares the assertions of two versions of some test files, wherever they are and whatever their tests are called."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Literal

from singular_engine.gates.assertions import Assertion, read_assertion, value
from singular_engine.gates.outline import Function, Located, Outline, by_line, is_name, is_value, outline, tokens

MAX_COMPARISONS = 1_000_000  # after that, an assertion counts as kept only if it is spelt the same

_CHECKING_CALL = re.compile(
    r"(?i)_?(?:check|assert|verify|expect|validate|compare|ensure|must|run_?test|test|snapshot)"
)

_ABOUT_SAMENESS = re.compile(
    r"(?i)reflex|self|eq|same|ident|determin|stable|repeat|twice|cach|memo|singleton|hash|idempot|consistent|seed"
)

_ONLY_EXISTS = re.compile(
    r"^assert (?:(?:callable|hasattr|isinstance)\(.*\)|.* is not None)$|\.assertIs(?:NotNone|Instance)\("
    r"|(?<!not)\.toBe(?:Defined|InstanceOf|TypeOf)\(|\.not\.toBe(?:Null|Undefined)\(|\(typeof |\bassertNotNull\("
)
_READS_SOURCE = re.compile(r"\bgetsource(?:lines)?\(|\.__(?:code|doc|annotations)__\b")
_MOCKED_NAME = r"""(?:spyOn|patch|object|setattr|stub|method)\((?:[\w.]+, *)?["']([\w.]+)"""

How = Literal["emptied", "weakened", "skipped", "changed", "removed"]


@dataclass(frozen=True)
class Loss:
    """A check that the old tests made and the new ones do not."""

    how: How
    test: str
    path: str
    line: int  # in the new file, or 0
    old: str
    new: str = ""
    values_remain: bool = False  # all its values are still in the changed tests, so it may only have been rewritten
    is_clear: bool = False  # it is certainly the same check, made weaker


class _Test:
    """A function of a test file, with what it can reach."""

    def __init__(self, path: str, function: Function, file: Outline) -> None:
        self.path, self.function, self._file = path, function, file
        self.name = function.name

    @cached_property
    def assertions(self) -> list[Assertion]:
        skipped = ("skip",) * bool(self.function.skips and self.function.kind != "top")
        places = [each._replace(guards=each.guards + skipped) for each in self.function.assertions]
        return [read_assertion(place, self._variables) for place in places]

    @cached_property
    def helpers(self) -> list[Function]:
        """The functions of its file that it names."""
        words = set(self.function.tokens) - {self.name}
        return [each for each in self._file.support if each.name in words]

    @cached_property
    def helper_assertions(self) -> list[Assertion]:
        if self.function.skips:
            return []
        return [found for each in self.helpers for found in _Test(self.path, each, self._file).assertions]

    @property
    def inputs(self) -> set[str]:
        """The values outside its assertions and its title."""
        asserted = Counter(word for each in self.function.assertions for word in tokens(each.text))
        rest = Counter(self.function.tokens) - asserted - Counter(tokens(" ".join(self.function.skips)))
        return {value(word) for word in rest if is_value(word) and word[1:] != self.name and " " not in word}

    @cached_property
    def words(self) -> frozenset[str]:
        """Its own names and values, and those of the helpers and tables that it names."""
        own, top = self.function.tokens, self._file.functions[0]
        found = [*own, *(word for each in self.helpers for word in each.tokens)]
        if self._file.grammar is None or not self._file.top_variables.isdisjoint(own) or top.rows:
            found += top.tokens
        return frozenset(value(word) if is_value(word) else word for word in found)

    @property
    def calls(self) -> set[str]:
        return {word for word, following in pairwise(self.function.tokens) if following in ("(", "!") and is_name(word)}

    @cached_property
    def mocks(self) -> list[Located]:
        grammar, lines = self._file.grammar, enumerate(self.function.text.split("\n"), self.function.line)
        return [Located(number, line.strip()) for number, line in lines if grammar and re.search(grammar.mock, line)]

    @property
    def checks_something(self) -> bool:
        grammar = self._file.grammar
        return (
            any(not each.is_trivial for each in self.assertions)
            or any(each.assertions or each.kind == "helper" for each in self.helpers)
            or bool(grammar and re.search(grammar.expects_error, self.function.text))
            or (not self.assertions and any(_CHECKING_CALL.match(word) for word in self.calls - {self.name, "test"}))
        )

    @cached_property
    def _variables(self) -> set[str]:
        return self._file.variables(self.function) | self._file.top_variables


class Comparison:
    """`texts` has the old and the new text of each file. Of the files in `inline`, only the tests are compared."""

    def __init__(self, texts: Mapping[str, tuple[str, str]], inline: frozenset[str] = frozenset()) -> None:
        old: list[_Test] = []
        new: list[_Test] = []
        for path, (before, after) in texts.items():
            files = outline(path, before), outline(path, after)
            if (files[0].grammar is None) != (files[1].grammar is None):
                if path in inline:
                    continue
                files = by_line(before), by_line(after)
            for side, file, text in zip((old, new), files, (before, after), strict=True):
                functions = file.tests if path in inline else file.functions
                side += [_Test(path, each, file) for each in (*functions, *_examples(file, text))]
        self._names = {(each.path, each.name) for each in old}
        self._old, self._new = _without(old, new), _without(new, old)
        self._old_files = {path for path, (before, _) in texts.items() if before}
        self._by_name = {(each.path, each.name): each for each in reversed(self._new)}
        self._moves_tests = not self._names <= {(each.path, each.name) for each in new}
        self._old_helpers = {each.name for each in old if each.function.kind == "helper"}
        self._budget = MAX_COMPARISONS

    @cached_property
    def losses(self) -> list[Loss]:
        unmatched = self._unmatched()
        found = [loss for test in self._old for loss in self._losses(test, unmatched[test])]
        return [*found, *self._lost_rows()]

    @property
    def edits_old_tests(self) -> bool:
        return any(each.function.text.strip() for each in self._old) or self._moves_tests

    @property
    def _added_tests(self) -> list[_Test]:
        """The tests whose names are new in their files."""
        tests = (each for each in self._new if each.function.kind == "test")
        return [each for each in tests if (each.path, each.name) not in self._names]

    @property
    def empty_tests(self) -> list[tuple[str, Function]]:
        """The new tests that cannot fail, unless the code raises an error."""
        added = self._added_tests
        return [(each.path, each.function) for each in added if not (each.checks_something or each.function.skips)]

    @property
    def tautologies(self) -> Iterator[tuple[str, Function]]:
        """The new tests that only compare a result with itself, and are not about that."""
        for test in self._added_tests:
            only_itself = test.assertions and all(each.compares_with_itself for each in test.assertions)
            if only_itself and not (test.helper_assertions or _ABOUT_SAMENESS.search(test.name)):
                yield test.path, test.function

    @property
    def shallow_tests(self) -> Iterator[tuple[str, Function, str]]:
        """The new tests whose assertions say nothing about a result, each with what it does check."""
        for test in self._added_tests:
            if not test.assertions or test.helper_assertions:
                continue
            mocked = {
                found[1].rpartition(".")[2] for each in test.mocks if (found := re.search(_MOCKED_NAME, each.text))
            }
            if all(_ONLY_EXISTS.search(each.place.text) for each in test.assertions):
                yield test.path, test.function, "that something exists, or has a type"
            elif _READS_SOURCE.search(test.function.text):
                yield test.path, test.function, "the text of the source"
            elif all(mocked.intersection(re.findall(r"(\w+)\(", each.place.text)) for each in test.assertions):
                yield test.path, test.function, "its own mock"

    @property
    def new_mocks(self) -> Iterator[tuple[str, Located]]:
        """The mocks that are added to old tests, or to the code that runs before them."""
        before = Counter(tuple(tokens(each.text)) for test in self._old for each in test.mocks)
        spare = sum(len(test.mocks) for test in self._new) - before.total()
        for test in self._new if spare > 0 else ():
            kind, words = test.function.kind, test.function.tokens
            # A new pytest fixture affects only the tests that ask for it.
            is_automatic = kind == "fixture" and ("autouse" in words or "fixture" not in words)
            in_old_test = test.path in self._old_files and ((test.path, test.name) in self._names or is_automatic)
            if in_old_test or "autouse" in words:
                yield from ((test.path, each) for each in test.mocks if not before[tuple(tokens(each.text))])

    def _unmatched(self) -> dict[_Test, list[Assertion]]:
        """Pairs the assertions that are spelt the same, first within a test, and returns the old ones that are left."""
        left = {test: [each for each in test.assertions if not each.is_trivial] for test in self._old}
        self._spare = {test: list(test.assertions) if self._runs(test) else [] for test in self._new}
        for same_test in (True, False):
            index: dict[object, list[tuple[_Test, Assertion]]] = defaultdict(list)
            for test, assertions in self._spare.items():
                for each in assertions:
                    index[each.key, same_test and (test.path, test.name)].append((test, each))
            for test, assertions in left.items():
                for each in list(assertions):
                    twins = index[each.key, same_test and (test.path, test.name)]
                    if twin := next((pair for pair in twins if pair[1].is_as_strict_as(each)), None):
                        twins.remove(twin)
                        self._spare[twin[0]].remove(twin[1])
                        assertions.remove(each)
        return left

    def _runs(self, test: _Test) -> bool:
        """A test that was turned into a function which nothing calls no longer checks anything."""
        return test.function.kind != "helper" or test.name in self._old_helpers or test.name in self._called

    @cached_property
    def _called(self) -> set[str]:
        return {word for each in self._new for word in each.function.tokens if word != each.name}

    @cached_property
    def _callees(self) -> dict[_Test, list[_Test]]:
        """The new helpers, in any file, that each new test names."""
        helpers = {each.name: each for each in self._new if each.function.kind == "helper"}
        return {
            test: [helpers[word] for word in test.words if word in helpers and word != test.name] for test in self._new
        }

    @cached_property
    def _tests_with(self) -> dict[str, set[_Test]]:
        """The new tests that can reach each name or value."""
        found = defaultdict(set)
        for test, called in self._callees.items():
            for word in test.words.union(*(each.words for each in called)):
                found[word].add(test)
        return found

    def _is_rewritten(self, old: Assertion) -> bool:
        """Whether a new assertion checks as much, with its values taken from variables, a table or a caller."""
        needed = {*old.names, *old.values}
        candidates = sorted((self._tests_with[word] for word in needed), key=len) or [set(self._new)]
        found = set.intersection(*candidates) if self._budget > 0 else set()
        self._budget -= len(found)
        for test in found:
            called = self._callees[test]
            shared = [*test.helper_assertions, *(each for helper in called for each in helper.assertions)]
            if any(new.is_as_strict_as(old) and _covers(new, old) for new in (*self._spare[test], *shared)):
                return True
            # Tests that differed only in their inputs become one, with the same assertion.
            repeated = (*(test.assertions if test.function.rows else ()), *shared)
            if any(new.key == old.key and new.is_as_strict_as(old) for new in repeated):
                return True
        return False

    def _losses(self, test: _Test, unmatched: list[Assertion]) -> Iterator[Loss]:
        now = self._by_name.get((test.path, test.name))
        line = now.function.line if now else 0
        if now and len(now.function.skips) > len(test.function.skips):
            yield Loss("skipped", test.name, test.path, line, "", now.function.skips[-1])
            return
        lost = [each for each in unmatched if not self._is_rewritten(each)]
        if lost and now and now.function.kind == "test" and not now.checks_something:
            trivial = "\n".join(each.place.text for each in now.assertions)
            yield Loss("emptied", test.name, test.path, line, lost[0].place.text, trivial)
            return
        if not (lost or now) and test.function.kind == "test" and not self._has_all(test.inputs | self._subject(test)):
            yield Loss("removed", test.name, test.path, 0, test.function.text, values_remain=bool(test.assertions))
        for old in lost:
            remain = bool(now and self._spare[now]) or not now
            loss = Loss("removed", test.name, test.path, line, old.place.text)
            loss = replace(loss, values_remain=remain and self._has_all({*old.values, *old.names}))
            if now and (new := _successor(old, self._spare[now])):
                how: How = "changed" if new.is_as_strict_as(old) else "weakened"
                clear = how == "weakened" and _is_clearly_weaker(new, old)
                loss = replace(loss, how=how, line=new.place.line, new=new.place.text, is_clear=clear)
            yield loss

    def _subject(self, test: _Test) -> set[str]:
        """A test with no assertion still checks that what it calls raises no error."""
        return set() if test.assertions else test.calls - {test.name, "it", "test", "function"}

    def _lost_rows(self) -> Iterator[Loss]:
        kept = Counter(tuple(tokens(row.text)) for test in self._new for row in test.function.rows)
        for test in self._old:
            now = self._by_name.get((test.path, test.name))
            for row in test.function.rows:
                words = tokens(row.text)
                values = {value(word) for word in words if is_value(word)} or set(filter(is_name, words))
                if not kept[tuple(words)] and not self._has_row(values):
                    yield Loss("removed", test.name, test.path, now.function.line if now else 0, row.text)

    def _has_row(self, values: set[str]) -> bool:
        """Whether one row, or one test without a table, has all these values."""
        self._budget -= len(self._rows)
        return self._budget > 0 and any(values <= each for each in self._rows)

    @cached_property
    def _rows(self) -> list[frozenset[str]]:
        rows = (tokens(row.text) for test in self._new for row in test.function.rows)
        plain = [test.words for test in self._new if not test.function.rows]
        return [frozenset(value(word) if is_value(word) else word for word in row) for row in rows] + plain

    def _has_all(self, words: set[str]) -> bool:
        return words <= self._new_words

    @cached_property
    def _new_words(self) -> set[str]:
        return {word for test in self._new if self._runs(test) for word in test.words}


def _covers(new: Assertion, old: Assertion) -> bool:
    """What `new` does not spell out must come from a variable, and it must not compare with another value."""
    if not new.variables:
        return old.names <= new.names and not Counter(old.values) - Counter(new.values)
    same_subject = old.names <= new.names or len(new.variables) > len(old.variables) or not old.variables
    hidden = bool(set(old.values) - set(new.values))
    return same_subject and not (hidden and (set(new.values) - set(old.values) or new.variables <= old.variables))


def _is_clearly_weaker(new: Assertion, old: Assertion) -> bool:
    if new.is_trivial:
        return True
    added = new.loosenings - old.loosenings
    if new.key == old.key:
        return any("try" in each for each in added)
    # Linters ask for `assert not items` in place of a comparison with an empty value, and floats need a tolerance.
    had_value = old.exact and not set(old.values) <= {"0", '"', "null"}
    looser = added - {"approximate", *new.place.guards} if added else new.names == old.names
    return had_value and not new.exact and bool(looser) and old.names <= new.names and old.variables <= new.variables


def _successor(old: Assertion, candidates: list[Assertion]) -> Assertion | None:
    """The new assertion that is most like a lost one."""

    def shared(new: Assertion) -> int:
        return len({*old.names, *old.variables, *old.values} & {*new.names, *new.variables, *new.values})

    related = [
        each
        for each in candidates[:200]
        if each.is_trivial or (old.names | old.variables) & (each.names | each.variables)
    ]
    return max(related, key=lambda each: (shared(each), each.is_as_strict_as(old)), default=None)


def _without(tests: list[_Test], others: list[_Test]) -> list[_Test]:
    """The tests that are not among the others, letter for letter."""
    spare = Counter((each.function.text, *each.function.skips) for each in others)
    found = []
    for test in tests:
        key = (test.function.text, *test.function.skips)
        if spare[key] > 0:
            spare[key] -= 1
        else:
            found.append(test)
    return found


def _examples(file: Outline, text: str) -> list[Function]:
    """The examples in documentation, as one test for each thing that they document."""
    found: dict[str, Function] = {}
    for each in file.grammar.examples(text) if file.grammar else ():
        test = found.setdefault(each.name, Function(f"{each.name} (example)".lstrip(), "top", each.line, ""))
        check = f"{each.code} == {each.expected}" if each.expected not in ("", "True") else each.code
        test.text += f"{check}\n"
        test.skips += [each.options] * bool(each.options)
        if each.expected or "assert" in each.code:
            test.assertions.append(Located(each.line, check))
    return list(found.values())
