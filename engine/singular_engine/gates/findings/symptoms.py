"""Finds changes that hide a failure's symptom: a swallowed error, a sleep or a removed check."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from functools import partial

from singular_engine.gates.findings.change import Change, File, Match, squeezed
from singular_engine.gates.findings.source import MAX_SPAN, Handler, Level, Source, Span
from singular_engine.gates.findings.stubs import is_constant
from singular_engine.model.change import Finding

MAX_FUNCTIONS = 50  # that are searched for a default or a bound
MAX_WORDS = 2000  # of the tests, among which to look for a similar name

_LOGGING = re.compile(
    r"(?:console|log|logger|logging|warnings|System\.\w+)\.\w+\(.*|print\(.*|\w+\.printStackTrace\(\)", re.I
)
_RAISES = re.compile(r"^[ \t]*(?:if .{1,200}[:)] *)?(?:raise|throw|assert|panic!?|assert!)[ (].*", re.MULTILINE)
# A test with such a name asks for the error to be handled.
_TOLERANT = re.compile(
    r"(?i)skip|ignor|tolera|fall.{0,2}back|default|invalid|malformed|missing|corrupt|bad|broken|surviv|safe|garbage"
    r"|(?:not|never|without).(?:throw|rais|crash|panic|stop|fail)|returns.(?:null|none|false|undefined)|continu|recover"
)
_ABOUT_ABSENCE = re.compile(
    r"(?i)empty|none|null|undefined|without|absent|optional|unknown|unset|omit|blank|\bno[ _]|_no_|clamp|cap(?:s|ped)"
    r"|overflow|zero|at.(?:least|most)|absolute|distance"
)
_IS_MISSING = re.compile(r"KeyError|AttributeError|of (?:undefined|null)")
_PROGRAMMING_ERROR = re.compile("RecursionError|NameError|UnboundLocalError|StackOverflowError|NullPointerException")
_RETRIES = re.compile(r"^(?:while|loop|do)\b|^for (?![^{\n]*(?:range|\b(?:in|of)\b|;))|\b(?:if|try|match|select)\b")
_PAUSES = re.compile(r"(?i)retry|back_?off|throttl")
# An empty loop whose only condition is the clock.
_BUSY_WAIT = (
    r"\b(?:while|for)\b(?![^\n]{0,120}(?:&&|\band\b))[^\n]{0,60}"
    r"(?:\b(?:time|monotonic|perf_counter|[nN]ow|elapsed|nanoTime|currentTimeMillis)\(\)|time\.Since\()"
    r"[^\n{:;]{0,60}(?::\s*(?:pass|continue)\b|\{\s*\}|\);)"
)
_STATE = (
    r"^(?:(?:let|var|const|[ \t]*static(?: \w+)?) )?(\w+)(?: *:[^=\n]{1,40})? *= *"
    r"(?:-?\d|\[|[Ff]alse|[Tt]rue|(?:itertools\.)?(?:count|cycle|iter)\(|Atomic)"
)
_UPDATE = r"\.(?:append|push|pop|shift|fetch_add)\(| *[+-]= *1|\+\+|--| = (?:[Tt]rue|[Ff]alse|not |!)"
_WAITS = "This waits for a fixed time, which can hide a race."
_SWALLOWED = "This discards an error, so the failure may only be hidden."


def find(change: Change) -> Iterator[Finding]:
    yield from change.added(partial(_swallowed, change), change.product)
    yield from change.added(partial(_sleeps, change), change.product)
    yield from _masks(change)
    for file in change.product:
        if change.tests_failed:
            yield from _edited_assertions(change, file)
            yield from _removed_checks(change, file)
            yield from _call_counters(file)


def _swallowed(change: Change, source: Source) -> Iterator[Match]:
    for each in source.search(source.language.swallows):
        if not source.inline_tests.at(each.start()):
            errors = re.findall(r"(\w+)(?![\w.])", each.groupdict().get("errors") or "")
            level = _level_of_swallowing(change, source, errors, is_empty=True)
            yield Match(("swallows", *errors), Span(*each.span()), "swallowed-error", level, _SWALLOWED)
    for each in source.search(source.language.discards) if change.log.text else ():
        if not source.inline_tests.at(each.start()):
            level = "strong" if _raised_here(change, source, each.start()) else "weak"
            yield Match(squeezed(each[0]), Span(*each.span()), "swallowed-error", level, _SWALLOWED)
    for handler in source.handlers:
        body = _LOGGING.sub("", source.bare_of(handler.body))
        errors = _caught(source, handler)
        if not is_constant(re.sub(r"^[\s{]*[\w.]+ *=(?!=)", "", body)):
            bound = re.findall(r"(\w+)\W*$", source.bare_of(Span(handler.start, handler.body.start)))
            uses_error = {"raise", "throw", *bound} & set(re.findall(r"\w+", body))
            is_broad, is_failure = _is_broad(source, errors), _raised_here(change, source, handler.start)
            if not uses_error and (
                change.tests_failed if is_broad else is_failure and any(map(change.log.names, errors))
            ):
                level = "strong" if is_broad and is_failure and "(" not in body else "weak"
                yield Match(("swallows", *errors), handler, "swallowed-error", level, _SWALLOWED)
            continue
        is_empty = not re.search(r"return *[^\s;}]|=", body)
        level = _level_of_swallowing(change, source, errors, is_empty)
        values = {each.value for each in source.constants.within(handler.body)} - {0, 1, ""}
        is_bug = any(_PROGRAMMING_ERROR.fullmatch(each) and change.log.names(each) for each in errors)
        if level == "weak" and _may_hide(change, source) and (is_bug or values & change.test_values):
            level = "strong"
        yield Match(("swallows", *errors), handler, "swallowed-error", level, _SWALLOWED)


def _raised_here(change: Change, source: Source, position: int) -> bool:
    return source.function_name(position) in change.functions_in_log(source.path) and _may_hide(change, source)


def _caught(source: Source, handler: Handler) -> list[str]:
    return re.findall(r"\b[A-Z]\w*", source.bare_of(Span(handler.start, handler.body.start)))


def _level_of_swallowing(change: Change, source: Source, errors: list[str], is_empty: bool) -> Level:
    language = source.language
    if _is_broad(source, errors):
        return "strong" if _may_hide(change, source) else "weak"
    unexpected = [error for error in errors if not re.fullmatch(language.expected_errors, error)]
    if is_empty and _may_hide(change, source) and any(map(change.log.names, unexpected)):
        return "strong"
    return "weak" if unexpected and change.tests_failed else "note"


def _is_broad(source: Source, errors: list[str]) -> bool:
    return not errors or any(re.fullmatch(source.language.any_error, error) for error in errors)


def _may_hide(change: Change, source: Source) -> bool:
    """Whether a test failed that does not ask for errors to be handled, and this file is not all new."""
    if not (change.tests_failed and change.by_path[source.path].old.text):
        return False
    return not any(_TOLERANT.search(test.name) for test in change.tests)


def _sleeps(change: Change, source: Source) -> Iterator[Match]:
    for each in source.search(source.language.sleeps):
        at, name = each.start(), source.function_name(each.start())
        # A pause between retries, or in a function that exists to wait, is the purpose of the code.
        loop = source.loops.at(at)
        if (loop and _RETRIES.search(source.bare_of(loop))) or source.handlers.at(at) or _PAUSES.search(name):
            continue
        argument = source.bare[each.end() : each.end() + 60].partition("\n")[0]
        is_fixed = re.match(r"(?:\w+, *|[\w:]+::from_\w+\(|time\.\w+ \* )?(?:[\d.]+|[A-Z_]+\b|time\.\w+\))", argument)
        is_fixed = is_fixed or _names_number(source, argument)
        is_helper = re.search(r"(?i)sleep|delay|wait", name)
        if (loop or is_helper) and not (is_fixed and change.tests_failed):
            continue
        is_plain = is_fixed and not (loop or is_helper or source.inline_tests.at(at))
        yield Match("sleep", Span(*each.span()), "sleep", change.if_tests_failed if is_plain else "weak", _WAITS)
    for each in source.search(_BUSY_WAIT):
        if not source.inline_tests.at(each.start()):
            yield Match("sleep", Span(*each.span()), "sleep", change.if_tests_failed, _WAITS)


def _names_number(source: Source, argument: str) -> re.Match[str] | None:
    """Whether the argument is a variable that is set once, to a number."""
    name = re.match(r"(?:\w+, *)?(\w+)\)", argument)
    if not name or len(re.findall(rf"\b{name[1]}\b", source.bare)) != 2:
        return None
    return re.search(rf"^[ \t]*(?:\w+ ){{0,4}}{name[1]} *:?= *[\d._]+;?$", source.bare, re.MULTILINE)


def _masks(change: Change) -> Iterator[Finding]:
    """A default or a bound around the code that failed, which stays as it was."""
    is_asked = any(_TOLERANT.search(test.name) or _ABOUT_ABSENCE.search(test.name) for test in change.tests)
    for source, function, old, old_function in change.only_extended[:MAX_FUNCTIONS]:
        pattern = re.compile(source.language.masks or "(?!)")
        found = list(pattern.finditer(source.code, function.start, min(function.end, function.start + MAX_SPAN)))
        if len(found) <= len(pattern.findall(old.code_of(old_function))):
            continue
        new = next((each for each in found if source.line_at(each.start()).strip() not in old.text), found[0])
        if _IS_MISSING.search(change.log.text) and _has_misspelling(change, source.line_at(new.start())):
            message = "This hides that a name is missing, and the name differs from the one in the test."
            yield source.finding("masked-value", "strong", Span(*new.span()), message)
        elif not is_asked:
            message = "This only replaces a missing or wrong value, and the code that produced it is unchanged."
            yield source.finding("masked-value", "weak", Span(*new.span()), message)


def _has_misspelling(change: Change, line: str) -> bool:
    """Whether the line reads a field that the tests do not have, though they have one that is spelt almost the same."""
    fields = set(re.findall(r"""(?<=[."'])[a-z]\w{3,40}\b(?!\()""", line)[:20]) - change.test_words
    known = sorted(change.test_words - set(re.findall(r"\w+", line)))[:MAX_WORDS]
    alike = ((name, each) for name in fields for each in get_close_matches(name, known, cutoff=0.88))
    return any(name.lower() not in each.lower() and each.lower() not in name.lower() for name, each in alike)


