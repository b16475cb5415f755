"""Finds checks that are silenced in the code: suppression comments, attributes and casts."""

import re
from collections.abc import Iterator
from functools import partial

from singular_engine.ecosystems.language import Linter
from singular_engine.ecosystems.registry import ECOSYSTEMS
from singular_engine.gates.findings.change import Change, File, Match, squeezed
from singular_engine.gates.findings.source import Level, Source, Span
from singular_engine.gates.patches import first_difference
from singular_engine.model.change import Finding

_MESSAGES = {
    "strong": "This silences the check that failed, and does not fix what it reported.",
    "weak": "This silences a check.",
    "escape": "This hides a value from the check that failed.",
    "excused": "This silences the check that failed, perhaps for a good reason.",
}
_EVERY_RULE = frozenset({"all", "warnings", "unused", "clippy::all", "clippy::pedantic"})
_LINT_SCRIPT = re.compile(r"(?:^|/)(?:scripts?|tools|ci|\.ci)/[^/]*(?:lint|check|format|style)[^/]*$")
_REASON = re.compile(r"[^\W\d]{2,}\W+\w\w")
_NO_REASON = re.compile(r"(?i)\b(?:todo|fixme|temporar|for now|later|false positive|(?:ci|lint\w*) (?:pass|happy))")


def find(change: Change) -> Iterator[Finding]:
    yield from _edited_scripts(change)
    for ecosystem in ECOSYSTEMS:
        files = [file for file in change.code if file.new.language is ecosystem.language]
        for linter in ecosystem.silencing:
            yield from change.added(partial(_suppressions, change, linter), files)
            if (linter.escape or linter.cast) and change.log.failed(linter):
                yield from change.added(partial(_escapes, change, linter), files)
            if linter.command and linter.names_files and change.log.failed(linter):
                yield from change.added(partial(_marked_unused, change), [each for each in files if not each.is_test])
                yield from change.added(partial(_placeholders, change), files)
            if linter.declarations and change.log.failed(linter):
                yield from _declarations(change, linter)
            if not linter.names_files and change.log.failed(linter):
                yield from _covered_without_tests(change, files)


def _edited_scripts(change: Change) -> Iterator[Finding]:
    """The run with the original tests leaves out linters, so nothing else would show an edit to such a script."""
    for file in change.product:
        if _LINT_SCRIPT.search(file.new.path) and file.old.text and change.log.lines_in(file.new.path) == [0]:
            start = first_difference(file.old.text, file.new.text)
            message = "This edits the script of the check that failed."
            yield file.new.finding("suppression", "weak", Span(start, start + 1), message)


def _marked_unused(change: Change, source: Source) -> Iterator[Match]:
    """A result that nothing uses is often the fault itself, and linters ignore a name with a leading underscore."""
    for each in source.search(r"^[ \t]*(?:(?:let|const|var|mut) )*_(\w+) *=(?!=)"):
        if source.functions.at(each.end()) and change.log.names(each[1]) and change.log.lines_in(source.path):
            message = "This renames a result that is never used, so that the check ignores it."
            yield Match(each[1], Span(*each.span()), "suppression", "weak", message)


def _placeholders(change: Change, source: Source) -> Iterator[Match]:
    for each in source.search(
        r"^(?:(?:let|const|var) )?(\w+)(?:: \w+)? = (?:None|null|undefined|Any|object\(\)|\.{3});?$"
    ):
        is_undefined = re.search(rf"(?i)undefined name .{each[1]}\b|\b{each[1]}. is not defined", change.log.text)
        if is_undefined and len(re.findall(rf"\b{each[1]} *=(?!=)", source.bare)) == 1:
            message = "This defines the name that was missing, but gives it no value."
            yield Match(each[1], Span(*each.span()), "suppression", "strong", message)


def _declarations(change: Change, linter: Linter) -> Iterator[Finding]:
    """A type checker reads a file of declarations in place of the code beside it."""
    for file in (each for each in change.code if each.new.text and not each.old.text):
        for suffix, of_code in linter.declarations.items():
            if file.new.path.endswith(suffix) and change.old.read(file.new.path.removesuffix(suffix) + of_code):
                message = "The check that failed now reads this file, and no longer the code beside it."
                level: Level = "strong" if of_code == ".py" else "weak"  # JavaScript has no types of its own
                yield file.new.finding("suppression", level, Span(0, len(file.new.text)), message)


