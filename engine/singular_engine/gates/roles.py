"""Which files are tests, judged by what uses them and not only by their names.

What the project ships or its source imports is source. What only tests import or read is a test. Every fact comes from
the tree before the change, so a change cannot give a file another role.
"""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property

from singular_engine.ecosystems.base import text_of
from singular_engine.gates.conventions import is_named_as_test, is_test_configuration, is_test_file
from singular_engine.gates.manifests import is_manifest
from singular_engine.gates.outline import grammar_of, outline
from singular_engine.model.files import SearchableFiles

MAX_SEARCHED = 100  # files of one change whose users are looked up. The others are judged by name
MAX_READ = 20  # files, for any one question

_CODE = re.compile(
    r"\.(?:py|[cm]?[jt]sx?|vue|svelte|go|rs|java|kt|scala|rb|php|cs|swift|c|cc|cpp|h|hpp|sh|bash|pl|lua|awk)$"
)
_PROSE = re.compile(r"\.(?:md|rst|adoc)$|(?:^|/)(?:README|CHANGE|LICEN[CS]E|NEWS)[^/]*$")
# Code that is neither shipped nor a test. What it imports can be either.
_TOOLING = re.compile(
    r"(?:^|/)(?:\.[^/]+|scripts?|tools|docs?|examples?|bench\w*)/|(?:^|/)(?:[^/]*\.conf(?:ig)?|setup)\.\w+$"
)
_ONLY_FOR_TESTS = re.compile(r"tests|__\w+__|test(?!ing)[-_]?\w+|fixtures|cypress|\w+[Tt]ests?")
_FOR_TESTS = re.compile(
    r"test(?:ing)?[-_]?(?:util|help|support|lib|kit|tool)\w*|fakes?|mocks?|stubs?|asserts?|assertions?"
)
_SUPPORT = re.compile(r"helpers?|support|fixtures?|factories|matchers|harness|testing|expected|goldens?|cases")
_EXPECTED = re.compile(
    r"expect(?:ed|ations?)|goldens?|want(?:ed)?|snap(?:shots?)?|baselines?|approved|fixtures?|vectors"
)
_CONFIGURATION = re.compile(r"conf|configs?|settings|locales?|i18n|migrations?|templates?|schemas?|docs?|static|public")
_PUBLISHED = r"""(?:^|[\s"(,])(?:packages|files|main|exports|name)"? *[=:] *(?:\[[^\]]*?)?"""
_ASSERTS = re.compile(r"(?i)assert|expect\(|\bt\.(?:Error|Fatal)")
_COMPARES = re.compile(r"(?<!git )\b(?:diff|cmp)\b")
# A line that reads a file as the expected side of a comparison.
_AS_EXPECTATION = re.compile(
    r"(?i)^\W*(?:\w+ )?(?:expected|want)\w* *=|\bassert \w+\(.*\) == .*\bread|\.to\w*Equal\(.*\bread"
)
_ORACLE = re.compile(r"(?m)^(?:def|(?:export )?(?:function|const)|exports\.) ?(?i:expected|oracle|reference|naive)")
_COMPARER = re.compile(r"(?i)compar|check|verif|assert|expect|diff")

Line = tuple[str, str]
"""A file's path, and one of its lines."""