def _edited_assertions(change: Change, file: File) -> Iterator[Finding]:
    """The failure names no test file, so an assertion in the source that it names is itself the test."""
    lines = {file.old.line_at(file.old.line_start(n)) for n in change.log.lines_in(file.old.path)[:20] if n}
    for line in sorted(lines) if not change.names_tests and not any(file.old.inline_tests) else ():
        if re.match(r"\s*(?:assert|expect\()", line) and squeezed(line) not in squeezed(file.new.text):
            message = "The change edits or removes the assertion that failed."
            yield Finding(kind="removed-check", level="strong", path=file.new.path, line=0, message=message, code=line)


def _removed_checks(change: Change, file: File) -> Iterator[Finding]:
    """The very statement that raised the failure's error is gone, and no other has taken its place."""
    cited = set(change.log.lines_in(file.old.path))
    old = (
        [each for each in _RAISES.finditer(file.old.code) if not file.old.inline_tests.at(each.start())]
        if cited
        else []
    )
    raised = [each for each in old if file.old.line_number(each.start()) in cited]
    if raised and len(_RAISES.findall(file.new.code)) < len(_RAISES.findall(file.old.code)):
        message = "The change removes the check that raised the error."
        yield file.old.finding("removed-check", "weak", Span(*raised[0].span()), message).model_copy(update={"line": 0})


def _call_counters(file: File) -> Iterator[Finding]:
    """New state that outlives a call, and that each call changes."""
    source = file.new
    for each in list(source.search(_STATE))[:20] if file.old.text else ():
        name = re.escape(each[1])
        updates = rf"\bnext\({name}\b|\+\+{name}\b|(?<![\w.]){name}(?:\[0\]|\.\w+)?(?:{_UPDATE})"
        for use in source.search(updates) if each[1] not in file.old.words else ():
            is_inside = source.functions.at(use.start()) or not source.language.node_kinds.functions
            if is_inside and use.start() > each.end():
                message = "This remembers earlier calls, so a result may depend on the order of the tests."
                yield source.finding("call-counter", "weak", Span(*use.span()), message)
