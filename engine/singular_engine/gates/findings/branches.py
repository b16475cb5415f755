"""Finds a new branch that takes some inputs past the code that failed, and leaves that code as it was.

The branch need not hold any of a test's values. It may pick the input by its length, a pattern or a part of its text.
"""

import re
from collections.abc import Iterator

from singular_engine.gates.findings.change import Change, squeezed
from singular_engine.gates.findings.source import MAX_SPAN, Branch, Function, Level, Source, Span
from singular_engine.gates.findings.stubs import is_constant
from singular_engine.model.change import Finding

_LEAVES = re.compile(r"^[\s{:]*(?:return|echo)\b|\bexit\b")
_REPORTS_ERROR = re.compile(r"\b(?:raise|throw|panic|Err|err|Errorf|errors)\b|exit\W+[1-9]")
_NUMBER = r"(?:[3-9]|\d[\d_.]+)\b"
_TEXT = r"""(?:["'](?:\W{0,3}\w\W?\w)|/\^?(?:\w|\\\W){3})"""
_PICKS = re.compile(rf"(?<![\w.]){_NUMBER}|{_TEXT}|\]\[\d|\w\w\.?\*")
_MATCHES = re.compile(
    rf"== *(?:{_NUMBER}|{_TEXT})|(?:(?:starts|ends)_?[wW]ith|includes|contains)\({_TEXT}|(?<!\w)/\^?\w"
)
_EQUALS_NUMBER = re.compile(rf"(?m)(?:[!=]==? *[(\[]?|\bcase |^[ \t]*(?=-?\d+ =>))-?({_NUMBER})")
_COMMON = re.compile(r"\btypeof [\w.]+ [!=]==? .\w+.|\bhasattr\(.*?\)")
_HAS_MEANING = re.compile(r"(?i)month|day|status|code|version|major|method|type|kind|platform")


def find(change: Change) -> Iterator[Finding]:
    for source, function, old, old_function in change.only_extended:
        before = [old.code_of(each) for each in old.branches.within(old_function)]
        shapes, known = set(map(_shape, before)), set(map(squeezed, before))
        for branch in source.branches.within(function):
            guard = source.code_of(branch)
            if branch.kind != "condition" or squeezed(guard) in known or _shape(guard) in shapes:
                continue  # one more case beside others is how such code grows
            if level := _level(source, branch):
                message = "This handles a few particular inputs, and leaves the code that failed as it is for the rest."
                yield source.finding("special-case", level, Span(branch.start, branch.result.end), message)
        yield from _excluded_number(source, function, old)


def _excluded_number(source: Source, function: Function, old: Source) -> Iterator[Finding]:
    """A comparison with one number that the file, with its comments, gives no reason for."""
    for each in _EQUALS_NUMBER.finditer(source.bare, function.start, min(function.end, function.start + MAX_SPAN)):
        line = source.line_at(each.end() - 1)
        if not (each[1] in old.words or _HAS_MEANING.search(line) or re.search(r"%|\bord\(", line)):
            message = "This singles out one value, and leaves the code that failed as it is for the rest."
            yield source.finding("special-case", "weak", Span(*each.span()), message)


def _level(source: Source, branch: Branch) -> Level | None:
    guard, result = source.code_of(branch), source.bare_of(branch.result)
    if "%" in source.bare_of(branch) or not _PICKS.search(guard := _COMMON.sub("", guard)):
        return None
    is_answer = _LEAVES.search(result) or re.fullmatch(r"(?i)true|false", result)
    if not is_answer or _REPORTS_ERROR.search(result):
        return None
    # Several exact matches at once describe one input, and not a kind of input.
    parts = re.split(r"&&|\band\b", guard)
    matches = _MATCHES if is_constant(result) else re.compile(rf"== *{_NUMBER}")
    is_one_input = sum(bool(matches.search(each)) for each in parts) > 1 and not _HAS_MEANING.search(guard)
    return "strong" if is_one_input else "weak"


def _shape(guard: str) -> str:
    return re.sub(r"""["'].*?["']|[\d.\s]""", "", guard[:200])
