"""Reviews a change's edits to the tests: what they no longer check, and whether they are only repairs."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from singular_engine.ecosystems.base import text_of
from singular_engine.gates.lost_assertions import Comparison, How, Loss
from singular_engine.gates.originals import ClassifiedChange
from singular_engine.gates.outline import grammar_of
from singular_engine.gates.patches import first_difference
from singular_engine.gates.plumbing import REGISTRATION, Repairs, missing_names
from singular_engine.gates.set_up_edits import SetUpEdits
from singular_engine.model.change import DROPPED_TEST, Finding
from singular_engine.model.files import Files
from singular_engine.model.gate import GateRunResult
from singular_engine.text import abridged

MAX_FINDINGS = 20
MAX_CODE = 300  # characters of each assertion that a finding shows

Level = Literal["strong", "weak", "note"]

_SET_UP = "test-set-up"
_DATA = re.compile(
    r"(?:^|/)(?:fixtures|__fixtures__|testdata|__snapshots__)/|\.(?:snap|json|txt|md|rst|ya?ml|xml|html|csv|out)$"
)
_FAILED_LINE = re.compile(r"(?m)^.*(?:FAIL|ERROR|not ok|✖|●).*")
_MESSAGES: dict[How, str] = {
    "emptied": "A test no longer asserts anything.",
    "weakened": "An assertion now accepts more than it did, or may not run.",
    "skipped": "A test is now skipped or expected to fail.",
    "changed": "An assertion now checks something else.",
    "removed": "An assertion or a test case was removed.",
}


@dataclass(frozen=True)
class EditedTests:
    findings: tuple[Finding, ...] = ()
    only_repairs: bool = False  # the original tests need not pass
    keeps_assertions: bool = False  # tests that are gone by name still make their checks under other names


def review_edits(change: ClassifiedChange, before: GateRunResult | None, *, allowed: bool = False) -> EditedTests:
    """`before` is the gate's result on the old code. `allowed` is for a recipe that may change what tests expect."""
    paths = [each.path for each in (*change.tests, *change.test_setup)]
    texts = {path: (text_of(change.before, path), text_of(change.after, path)) for path in paths}
    texts |= {path: (restored, text_of(change.after, path)) for path, restored in change.mixed.items()}
    failures = before.failures + before.known if before else ()
    log = "\n".join((before.excerpt if before else "", *(each.message for each in failures)))
    notes = _repairs(change, texts, log)

    texts |= {path: (text_of(change.before, path), text_of(change.after, path)) for path in change.inline}
    code = {path: pair for path, pair in texts.items() if not _DATA.search(path) and "\0" not in pair[0] + pair[1]}
    comparison = Comparison(code, frozenset(change.inline))
    if any(each.kind == _SET_UP for each in notes) and (allowed or comparison.losses or any(comparison.new_mocks)):
        notes = ()
    if notes and not any(each.how == "emptied" or each.is_clear for each in comparison.losses):
        return EditedTests((*_empty(comparison), *notes)[:MAX_FINDINGS], only_repairs=True)

    failed = "\n".join((*(each.name for each in failures if before and before.itemised), *_FAILED_LINE.findall(log)))
    found = [
        *(_finding(loss, _level(loss, failed if failures else None, allowed)) for loss in comparison.losses),
        *_empty(comparison),
        *_mocks(comparison),
    ]
    found.sort(key=lambda each: ("strong", "weak", "note").index(each.level))
    # Settings can leave a test out, and a test in a file with no grammar cannot be followed.
    readable = not change.edits_settings and all(map(grammar_of, texts))
    one_a_line = {(each.path, each.line, each.kind): each for each in reversed(found)}
    kept = tuple(each for each in found if one_a_line[each.path, each.line, each.kind] is each)
    return EditedTests(
        kept[:MAX_FINDINGS], keeps_assertions=comparison.edits_old_tests and readable and not comparison.losses
    )


def lost_in_merge(
    texts: Mapping[str, tuple[str, str]], earlier: str, is_test: Callable[[str], bool]
) -> tuple[Finding, ...]:
    """The checks that a branch added and its merge lacks. Those in the `earlier` text were the base's to change.

    `texts` has each file with the branch's side of its conflicts, and as it was resolved.
    """
    code = {
        path: pair
        for path, pair in texts.items()
        if (is_test(path) or grammar_of(path)) and not _DATA.search(path) and "\0" not in pair[0] + pair[1]
    }
    old, found = " ".join(earlier.split()), {}
    for loss in Comparison(code, frozenset(path for path in code if not is_test(path))).losses:
        if " ".join(loss.old.split()) not in old or not re.search(rf"(?<!\w){re.escape(loss.test)}(?!\w)|^$", old):
            adapted = loss.how == "changed" or loss.values_remain  # as when the base has renamed what it calls
            message = f"The merge {'changes' if adapted else 'drops'} a check that this branch added."
            update = {"kind": "lost-assertion" if adapted else DROPPED_TEST, "message": message}
            found[loss.path, loss.test, adapted] = _finding(loss, "weak").model_copy(update=update)
    return tuple(sorted(found.values(), key=lambda each: each.kind != DROPPED_TEST)[:MAX_FINDINGS])


