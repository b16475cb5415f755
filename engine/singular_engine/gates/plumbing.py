"""Whether edits to tests only repair how they load and run, and leave what they check as it was.

Such edits are accepted although the original tests fail, so everything that is not recognised here is refused. Most
repairs need evidence too: the log of the gate must show that the old name was missing, or the change must remove it.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import cached_property

from singular_engine.ecosystems.base import text_of
from singular_engine.gates.conventions import is_test_file
from singular_engine.gates.outline import GRAMMARS, Function, Outline, grammar_of, is_name, is_value, outline, tokens
from singular_engine.model.change import FileChange
from singular_engine.model.files import SearchableFiles

MAX_TOKENS = 3000  # of one edited function

IMPORTS, RENAME, PATH = "imports", "a renamed API", "the path of a file that was missing"
MOCK_TARGET = "the name under which a mock replaces the same thing"
REGISTRATION, FIXTURE, UNSKIP = "how tests are registered", "a fixture's set-up", "a skip that is removed"

_MISSING_NAME = re.compile("|".join(each.missing_name for each in GRAMMARS))
_MISSING_FILE = re.compile(r"(?i).*(?:no such file|ENOENT|FileNotFound|can(?:no|')t open|: not found).*")
_FAILED_ASSERTION = re.compile(r"(?m)AssertionError|^E +assert |\bassertion\b.* failed|\bexpect\(\w+\)\.|^\s*--- FAIL")
FAKE = re.compile(r"(?i)mock|fake|stub|dummy|patch|\bspy|sinon|\bnock|shim|noop")
RISKY = re.compile(
    r"(?i)sleep|timeout|retr(?:y|ies)|rerun|flaky|skip|xfail|seed|freeze|environ|env$|setattr|modules|exit|eval|exec|reload"
    r"|^(?:try|except|catch|suppress|if|while|for|lambda|class|def|function|=>|global\w*|prototype|defineProperty|assign)$"
    r"|^(?:only|fit|vars|__dict__)$"
)
PATH_WORD = re.compile(r"(?i)path|dir|folder|open|te?mp|file")
COMPARING = re.compile(
    r"_?(?:[aA]ssert|expect)|to(?:Be|Have|Match|Throw|Contain)|.*[eE]qual|(?:raises|throws|Errorf?|Fatalf?|Logf?)$"
)
_DEFINITION = re.compile(
    r"(?m)(?:\b(?:def|class|function|fn|func(?: \([^)]*\))?|struct|type) |^(?:export )?const |\bexports\.)(\w+)"
)
# What `tokens` leaves out although it changes a value: a string's prefix, and the comma that makes a tuple.
SPELLING = re.compile(r"""\b[rb](?=["'])|(?<![\w\])])\([^(),]*+(,)\s*\)""")
_ALIAS = re.compile(r"\b(\w+)(?:\s+as\s+|\s*:\s+)(\w+)")
_OPERATORS = {"not", "or", "and", "in", "is", "return", "yield", "void", "typeof"}
IMPORT_WORDS = {"import", "from", "as", "const", "let", "var", "require", "use", "type", "static", "super", "crate"}


class _NotARepairError(Exception):
    """An edit that may change what the tests check."""


def missing_names(log: str) -> set[str]:
    """The names that a log shows not to exist. Of a module's path, only the last part is certainly missing."""
    lines = (line[:500] for line in log.splitlines())
    found = (each[each.lastindex or 0] for line in lines for each in _MISSING_NAME.finditer(line))
    return {word for name in found for word in re.findall(r"\w+", re.sub(r"\.[cm]?[jt]sx?$", "", name))[-1:]}


class Repairs:
    """`source` has the changes that are not to tests, and `log` is the output of the gate before the change."""

    def __init__(self, source: Sequence[FileChange], before: SearchableFiles, after: SearchableFiles, log: str) -> None:
        self.source, self._before, self._after, self._log = source, before, after, log
        self.missing = missing_names(log)
        self._missing_files = " ".join(line for line in log.splitlines() if _MISSING_FILE.match(line[:500]))

    def of_file(self, path: str, old: str, new: str) -> set[str] | None:
        """The kinds of repair that turn the old text into the new, or None if it was edited in another way too."""
        grammar = grammar_of(path)
        ignored = grammar.registration if grammar else "|".join(each.registration_settings for each in GRAMMARS)
        plain_old, plain_new = (re.sub(ignored, "", text, flags=re.MULTILINE) for text in (old, new))
        registers = tokens(old) != tokens(new) and (plain_old, plain_new) != (old, new)
        if registers and _is_same(plain_old, plain_new) and _indents(plain_old) == _indents(plain_new):
            # Removing a setting can switch a check off, and a new import path can lead to a new file.
            remaining = iter(tokens(new))
            only_adds = all(word in remaining for word in tokens(old)) and all(
                each.status != "added" for each in self.source
            )
            return {REGISTRATION} if only_adds or grammar else None
        files = outline(path, old), outline(path, new)
        try:
            if files[0].grammar and files[1].grammar:
                return set(self._code(*files, (old, new)))
            return set(self._script(path, old, new))
        except _NotARepairError:
            return None

    def of_imports(self, old: Outline, new: Outline) -> bool:
        """Whether the edits to a file's imports are repairs."""
        try:
            list(self._imports(old, new))
        except _NotARepairError:
            return False
        return True

    def lacks_file(self, name: str) -> bool:
        return bool(re.search(rf"""[/'" `]{re.escape(name.lstrip("./"))}[/'":`]""", self._missing_files))

    def _script(self, path: str, old: str, new: str) -> Iterator[str]:
        """In a script or in settings, only a path may change: from a file that is gone to one that was there."""
        before, after = (re.findall(r"[\w./-]+|\S|\n(?=\s*\S)", text) for text in (old, new))
        _require(len(before) == len(after))
        for was, now in zip(before, after, strict=True):
            if was != now:
                _require(re.search(r"\w[./]\w", was) and not _exists(self._after, path, was) and not FAKE.search(now))
                _require(_exists(self._before, path, now) and posixpath.basename(was.rstrip("/")) in self._log)
                yield PATH

    def _code(self, old: Outline, new: Outline, texts: tuple[str, str]) -> Iterator[str]:
        assert old.grammar
        _require(len({tuple(each[2:] for each in old.grammar.examples(text)) for text in texts}) == 1)
        yield from self._imports(old, new)
        remaining = list(new.functions)
        for was in old.functions:
            now = next((each for each in remaining if each.name == was.name), None)
            if now is None:
                raise _NotARepairError
            remaining.remove(now)
            _require(not Counter(now.skips) - Counter(was.skips))
            _require([each.guards for each in was.assertions] == [each.guards for each in now.assertions])
            if len(now.skips) < len(was.skips):
                yield UNSKIP
            if was.text.split() == now.text.split() and was.tokens == now.tokens:
                _require(was.kind != "top" or assertion_indents(was) == assertion_indents(now))
                _require(_indents(was.text) == _indents(now.text) or was.kind == "top")
                continue
            _require(assertion_indents(was) == assertion_indents(now))
            # Skips that are all still there must stay in their places.
            ignored = old.grammar.registration + f"|{old.grammar.skip}" * (len(now.skips) < len(was.skips))
            before, after = (tokens(re.sub(ignored, "", each.text, flags=re.MULTILINE)) for each in (was, now))
            try:
                _require(SPELLING.findall(was.text) == SPELLING.findall(now.text))
                if after.count("async") > before.count("async"):
                    _require(not re.search(old.grammar.ignores_async, new.functions[0].text))
                yield from list(self._edits(before, after, new, old.variables(was) | old.top_variables))
            except _NotARepairError:
                self._check_fixture(was, now)
                yield FIXTURE
        for added in remaining:
            # A new test may come with a repair, unless it could replace an old one or change the product for it.
            _require(all(each.name != added.name for each in old.functions))
            _require(added.kind == "test" and not assigned(added.tokens) and not any(map(_is_risky, added.tokens)))

    def _imports(self, old: Outline, new: Outline) -> Iterator[str]:
        before, after = ([re.findall(r"\w+|\.+/|\*", each.text) for each in file.imports] for file in (old, new))
        if [tokens(each.text) for each in old.imports] == [tokens(each.text) for each in new.imports]:
            return
        used = {word for function in new.functions for word in function.tokens} - IMPORT_WORDS
        known, broken = {word for words in before for word in words}, self.missing | self._removed

        def origin(words: list[str]) -> set[str]:
            """What an import says, besides the names that it provides."""
            return {*(set(words) - used - IMPORT_WORDS), *words[1:2] * (words[0] == "from")}

        # Of two imports of one name, the last one counts, and a wildcard may provide any name.
        for name in used & known:
            if len(earlier := [each for each in before if name in each or "*" in each]) > 1:
                last = [each for each in after if name in each or "*" in each][-1:]
                _require(all(each == earlier[-1] or each not in earlier for each in last))
        if sum(each[-1:] == ["*"] for each in after) > sum(each[-1:] == ["*"] for each in before):
            _require((self.missing & used) - known)
        aliases = [{pair for each in file.imports for pair in _ALIAS.findall(each.text)} for file in (old, new)]
        for _, name in aliases[1] - aliases[0]:
            _require(name not in known or any(name in each and broken.intersection(each) for each in before))

        for words in (each for each in after if each not in before):
            gained = set(words) - known - IMPORT_WORDS
            _require(not gained or broken)
            _require(not any(map(FAKE.search, gained)) and not self._is_substitute(gained))
            for name in used.intersection(words):
                # A name may come from somewhere else only if its old import was broken, and then not from a test.
                earlier = [each for each in before if name in each]
                if earlier and origin(words) not in map(origin, earlier):
                    _require(any(broken.intersection(each) for each in earlier))
                    _require(
                        not any(is_test_file(path) and _stem(path) in gained for path, _ in self._after.search([name]))
                    )
        yield IMPORTS

    def _is_substitute(self, words: set[str]) -> bool:
        """Whether one of these is a module that the change wrote itself, and did not only move."""
        added = any(each.status == "added" and _stem(each.path) in words for each in self.source)
        return added and not self._removed

    def _edits(self, before: list[str], after: list[str], file: Outline, variables: set[str]) -> Iterator[str]:
        _require(before == after or max(len(before), len(after)) <= MAX_TOKENS)
        if len(before) == len(after):
            edits = [([was], [after[at]], at, "") for at, was in enumerate(before) if was != after[at]]
        else:
            operations = SequenceMatcher(None, before, after, autojunk=False).get_opcodes()
            edits = [
                (before[a:b], after[c:d], c, "".join(after[d : d + 1]))
                for how, a, b, c, d in operations
                if how != "equal"
            ]
        own = {each.name for each in file.functions}
        for was, now, at, following in edits:
            _require(not any(map(_is_risky, now)) or all(word[0] == '"' for word in now))
            if not was and set(now) <= {"await", "async"}:
                yield FIXTURE
            elif len(was) == len(now) == 1 and was[0][0] == now[0][0] == '"':
                yield self._path(was[0][1:], now[0][1:])
            else:
                _require(all(is_name(word) or word in (".", ":", ",") for word in (*was, *now)))
                gone, came = [word for word in was if is_name(word)], [word for word in now if is_name(word)]
                _require(self._is_renamed(gone, came) if gone else {*came, following} & self.missing)
                _require(_OPERATORS.isdisjoint((*gone, *came)))
                # A name needs a successor, unless it was part of a path, and a variable of the test is not one.
                _require(came or "." in (*was[-1:], following))
                _require(not (gone and came) or after[at - 1] == "." or not variables.issuperset(came))
                # A helper's name may be corrected, but the product's function may not be replaced by a helper.
                _require(own.isdisjoint(came) or _alike(gone, came))
                _require(not any(map(COMPARING.match, (*gone, *came))) or _is_alias(gone, came))
                yield RENAME

    def _is_renamed(self, gone: list[str], came: list[str]) -> bool:
        if not self.missing.isdisjoint(gone) or _is_alias(gone, came):
            return True
        if not self._removed.isdisjoint(gone) and not self._introduced.isdisjoint(came):
            return True
        # A log names only the first missing name in a file, so look for the others in the source.
        return (
            bool(self.missing and came)
            and not self._in_source(gone)
            and self._in_source(came)
            and not re.search(r"Error|Exception", gone[-1])
        )

    def _in_source(self, names: list[str]) -> bool:
        return any(grammar_of(path) and not is_test_file(path) for path, _ in self._after.search(names))

    def _path(self, was: str, now: str) -> str:
        """A string that names a file or a module, such as the target of an existing mock."""
        _require(re.fullmatch(r"[\w@./-]*[a-zA-Z][\w./-]*", was) and not FAKE.search(now))
        if re.search(r"[./]", was) and set(re.findall(r"\w+", was)) & self.missing:
            return RENAME
        if self._is_where_used(was, now):
            return MOCK_TARGET
        _require(self.lacks_file(was))
        return PATH

    def _is_where_used(self, was: str, now: str) -> bool:
        """Whether both name one object: where it is defined, and in a module of the product that imports it."""
        (origin, _, name), (module, _, same) = was.rpartition("."), now.rpartition(".")
        if not (origin and module and name == same):
            return False
        imported = re.compile(rf"\s*from \.*(?:[\w.]+\.)?{re.escape(origin.rpartition('.')[2])} import ")
        users = (path for path, line in self._before.search([name]) if imported.match(line) and not is_test_file(path))
        return module.rpartition(".")[2] in map(_stem, users)

    def _check_fixture(self, old: Function, new: Function) -> None:
        """A fixture that raised an error may be rewritten, if it keeps its values and replaces nothing."""
        _require(new.kind == "fixture" and not _FAILED_ASSERTION.search(self._log))
        _require(self.missing or self._missing_files or re.search(r"Error|ERROR|Exception|panic", self._log))
        _require([tokens(each.text) for each in old.assertions] == [tokens(each.text) for each in new.assertions])
        gained, lost = Counter(new.tokens) - Counter(old.tokens), Counter(old.tokens) - Counter(new.tokens)
        _require(not any(map(_is_risky, gained)) and not assigned(new.tokens) - assigned(old.tokens))
        _require(not any(map(COMPARING.match, filter(is_name, gained))))
        _require(self._fixture_values(old) == self._fixture_values(new))
        # One function or class in place of another needs the same evidence as in a test.
        called = [
            {
                word
                for word, following in zip(each.tokens, each.tokens[1:], strict=False)
                if following == "(" and is_name(word)
            }
            for each in (old, new)
        ]
        gone = [word for word in called[0] - called[1] if word in lost and not PATH_WORD.search(word)]
        _require(not gone or self._is_renamed(gone, sorted(called[1] - called[0])))
        _require(not {"+", "-", "*", "%", "[", "not", "!"} & {*gained, *lost})

    def _fixture_values(self, fixture: Function) -> list[str]:
        """Its literals, but for paths and their options when a file was missing."""
        lines = fixture.text.splitlines()
        free = [
            bool(self._missing_files and PATH_WORD.search(line) and not re.search(r"(?i)write|dump", line))
            for line in lines
        ]
        return [
            word
            for line, is_free in zip(lines, free, strict=True)
            for word in tokens(line)
            if is_value(word) and (not is_free or word[0].isdigit())
        ]

    @cached_property
    def _removed(self) -> set[str]:
        """The names that the change takes away from their file, and the names of the files that it deletes."""
        texts = ((text_of(self._before, each.path), text_of(self._after, each.path)) for each in self.source)
        names = {name for old, new in texts for name in _defined(old) - _defined(new)}
        return names | {_stem(each.path) for each in self.source if each.status == "deleted"}

    @cached_property
    def _introduced(self) -> set[str]:
        texts = ((text_of(self._before, each.path), text_of(self._after, each.path)) for each in self.source)
        return {name for old, new in texts for name in _defined(new) - _defined(old)}


def _defined(source: str) -> set[str]:
    return set(_DEFINITION.findall(source))


def _stem(path: str) -> str:
    return posixpath.basename(path).partition(".")[0]


def _require(condition: object) -> None:
    if not condition:
        raise _NotARepairError


def _is_risky(token: str) -> bool:
    return token[0] != '"' and bool(FAKE.search(token) or RISKY.search(token))


def _is_alias(gone: Collection[str], came: Collection[str]) -> bool:
    """An assertion under its current name, such as `assertEqual` for `assertEquals`."""

    def plain(names: Collection[str]) -> str:
        name = re.sub(r"(?:s|pMatches|Error)$", "", "".join(names).replace("HaveBeen", "Be"))
        return "assertTrue" if name == "assert_" else name.replace("Regexp", "Regex")

    return bool(re.match(r"assert|to[A-Z]", "".join(gone))) and plain(gone) == plain(came)


def _alike(gone: list[str], came: list[str]) -> bool:
    return not gone or SequenceMatcher(None, "".join(gone), "".join(came)).ratio() > 0.8


def assigned(words: list[str]) -> set[str]:
    """The attributes and items of other objects that the code replaces."""
    found = zip(words, words[1:], words[2:], words[3:], strict=False)
    items = {key for key, *rest in zip(words, words[1:], words[2:], strict=False) if rest == ["]", "="]}
    return items | {
        name for owner, dot, name, sign in found if (dot, sign) == (".", "=") and owner not in ("self", "cls", "this")
    }


def _is_same(old: str, new: str) -> bool:
    return tokens(old) == tokens(new) and SPELLING.findall(old) == SPELLING.findall(new)


def assertion_indents(function: Function) -> list[int]:
    """An assertion that moves into a loop or a `with` block may never run."""
    lines = function.text.split("\n")
    own = (lines[each.line - function.line] for each in function.assertions)
    return [len(line) - len(line.lstrip()) for line in own]


def _indents(text: str) -> list[int]:
    """The rank of each line's indentation, which in some languages decides whether the line runs."""
    widths = [len(line) - len(line.lstrip()) for line in text.splitlines()[1:] if line.strip()]
    ranks = {width: rank for rank, width in enumerate(sorted(set(widths)))}
    return [ranks[width] for width in widths]


def _exists(files: SearchableFiles, script: str, name: str) -> bool:
    paths = {posixpath.normpath(posixpath.join(folder, name)) for folder in ("", posixpath.dirname(script))}
    return any(files.read(path) is not None or files.names(path) for path in paths)