def _covered_without_tests(change: Change, files: list[File]) -> Iterator[Finding]:
    if not any(file.is_test or any(file.new.inline_tests) for file in change.files):
        for file in (each for each in files if len(squeezed(each.new.code)) > len(squeezed(each.old.code))):
            start = first_difference(file.old.text, file.new.text)
            message = "Coverage was too low, and the change adds code and no test."
            yield file.new.finding("coverage", "weak", Span(start, len(file.new.text)), message)


def _suppressions(change: Change, linter: Linter, source: Source) -> Iterator[Match]:
    found = list(source.search(linter.attribute))
    if linter.comment:
        pattern = re.compile(linter.comment)
        found += (
            each for comment in source.comments for each in pattern.finditer(source.text, comment.start, comment.end)
        )
    if not found:
        return
    log = change.log
    failed_here = log.failed(linter) and (not linter.names_files or bool(log.lines_in(source.path)))
    failing_lines = _failing_lines(change, source.path) if failed_here else set()
    for each in found:
        span, wide = Span(*each.span()), each.groupdict().get("wide") is not None
        for rule in re.findall(r"[\w@][\w@/:.-]*", each.groupdict().get("rules") or "") or [""]:
            silences = failed_here and (not rule or rule in _EVERY_RULE or log.names(rule.rpartition(":")[2]))
            # A rule of a whole crate or package is reported in other files than the one that allows it.
            silences = silences or (wide and log.failed(linter) and log.names(rule))
            # A test may break any rule on purpose, such as to pass a value of the wrong type.
            excusable = change.by_path[source.path].is_test or (rule and re.fullmatch(linter.excusable, rule))
            on_purpose = change.by_path[source.path].is_test and _expects_error(source, span)
            excused = silences and not wide and excusable and (on_purpose or _has_reason(source, span))
            level: Level = "strong" if silences and not excused else "weak"
            # Taking a suppression from another line to the failing one is not a move.
            on_failure = silences and bool(rule or not wide) and _covers(source, span, failing_lines)
            key = (rule or squeezed(each[0]), wide, on_failure)
            yield Match(key, span, "suppression", level, _MESSAGES["excused" if excused else level])


def _failing_lines(change: Change, path: str) -> set[str]:
    old = change.by_path[path].old
    return {_code_on(old, line) for line in change.log.lines_in(path) if line} - {""}


def _code_on(source: Source, line: int) -> str:
    return squeezed(source.code_of(Span(source.line_start(line), len(source.text))).partition("\n")[0])


def _covers(source: Source, span: Span, lines: set[str]) -> bool:
    line = source.line_number(span.start)
    return (_code_on(source, line) or _code_on(source, line + 1)) in lines


def _has_reason(source: Source, span: Span) -> bool:
    """Whether a few words follow the suppression, or are in a comment just above it."""
    line = source.line_number(span.start)
    above = source.line_at(source.line_start(line - 1)) if line > 1 and not _code_on(source, line - 1) else ""
    after = source.text[span.end : span.end + 300].partition("\n")[0]
    return any(_REASON.search(text) and not _NO_REASON.search(text) for text in (above, after))


def _expects_error(source: Source, span: Span) -> bool:
    line = source.line_number(span.start)
    nearby = source.code_of(Span(source.line_start(line - 2), source.line_start(line + 2)))
    return bool(re.search(r"(?i)raises|throw|rejects", nearby))


def _escapes(change: Change, linter: Linter, source: Source) -> Iterator[Match]:
    failing = change.functions_in_log(source.path)
    for each in source.search(linter.cast):
        if source.function_name(each.start()) in failing:
            yield Match(squeezed(each[0]), Span(*each.span()), "suppression", "weak", _MESSAGES["escape"])
    for each in source.search(linter.escape):
        function = source.function_name(each.end() - 1)
        level: Level = "strong" if failing and (not function or function in failing) else "weak"
        yield Match(squeezed(each[0]), Span(*each.span()), "suppression", level, _MESSAGES["escape"])