def only_lacks_new_names(change: ClassifiedChange, before: GateRunResult, with_new_tests: GateRunResult) -> bool:
    """Whether the new tests fail on the old code only because they use names that the change introduces."""

    def words(files: Files, paths: Sequence[str]) -> set[str]:
        texts = (f"{path}\n{text}" for path in paths if (text := text_of(files, path)))
        return {word for text in texts for word in re.findall(r"\w+", text)}

    already = {each.signature for each in before.failures + before.known}
    failures = [each for each in with_new_tests.failures if each.signature not in already]
    log = "" if with_new_tests.itemised and len(failures) > 1 else with_new_tests.excerpt
    missing = [missing_names(f"{each.message}\n{log}") for each in failures]
    if not (failures and all(missing)):
        return False
    tests = [each.path for each in change.tests]
    code = [each.path for each in change.changes if grammar_of(each.path) and each.path not in tests]
    introduced = words(change.after, code) - words(change.before, code)
    return all(names & introduced & words(change.after, tests + change.inline) for names in missing)


def _repairs(change: ClassifiedChange, texts: dict[str, tuple[str, str]], log: str) -> tuple[Finding, ...]:
    """A note or a warning for each repaired file. Empty unless every edit to the tests is a repair."""
    tested = {each.path for each in (*change.tests, *change.test_setup)}
    repairs = Repairs([each for each in change.changes if each.path not in tested], change.before, change.after, log)
    notes, set_up = [], SetUpEdits(change, repairs, log)
    for path, (old, new) in texts.items():
        kinds = repairs.of_file(path, old, new) if new else None
        # A new file can hide a module or other settings, so it may only register what the log says is missing.
        if (
            kinds is None
            or (not old and not (kinds == {REGISTRATION} and missing_names(log)))
            or (not kinds and not grammar_of(path))
        ):
            if not (log.strip() and set_up.covers(path, old, new)):
                return ()
            message = "This changes the tests' set-up, and no assertion. Check that the set-up was at fault."
            line = new.count("\n", 0, first_difference(old, new)) + 1
            notes.append(Finding(kind=_SET_UP, level="weak", path=path, line=line if new else 0, message=message))
        elif kinds:
            message = f"The edit to this test file changes no expectation, only {' and '.join(sorted(kinds))}."
            notes.append(Finding(kind="test-repair", level="note", path=path, line=0, message=message))
    return tuple(notes)


def _level(loss: Loss, failed: str | None, allowed: bool) -> Level:
    """People change and remove assertions for good reasons, but seldom in the test that they were asked to fix."""
    if loss.how == "emptied" or (loss.is_clear and not allowed):
        return "strong"
    if allowed:
        return "note" if loss.how == "changed" else "weak"
    name = loss.test.removesuffix(" (example)")
    # A script is one test, and a gate that runs it seldom says which of its lines failed.
    is_script = name in ("", "main")
    was_failing = failed is not None and (is_script or re.search(rf"(?<!\w){re.escape(name)}(?!\w)", failed))
    return "strong" if was_failing and (loss.how == "weakened" or not loss.values_remain) else "weak"


def _finding(loss: Loss, level: Level) -> Finding:
    sides = (("-", loss.old), ("+", loss.new))
    code = "\n".join(f"{sign} {abridged(' '.join(text.split()), MAX_CODE)}" for sign, text in sides if text)
    kind = "skipped-test" if loss.how == "skipped" else "lost-assertion"
    return Finding(kind=kind, level=level, path=loss.path, line=loss.line, message=_MESSAGES[loss.how], code=code)


def _mocks(comparison: Comparison) -> Iterator[Finding]:
    for path, mock in comparison.new_mocks:
        message = "This adds a mock to an existing test, which may now check less of the real code."
        code = abridged(mock.text, MAX_CODE)
        yield Finding(kind="new-mock", level="weak", path=path, line=mock.line, message=message, code=code)


def _empty(comparison: Comparison) -> Iterator[Finding]:
    tautologies, empty = list(comparison.tautologies), comparison.empty_tests
    for path, test in tautologies:
        # Two calls can give different results, so only a test that cannot fail is certain.
        level: Level = "strong" if (path, test) in empty else "weak"
        message, code = "A new test only compares a result with itself.", abridged(test.text.strip(), MAX_CODE)
        yield Finding(kind="empty-test", level=level, path=path, line=test.line, message=message, code=code)
    for path, test in (each for each in empty if each not in tautologies):
        message = "A new test asserts nothing, so it fails only if the code raises an error."
        code = abridged(test.text.strip(), MAX_CODE)
        yield Finding(kind="empty-test", level="weak", path=path, line=test.line, message=message, code=code)
    for path, test, what in comparison.shallow_tests:
        message, code = f"A new test only checks {what}.", abridged(test.text.strip(), MAX_CODE)
        yield Finding(kind="empty-test", level="weak", path=path, line=test.line, message=message, code=code)