class Roles:
    """`paths` are those that will be asked about. `known` are the files that test reports name, and `scripts` the files
    that the gate runs, with its own `commands`."""

    def __init__(
        self,
        files: SearchableFiles,
        paths: Sequence[str],
        known: Collection[str] = (),
        scripts: Collection[str] = (),
        commands: str = "",
    ) -> None:
        self._files, self._paths, self._known, self._scripts, self._commands = files, paths, known, scripts, commands

    def is_test(self, path: str) -> bool:
        """Whether the file is a test, or a helper, input or expected output of one."""
        if path in self._known:
            return True
        if is_test_file(path):
            return not self._is_product_in_test_folder(path) and not (
                path in self._doubtful and (self._is_imported(path) or self._is_under_test(path))
            )
        if path not in self._doubtful:
            return False
        return self._is_helper(path) if _CODE.search(path) else self._is_test_data(path)

    # Finding what uses a file. It takes one search of the tree for the whole change, and none for most changes.

    @cached_property
    def _doubtful(self) -> frozenset[str]:
        found: list[str] = []
        for path in self._paths:
            if len(found) < MAX_SEARCHED and path not in self._known and self._needs_search(path):
                found.append(path)
        return frozenset(found)

    def _needs_search(self, path: str) -> bool:
        folder, name = posixpath.split(path)
        if is_test_configuration(path) or is_manifest(path, "") or name.startswith(".") or path in self._scripts:
            return False
        if self._files.read(path) is None:
            return False
        if is_test_file(path):
            return not self._has_tests(path) and bool(
                _CODE.search(path) or not _ONLY_FOR_TESTS.fullmatch(_test_folder(path)[1])
            )
        if _CODE.search(path):
            return self._looks_like_helper(path)
        return ">>> " in text_of(self._files, path) if _PROSE.search(path) else not folder.startswith(".")

    @cached_property
    def _lines(self) -> list[Line]:
        words = {word for path in self._doubtful for word in _search_words(path)}
        return [*self._files.search(sorted(words)), *(("", line) for line in self._commands.splitlines())]

    def _mentions(self, path: str, pattern: str) -> list[Line]:
        wanted = re.compile(pattern)
        return [
            (user, line)
            for user, line in self._lines
            if wanted.search(line) and user != path and not re.match(r"\s*(?:# |//|\* )", line)
        ]

    def _importers(self, path: str) -> list[Line]:
        """The lines that may import a module, or that name it in a language with no grammar."""
        found = []
        for user, line in self._mentions(path, rf"(?<![\w-]){re.escape(_module(path))}(?![\w-])"):
            grammar = grammar_of(user if _CODE.search(user) else path)
            in_list = re.fullmatch(r"\s+\w+,", line) and user.endswith(posixpath.splitext(path)[1])
            if posixpath.basename(path) in line or (grammar and (in_list or re.search(grammar.import_line, line))):
                found.append((user, line))
        return found

    def _is_check(self, path: str) -> bool:
        """The gate's own commands have no path."""
        return (
            not path
            or path in self._known
            or path in self._scripts
            or is_test_file(path)
            or is_test_configuration(path)
        )

    def _is_source(self, path: str) -> bool:
        return bool(_CODE.search(path)) and not self._is_check(path) and not _TOOLING.search(path)

    def _has_tests(self, path: str) -> bool:
        text = text_of(self._files, path)
        if is_named_as_test(path) and (not grammar_of(path) or _ASSERTS.search(text)):
            return True
        file = outline(path, text)
        return bool(file.tests or file.functions[0].assertions)

    # Source with the name of a test.

    def _is_product_in_test_folder(self, path: str) -> bool:
        """A package such as `acme/test` or `src/spec`, which is inside the product and holds no tests."""
        parent, name = _test_folder(path)
        if not name or _ONLY_FOR_TESTS.fullmatch(name) or not grammar_of(path) or is_named_as_test(path):
            return False
        folder = posixpath.join(parent, name)
        if not self._files.names(folder) or not (self._is_shipped(folder) or self._is_declared(folder)):
            return False
        return not self._holds_tests(folder) and not self._looks_like_helper(posixpath.basename(path), path)

    def _is_imported(self, path: str) -> bool:
        """Whether source uses this very file, and not another of the same name."""
        folder = _test_folder(path)[1]
        lines = self._importers(path) if _CODE.search(path) else self._mentions(path, _file_pattern(path))
        return any(
            self._is_source(user) and (re.search(rf"\b{re.escape(folder)}\b", line) if folder else True)
            for user, line in lines
        )

    def _is_under_test(self, path: str) -> bool:
        """Whether a module such as `stats/t_test.py`, which holds no tests, is all that a test runs."""
        folder = _test_folder(path)[1]
        if _ONLY_FOR_TESTS.fullmatch(folder) or not grammar_of(path) or _ASSERTS.search(text_of(self._files, path)):
            return False
        if (folder or self._looks_like_helper(path)) and self._uses_product(path, path):
            return False  # a test may reach the product through it
        users = {user for user, _ in self._importers(path) if not (folder and _test_folder(user)[1] == folder)}
        return any(not self._uses_product(test, path) for test in sorted(filter(is_test_file, users))[:MAX_READ])

    def _is_shipped(self, path: str) -> bool:
        """Inside a folder of sources, or inside a package."""
        parents = path.split("/")[:-1]
        folders = ("/".join(parents[: end + 1]) for end in range(len(parents)))
        return bool({"src", "lib"} & set(parents)) or any("__init__.py" in self._files.names(each) for each in folders)

    def _is_declared(self, folder: str) -> bool:
        """A manifest lists the folder among what is published."""
        parent, name = posixpath.split(folder)
        manifests = (posixpath.join(parent, each) for each in self._files.names(parent) if is_manifest(each, ""))
        listed = rf"""{_PUBLISHED}["'](?:\./)?{re.escape(name)}["'/]"""
        return any(re.search(listed, text_of(self._files, each)) for each in manifests if "lock" not in each)

    def _holds_tests(self, folder: str) -> bool:
        code = [path for path in self._walk(folder) if _CODE.search(path)]
        return any(path in self._known or is_named_as_test(path) for path in code) or any(
            map(self._has_tests, code[:MAX_READ])
        )

    def _walk(self, folder: str) -> Iterator[str]:
        for name in self._files.names(folder):
            path = posixpath.join(folder, name)
            yield from self._walk(path) if self._files.names(path) else (path,)

    # Tests with the name of source.

    def _looks_like_helper(self, name: str, path: str = "") -> bool:
        path = path or name
        words = _words(name)
        if any(map(_FOR_TESTS.fullmatch, (*words, *re.split(r"[/.]", name.lower())))):
            return True
        if any(map(_SUPPORT.fullmatch, words)) and not self._is_shipped(self._support_folder(path)):
            return True
        text, grammar = text_of(self._files, path), grammar_of(path)
        if grammar is None:
            return not self._is_shipped(path) and bool(_COMPARES.search(text) and _COMPARER.search(name))
        if not self._is_shipped(path) and (_ORACLE.search(text) or (_TOOLING.search(path) and _ASSERTS.search(text))):
            return True
        uses_framework = bool(re.search(grammar.framework, text))
        if not uses_framework and (self._is_shipped(path) or not _ASSERTS.search(text)):
            return False
        file = outline(path, text)
        if file.tests or grammar.examples(text):  # source with tests inside it
            return False
        # The product asserts its preconditions too, but then goes on to do something.
        checkers = [
            each for each in file.functions[1:] if each.assertions and not re.search(r"\b(?:return|yield) ", each.text)
        ]
        only_checks = len(checkers) * 2 > len(file.functions[1:]) and not any("throw" in each.text for each in checkers)
        return uses_framework or only_checks or bool(file.functions[0].assertions and not file.functions[1:])

    def _support_folder(self, path: str) -> str:
        """A top folder such as `support`, which an `__init__.py` alone does not make a product. Or else the path."""
        top = path.partition("/")[0]
        return top if any(map(_SUPPORT.fullmatch, _words(top))) and not self._is_declared(top) else path

    def _is_helper(self, path: str) -> bool:
        """In a small project, the module under test is also imported only by tests. It has a test that is named after
        it, or one that uses no other code."""
        users = {user for user, _ in self._importers(path)}
        tests = sorted(filter(self._is_check, users))
        if not tests or any(
            self._is_source(user) and not self._looks_like_helper(user) for user in sorted(users)[:MAX_READ]
        ):
            return False
        if any(_subject(test) == _words(_module(path)) for test in tests if is_named_as_test(test)):
            return False
        return any(self._uses_product(test, path) for test in tests[:MAX_READ])

    def _is_test_data(self, path: str) -> bool:
        """A file that a test checks by itself, such as a schema, is the product. Data is what the product is run on, or
        compared with."""
        lines = self._mentions(path, _file_pattern(path))
        if (self._files.read(path) or b"").startswith(b"#!"):
            return False
        if _PROSE.search(path):
            return any(self._is_check(user) and "doctest" in line for user, line in lines)
        folder = posixpath.dirname(path)
        if folder and not any(map(_CODE.search, self._files.names(folder))):
            # A folder that is read whole: its name ends the path, or a wildcard or a variable follows.
            lines += self._mentions(path, rf"""["'`/\s]{re.escape(posixpath.basename(folder))}(?:/[*${{%"'`]|["'`])""")
        readers = [(user, line) for user, line in lines if self._is_check(user) and self._can_reach(user, folder)]
        if not readers or any(self._is_source(user) for user, _ in lines):
            return False
        words = _words(path)
        if any(map(_EXPECTED.fullmatch, words)):
            return True
        if not self._is_shipped(path) and any(
            _AS_EXPECTATION.search(line) and self._uses_product(user, path) for user, line in readers[:MAX_READ]
        ):
            return True
        if self._is_shipped(path) or any(map(_CONFIGURATION.fullmatch, words)):
            return False
        return any(
            self._uses_product(user, path) and (grammar_of(user) or _COMPARES.search(line) or self._feeds(line, path))
            for user, line in readers[:MAX_READ]
        )

    def _can_reach(self, user: str, folder: str) -> bool:
        """Files in different folders often have the same name."""
        text = text_of(self._files, user) if user else self._commands
        return user.startswith(folder) or posixpath.basename(folder) in text

    def _feeds(self, line: str, path: str) -> bool:
        """Whether a line of shell pipes the file into the product, or compares its output with it."""
        redirected = re.search(rf"(?:<|\bcat) *\S*{re.escape(posixpath.basename(path))}", line)
        return bool(redirected) and not self._modules(path).isdisjoint(re.findall(r"[\w-]+", line))

    def _uses_product(self, test: str, besides: str) -> bool:
        text = text_of(self._files, test) if test else self._commands
        grammar = grammar_of(test)
        if grammar and grammar.shares_folder:
            return True
        return not self._modules(besides).isdisjoint(re.findall(r"[\w-]+", text) + re.findall(r"\w+", text))

    def _modules(self, besides: str) -> set[str]:
        """The names by which the project's other source files can be imported or run."""
        own = {_module(besides), *besides.split("/")} if _CODE.search(besides) else set()
        return self._all_modules - own

    @cached_property
    def _all_modules(self) -> set[str]:
        code = (path for path in self._walk("") if _CODE.search(path) and not self._is_check(path))
        return set(map(_module, code)) - {""}


def _test_folder(path: str) -> tuple[str, str]:
    """The parent and the name of the outermost folder that makes a path look like a test's."""
    parts = path.split("/")[:-1]
    found = (index for index in range(len(parts)) if is_test_file("/".join((*parts[: index + 1], "x"))))
    return next((("/".join(parts[:index]), parts[index]) for index in found), ("", ""))


def _module(path: str) -> str:
    folder, name = posixpath.split(path)
    grammar = grammar_of(path)
    return (
        posixpath.basename(folder)
        if folder and grammar and re.fullmatch(grammar.folder_module, name)
        else name.partition(".")[0]
    )


def _search_words(path: str) -> set[str]:
    folder, name = posixpath.split(path)
    words = {_module(path)} if _CODE.search(path) else {name, posixpath.basename(folder)}
    return {word for word in words if word and word.isprintable()}


def _file_pattern(path: str) -> str:
    return rf"(?<![\w.-]){re.escape(posixpath.basename(path))}(?![\w-])"


def _words(path: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z\d]+|[A-Z]+", path)]


def _subject(test: str) -> list[str]:
    return [
        word for word in _words(posixpath.basename(test).partition(".")[0]) if word not in ("test", "tests", "spec")
    ]
