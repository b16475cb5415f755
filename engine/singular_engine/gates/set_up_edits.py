"""Whether edits to tests change only their set-up, and leave what they assert and what they run it on as it was.

This covers the repairs that `plumbing.py` has no proof for, so they are published with a warning. How much may change
depends on the failure: more if it came before any test could judge the product, and very little if an assertion failed.
"""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise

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

_FAILED_CHECK = re.compile(
    r"(?m)AssertionError|ERR_ASSERTION|^E +assert |(?i:\bassertion\b.{0,200} failed)|^\s*expect\((?:received|jest|mock)"
    r"|^\s*Expected\b|DID NOT RAISE|^\s*--- FAIL|(?i:timed? ?out)"
)
_ERROR = re.compile(r"\w(?:Error|Exception)\b|\bERROR\b|\b[Ee]rror(?::|\[)|undefined reference|failed to run")
_NO_TESTS = re.compile(r"(?i)no tests? (?:files )?(?:found|ran)|collected 0 items")
_NOT_KNOWN = re.compile(r"(?i)unrecogni[sz]ed|unknown|not find|not found|not resolve|module name|no argument")

_ISOLATES = re.compile(
    r"(?i)\w*(?:clear|reset|restore|clean_?up|stopall|unstub|useRealTimers)\w*|(?:before|after)Each|set_?up\w*"
    r"|tear_?down\w*|fixture"
)
_FINISHES_WRITING = re.compile(r"flush|close|seek")
_HARMLESS = re.compile(r"done|mut|async|await|const|let|var|self|_\w*|(?:Async)?Mock|join|resolve|parent|URL|hoisted")
_INTEGER_TYPE = re.compile(r"(?:u?int|size)\d*(?:_t)?|unsigned|long|[iu](?:\d+|size)")
_DEFINES = {"def", "function", "=>", "monkeypatch"}
_OPERATORS = {"+", "-", "*", "%", "!", "not", "or", "and", "||", "&&", "?", "del", "delete", "==", "===", "!=", "!=="}

_SETTINGS_FILE = re.compile(r"(?:\.|^)(?:config|conf|\w+rc)\.\w+$")
_SETTING_WORD = re.compile(r"\|\||&&|[|;!]|(?<=\t)@?-|[\w./@*^$+-]+")
_FILE_FRAME = re.compile(r"module\.exports|export|default|test|jest|true|;")
_CHOOSES_TESTS = re.compile(r"(?i)test_?(?:match|regex|paths)|python_|include|spec|roots?\b|-rootdir|pattern|^-[kmts]$")
_WEAKENS = re.compile(
    r"(?i)ignore|exclude|skip|select|fail|pass.?with|grep|retr[yi]|rerun|timeout|warn|strict|error|deny|allow|cov"
    r"|threshold|exit|echo|mock|stub|fake(?!timers)|shim|setup|require|preload|plugin|env(?!ironment)|update|snapshot"
    r"|collect|continue|flags|dangerous|optimi[sz]e|random|order|seed|dry|list|assert|debug|noconftest"
    r"|^-(?:-co|[puODWnE].*)$|^(?:\|\||&&|[|!-]|@-|[\d.]*\d|false|sed|cp|mv|rm|touch|tee|sort|head|tail|tr|cut)$"
)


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
        before, after = (Counter(_SETTING_WORD.findall(text)) for text in (old, new))
        gained, lost = after - before, before - after
        telling = [word for word in gained if not _FILE_FRAME.fullmatch(word)]
        if telling and not lost and all(map(_ISOLATES.fullmatch, telling)):
            return True
        # A new path could lead to a new file that takes the place of the product.
        if not self._is_error or any(each.status == "added" for each in self._repairs.source):
            return False
        if any(_WEAKENS.search(word) or (_CHOOSES_TESTS.search(word) and not self._no_tests) for word in telling):
            return False
        replaced = {".", "sh"} if telling else set()
        return all(word in replaced or (word in self._unknown and not _is_essential(word)) for word in lost) and (
            bool(telling) or bool(lost)
        )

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
        if any(name in before and name not in old_helpers for name in new_helpers):
            return False  # it would take the place of something that the tests call
        if _total(assigned(each.tokens) for each in new.functions) - _total(assigned(e.tokens) for e in old.functions):
            return False
        calls = [_total(map(_calls, file.functions)) for file in (old, new)]
        if not all(map(self._may_go, calls[0] - calls[1])):
            return False
        new_calls = calls[1] - calls[0] - {each.name for each in new.support}
        if not (self._is_tests_fault or all(map(_is_neutral_call, new_calls))):
            return False
        pairs = [*zip(old.tests, new.tests, strict=True)]
        pairs += ((old_helpers[name], each) for name, each in new_helpers.items() if name in old_helpers)
        return self._values(old, before, after) and all(self._body(*pair) for pair in pairs)

    def _values(self, old: Outline, before: Counter[str], after: Counter[str]) -> bool:
        """No input may go, and no expected result may become one."""
        asserted = {word for each in old.functions for check in each.assertions for word in tokens(check.text)}
        if not all(self._is_error and self._names_what_is_missing(word) for word in before - after if is_value(word)):
            return False
        gained = [word for word in after - before if is_value(word) and word.lower() not in ("none", "null", "true")]
        if self._is_tests_fault:
            return asserted.isdisjoint(gained)
        return all(word in before and word not in asserted for word in gained)

    def _body(self, old: Function, new: Function) -> bool:
        """A test or a helper still does the same things to the product's results."""
        gained, lost = Counter(new.tokens) - Counter(old.tokens), Counter(old.tokens) - Counter(new.tokens)
        if "[" in gained or (_bound(new) - _bound(old)).keys() & set(old.tokens):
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
    """What must stay letter for letter: the tests, the assertions with their depth, and whatever is skipped."""
    found: list[object] = [each.name for each in file.tests]
    for each in file.functions:
        found += ("".join(check.text.split()) for check in each.assertions)
        found += (*assertion_indents(each), *SPELLING.findall(each.text), *(each.tokens if each.skips else ()))
    return found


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
