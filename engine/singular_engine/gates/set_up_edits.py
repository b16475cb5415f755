"""Whether edits to tests change only their set-up, and leave what they assert and what they run it on as it was.

This covers the repairs that `plumbing.py` has no proof for, so they are published with a warning. How much may change
depends on the failure: more if it came before any test could judge the product, and very little if an assertion failed.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise

from singular_engine.gates.findings.change import Log
from singular_engine.gates.originals import ClassifiedChange
from singular_engine.gates.outline import Function, Outline, grammar_of, is_name, is_value, outline, tokens
from singular_engine.gates.plumbing import (
    COMPARING,
    FAKE,
    IMPORT_WORDS,
    PATH_WORD,
    RISKY,
    SPELLING,
    Repairs,
    assertion_indents,
    assigned,
)

MAX_EXPRESSION = 2000  # characters

_FAILED_CHECK = re.compile(
    r"(?m)AssertionError|ERR_ASSERTION|^E +assert |(?i:\bassertion\b.{0,200} failed)|^\s*expect\((?:received|jest|mock)"
    r"|^\s*Expected\b|DID NOT RAISE|^\s*--- FAIL|(?i:timed? ?out)"
)
_ERROR = re.compile(r"\w(?:Error|Exception)\b|\bERROR\b|\b[Ee]rror(?::|\[)|undefined reference|failed to run")
_NO_TESTS = re.compile(r"(?i)no tests? (?:files )?(?:found|ran)|collected 0 items(?! /)")
_NOT_KNOWN = re.compile(r"(?i)unrecogni[sz]ed|unknown|not find|not found|not resolve|module name|no argument")

_ISOLATES = re.compile(
    r"(?i)\w*(?:clear|reset|restore|clean_?up|stopall|unstub|useRealTimers)\w*|(?:before|after)(?:Each|All)?|set_?up\w*"
    r"|tear_?down\w*|fixture"
)
_FINISHES_WRITING = re.compile(r"flush|close|seek")
_HARMLESS = re.compile(r"done|mut|async|await|const|let|var|self|_\w*|(?:Async)?Mock|join|resolve|parent|URL|hoisted")
_INTEGER_TYPE = re.compile(r"(?:u?int|size)\d*(?:_t)?|unsigned|long|[iu](?:\d+|size)")
_DEFINES = {"def", "function", "=>", "monkeypatch"}
_OPERATORS = {"+", "-", "*", "%", "!", "not", "or", "and", "||", "&&", "?", "del", "delete", "==", "===", "!=", "!=="}

_SETTINGS_FILE = re.compile(r"(?:\.|^)(?:config|conf|\w+rc)\.\w+$")
_SETTING_WORD = re.compile(r"\|\||&&|[|;!]|(?<=\t)@?-|[\w./@*^$+-]+")
_FILE_FRAME = re.compile(r"module\.exports|export|default|test|jest|true|;|(?:tool\.)?pytest(?:\.ini_options)?|addopts")
# What says where the code is, and how to load or link it. Any other setting could keep a test from running or failing.
_LOADS = re.compile(
    r"pythonpath|--import-mode|importlib|asyncio_\w+|auto|(?:testE|e)nvironment|node|jsdom|happy-dom|(?:--)?globals"
    r"|(?:--)?recursive|--experimental-[\w-]+|module(?:NameMapper|Paths|Directories)|alias|rootDir|\^?[@~]/?|\.\*|\$1?"
    r"|-[lIL][\w./+-]*|-pthread|bash|\.|/?(?:src|lib)/?(?:\$1)?"
)
_CHOOSES_TESTS = re.compile(r"(?i)test_?(?:match|regex|paths)|python_\w+|include|(?:--)?spec|.*[/*.].*|tests?")
_MKDIR = re.compile(r"(?m)^[ \t]*@?mkdir -p [\w./-]+\n|mkdir -p [\w./-]+ && ")
_RUNNER_HOOK = re.compile(r"pytest\w*|load_tests|collect_ignore\w*|__test__|__unittest\w*")
_LITERAL_START = re.compile(r"""[\[({"'`\d-]|[\w.]+[ \t]*(?:[;,]|$)""", re.MULTILINE)


class SetUpEdits:
    def __init__(self, change: ClassifiedChange, repairs: Repairs, log: str) -> None:
        """`log` is the output of the gate before the change."""
        self._change, self._repairs, self._log = change, repairs, log
        self._no_tests = bool(_NO_TESTS.search(log))
        self._is_error = not _FAILED_CHECK.search(log) and (self._no_tests or bool(_ERROR.search(log)))
        self._unknown = {
            word for line in log.splitlines() if _NOT_KNOWN.search(line[:500]) for word in _SETTING_WORD.findall(line)
        }
        # The product raised the error, so the tests may be right, and must give it the same input as before.
        self._is_tests_fault = self._is_error and not any(map(self._is_product, Log(log).cited))

    def covers(self, path: str, old: str, new: str) -> bool:
        if FAKE.search(path) or (old and not new):
            return False
        is_setting = path in self._change.mixed or any(each.path == path for each in self._change.test_setup)
        if is_setting and (not grammar_of(path) or _SETTINGS_FILE.search(path.rpartition("/")[2])):
            return self._settings(old, new)
        files = outline(path, old), outline(path, new)
        if not grammar_of(path):  # it is read by line, as one test
            tops = files[0].functions[0], files[1].functions[0]
            return bool(self._is_error and tops[0].assertions) and self._code(*files) and self._body(*tops)
        if not (files[0].grammar and files[1].grammar):
            return False
        before, after = (Counter(each[2:] for each in files[0].grammar.examples(text)) for text in (old, new))
        if before != after:
            imports = (re.match(files[0].grammar.import_line, code) for code, *_ in after - before)
            return self._is_error and path in self._change.inline and before < after and all(imports)
        return self._imports(*files) and self._code(*files)

    def _is_product(self, cited: str) -> bool:
        change, parts = self._change, cited.split("/")
        if not {"node_modules", "site-packages"}.isdisjoint(parts) or not grammar_of(cited):
            return False
        paths = ("/".join(parts[start:]) for start in range(len(parts)))
        path = next((each for each in paths if change.before.read(each) is not None), None)
        return bool(path and path not in change.inline and not change.roles.is_test(path))

    def _settings(self, old: str, new: str) -> bool:
        if self._is_error and self._only_makes_folder(old, new):
            return True
        before, after = (Counter(_SETTING_WORD.findall(text)) for text in (old, new))
        gained, lost = after - before, before - after
        telling = [word for word in gained if not _FILE_FRAME.fullmatch(word)]
        if telling and not lost and all(map(_ISOLATES.fullmatch, telling)):
            return True
        # A new path could lead to a new file that takes the place of the product.
        if not self._is_error or any(each.status == "added" for each in self._repairs.source):
            return False
        if not all(map(self._may_be_set, telling)) or ("\n\t" in old and old.count("\n") != new.count("\n")):
            return False  # in a Makefile, a new line can take a recipe from its target
        replaced = {".", "sh"} if telling else set()
        may_go = (word in replaced or (word in self._unknown and not _is_essential(word)) for word in lost)
        return bool(telling or lost) and all(may_go)

    def _only_makes_folder(self, old: str, new: str) -> bool:
        return "No such file" in self._log and len(new) > len(old) and _MKDIR.sub("", new) == _MKDIR.sub("", old)

    def _may_be_set(self, word: str) -> bool:
        is_compiled = word.endswith((".c", ".cc", ".cpp")) and self._change.before.read(word) is not None
        is_source = is_compiled and not (self._change.roles.is_test(word) or FAKE.search(word))
        return bool(is_source or _LOADS.fullmatch(word) or (self._no_tests and _CHOOSES_TESTS.fullmatch(word)))

    def _imports(self, old: Outline, new: Outline) -> bool:
        """Each name that the tests still use must come from where it did."""
        used = {word for function in new.functions for word in function.tokens if is_name(word)} - IMPORT_WORDS

        def origins(file: Outline) -> set[tuple[str, ...]]:
            statements = [tokens(each.text) for each in file.imports]
            return {
                (name, *([word for word in words if word[0] == '"'] or words[:2]))
                for words in statements
                for name in used.intersection(words)
            }

        before, after = origins(old), origins(new)
        old_names = {word for function in old.functions for word in function.tokens} - self._repairs.missing
        gained = [each for each in after - before if not _HARMLESS.fullmatch(each[0])]
        is_plain = before <= after and not any(each[0] in old_names or FAKE.search(" ".join(each)) for each in gained)
        wildcards = [[each.text for each in file.imports if "*" in each.text] for file in (old, new)]
        return (is_plain and wildcards[0] == wildcards[1]) or self._repairs.of_imports(old, new)

    def _code(self, old: Outline, new: Outline) -> bool:
        before, after = (Counter(word for each in file.functions for word in each.tokens) for file in (old, new))
        gained, lost = after - before, before - after
        if not (self._is_error or any(_ISOLATES.fullmatch(w) or _FINISHES_WRITING.fullmatch(w) for w in gained)):
            return False
        if any(map(_is_risky, gained.keys() - self._repairs.missing)) or not _OPERATORS.isdisjoint((*gained, *lost)):
            return False
        if _checks(old) != _checks(new):
            return False
        old_helpers, new_helpers = _edited_helpers(old, new), _edited_helpers(new, old)
        if any(name not in old_helpers or _RUNNER_HOOK.fullmatch(name) for name in new_helpers):
            return False  # it could take the place of something that the tests or the runner call
        rebound = _bound(new.functions[0]) - _bound(old.functions[0])
        if any(_RUNNER_HOOK.fullmatch(name) or (name in before and not name.startswith("__")) for name in rebound):
            return False
        if _total(assigned(each.tokens) for each in new.functions) - _total(assigned(e.tokens) for e in old.functions):
            return False
        calls = [_total(map(_calls, file.functions)) for file in (old, new)]
        if not all(map(self._may_go, calls[0] - calls[1])):
            return False
        new_calls = calls[1] - calls[0] - {each.name for each in new.support}
        if not all(_is_neutral_call(name) or (self._is_tests_fault and _is_io(name)) for name in new_calls):
            return False
        pairs = [*zip(old.tests, new.tests, strict=True)]
        pairs += ((old_helpers[name], each) for name, each in new_helpers.items() if name in old_helpers)
        return self._values(old, new) and all(self._body(*pair) for pair in pairs)

    def _values(self, old: Outline, new: Outline) -> bool:
        """No input may go or change places, and no expected result may become one."""
        asserted = _asserted(old)
        before, after = ([w for each in file.functions for w in each.tokens if is_value(w)] for file in (old, new))
        remaining = iter(after)
        if not all(w in remaining for w in before if not (self._is_error and self._names_what_is_missing(w))):
            return False
        gained = [word for word in Counter(after) - Counter(before) if word.lower() not in ("none", "null", "true")]
        if self._is_tests_fault:
            return asserted.isdisjoint(gained)
        return all(word in before and word not in asserted for word in gained)

    def _body(self, old: Function, new: Function) -> bool:
        """A test or a helper still does the same things to the product's results."""
        gained, lost = Counter(new.tokens) - Counter(old.tokens), Counter(old.tokens) - Counter(new.tokens)
        if "[" in gained or "yield" in gained or (_bound(new) - _bound(old)).keys() & set(old.tokens):
            return False
        if not all(_FINISHES_WRITING.fullmatch(c) or (self._is_error and _is_io(c)) for c in _calls(new) - _calls(old)):
            return False
        if self._is_error:
            return all(self._may_go(word) or _INTEGER_TYPE.fullmatch(word) for word in filter(is_name, lost))
        remaining = iter(new.tokens)
        return all(word in remaining for word in old.tokens)

    def _may_go(self, name: str) -> bool:
        return self._is_error and (_is_io(name) or bool(_ISOLATES.fullmatch(name)))

    def _names_what_is_missing(self, value: str) -> bool:
        """A string such as a path, or the names of a test's parameters, that the log complains of."""
        first = re.match(r'"\W*([\w./-]+)', value)
        return first is not None and (first[1] in self._unknown or self._repairs.lacks_file(first[1]))


def _checks(file: Outline) -> list[object]:
    """What must stay letter for letter: the tests, what they assert and expect, and whatever is skipped."""
    found: list[object] = [each.name for each in file.tests]
    asserted = _asserted(file)
    for each in file.functions:
        found += ("".join(check.text.split()) for check in (*each.assertions, *each.rows))
        found += _expectations(each, asserted)
        found += (*assertion_indents(each), *SPELLING.findall(each.text), *(each.tokens if each.skips else ()))
    return found


def _asserted(file: Outline) -> set[str]:
    return {word for each in file.functions for check in each.assertions for word in tokens(check.text)}


def _expectations(function: Function, asserted: set[str]) -> Iterator[str]:
    """The literals that reach an assertion through a variable or a fixture, and anything that is called expected."""
    for each in re.finditer(r"\b(?:(\w+)(?:: [^=\n]{1,80})? =|return|yield) +", function.text):
        name, text = each[1] or function.name, function.text[each.end() : each.end() + MAX_EXPRESSION]
        if name in asserted and (_LITERAL_START.match(text) or re.search(r"(?i)expect|want", name)):
            depth = accumulate((letter in "([{") - (letter in ")]}") for letter in text)
            end = next((at for at, deep in enumerate(depth) if deep <= 0 and text[at] == "\n"), len(text))
            yield "".join(text[:end].split())


def _edited_helpers(file: Outline, other: Outline) -> dict[str, Function]:
    same = {each.text for each in other.support}
    return {each.name: each for each in file.support if each.kind == "helper" and each.text not in same}


def _is_essential(word: str) -> bool:
    """An option may be unknown because a plugin that checks something is missing."""
    return bool(re.search(r"(?i)test|check|lint|cov|strict|error|^\W*$", word))


def _is_risky(word: str) -> bool:
    if word[0] == '"' or word in _DEFINES or _HARMLESS.fullmatch(word) or _ISOLATES.fullmatch(word):
        return False
    return bool(FAKE.search(word) or RISKY.search(word) or COMPARING.match(word) or "warn" in word.lower())


def _is_io(name: str) -> bool:
    return bool(_HARMLESS.fullmatch(name) or PATH_WORD.search(name))


def _is_neutral_call(name: str) -> bool:
    return any(each.fullmatch(name) for each in (_ISOLATES, _FINISHES_WRITING, _HARMLESS))


def _calls(function: Function) -> set[str]:
    return {word for word, following in pairwise(function.tokens) if following == "(" and is_name(word)}


def _bound(function: Function) -> Counter[str]:
    """How often each name is assigned to. A keyword argument is not an assignment."""
    triples = zip(["", *function.tokens], function.tokens, function.tokens[1:], strict=False)
    return Counter(word for earlier, word, following in triples if following == "=" and earlier not in ("(", ","))


def _total(sets: Iterable[set[str]]) -> set[str]:
    return set().union(*sets)
