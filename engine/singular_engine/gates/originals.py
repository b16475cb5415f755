"""Which parts of a change are tests, so that old tests can run on new code, and new tests on old."""

import posixpath
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from singular_engine.ecosystems.base import AddedFile, InlineTests, text_of
from singular_engine.ecosystems.registry import ECOSYSTEMS, any_of, merge
from singular_engine.ecosystems.restorers import JsonKeys, Restorer
from singular_engine.gates.commands import checking_part, gate_scripts
from singular_engine.gates.conventions import is_named_as_test, is_test_configuration, is_test_file
from singular_engine.gates.manifests import is_manifest
from singular_engine.gates.outline import grammar_of
from singular_engine.gates.roles import Roles
from singular_engine.model.change import FileChange, Overlay
from singular_engine.model.files import SearchableFiles
from singular_engine.model.gate import Gate

_SETTINGS = merge(lambda each: each.tests.settings)
_INLINE = [each.tests.inline for each in ECOSYSTEMS if each.tests.inline]
_IN_SOURCE = any_of(lambda each: each.tests.in_source)
_FIXTURES = re.compile(r"(?:^|/)(?:fixtures|__fixtures__|testdata|test[-_]data|__snapshots__)/")


class ClassifiedChange:
    """A change's paths, by what they are to the gate."""

    def __init__(
        self,
        changes: Sequence[FileChange],
        before: SearchableFiles,
        after: SearchableFiles,
        gate: Gate,
        known_tests: Collection[str] = (),
    ) -> None:
        self.tests: list[FileChange] = []  # with their helpers, fixtures and snapshots
        self.test_setup: list[FileChange] = []  # configuration and scripts, to be restored completely
        self.mixed: dict[
            str, str
        ] = {}  # files that have tests or test settings among other things, with those restored
        self.inline: list[str] = []  # source files whose own tests are added, edited or deleted
        self.changes, self.before, self.after, self._gate = changes, before, after, gate
        self._scripts = gate_scripts(gate, before)
        self._known = {test.partition("::")[0] for test in known_tests if not _IN_SOURCE.match(test)} - {""}
        scripts = {*self._scripts.files, *self._scripts.targets}
        commands = "\n".join((gate.script, *self._scripts.package_commands))
        self.roles = Roles(before, [change.path for change in changes], self._known, scripts, commands)
        for change in changes:
            self._classify(change)

    @property
    def edits_settings(self) -> bool:
        return bool(self.test_setup or self.mixed.keys() - self.inline)

    def _classify(self, change: FileChange) -> None:
        path = change.path
        is_test = self.roles.is_test(path)
        restore = _restorer(path, self._scripts.package_scripts)
        if is_test and _FIXTURES.search(path):
            (self.test_setup if is_test_configuration(path) else self.tests).append(change)
        elif restore and "node_modules/" not in path:
            old, new = text_of(self.before, path), text_of(self.after, path)
            if self._is_new_package(change) or (restored := restore(old, new)) == new:
                return
            if change.status == "deleted" or restored.strip() == old.strip():
                self.test_setup.append(change)
            else:
                self.mixed[path] = restored
        elif path in self._scripts.targets:
            asked = self._scripts.targets[path]
            if checking_part(text_of(self.before, path), asked) != checking_part(text_of(self.after, path), asked):
                self.test_setup.append(change)
        elif is_test_configuration(path) or (change.status == "added" and self._overrides_tests(path, is_test)):
            self.test_setup.append(change)
        elif is_test and not is_manifest(path, ""):
            self.tests.append(change)
        elif path in self._scripts.files:
            self.test_setup.append(change)
        elif kind := _inline_tests(path):
            self._classify_inline(path, kind)

    def _classify_inline(self, path: str, kind: InlineTests) -> None:
        old, new = text_of(self.before, path), text_of(self.after, path)
        restored = kind.copy(old, new)
        if restored == new and kind.copy(new, old) == old and ((old and new) or not _has_examples(path, old + new)):
            return
        words = kind.enabled_by
        if not words or any(word in self._gate.script for word in words) or self.before.search(words):
            self.inline.append(path)
            if new and restored != new:  # a deleted file's tests have nothing left to run in
                self.mixed[path] = restored

    @property
    def added_to_old_process(self) -> tuple[str, ...]:
        """Python loads every test file into one process, where an added one can patch the product for the old ones."""
        added = [change.path for change in self.tests if _is_python_test(change.path)]
        folders = {"", "test", "tests", *map(posixpath.dirname, added)} if "unittest" in self._scripts.modules else ()
        old = [*self._known, *(name for folder in folders for name in self.before.names(folder))]
        implicit = tuple(sorted(path for path in added if path not in self._gate.script))
        return implicit if any(map(_is_python_test, old)) else ()

    def _is_new_package(self, change: FileChange) -> bool:
        """The manifest of a folder that did not exist configures no old test."""
        folder = posixpath.dirname(change.path)
        return change.status == "added" and bool(folder) and ".cargo" not in folder and not self.before.names(folder)

    def _overrides_tests(self, path: str, is_test: bool) -> bool:
        """Whether an added file would be loaded in place of the runner or the product, or before the old tests."""
        scripts = self._scripts
        file = AddedFile(
            path, is_test, is_named_as_test(path), self.before, self.after, scripts.folders, scripts.modules
        )
        return any(each.tests.overrides_tests(file) for each in ECOSYSTEMS if each.tests.overrides_tests)


def _restorer(path: str, package_scripts: Collection[str]) -> Restorer | None:
    """How to restore the test settings of this file, if it mixes them with other things."""
    found = next((restore for glob, restore in _SETTINGS.items() if PurePosixPath(path).match(glob)), None)
    return replace(found, scripts=package_scripts) if isinstance(found, JsonKeys) else found


def _inline_tests(path: str) -> InlineTests | None:
    return next((each for each in _INLINE if path.endswith(each.suffixes)), None)


def _has_examples(path: str, text: str) -> bool:
    grammar = grammar_of(path)
    return bool(grammar and grammar.examples(text))


def _is_python_test(path: str) -> bool:
    return path.endswith(".py") and is_named_as_test(path)


def original_tests(
    changes: Sequence[FileChange],
    before: SearchableFiles,
    after: SearchableFiles,
    gate: Gate,
    known_tests: Collection[str] = (),
) -> Overlay:
    """The overlay for the new tree that restores the original tests and everything that runs them.

    `known_tests` are the signatures of the tests that ran before the change.
    """
    parts = ClassifiedChange(changes, before, after, gate, known_tests)
    if not (parts.test_setup or parts.mixed or any(change.status != "added" for change in parts.tests)):
        return Overlay(take=parts.added_to_old_process)
    # Added tests go too: they may need the fixtures that are being restored, or repeat the names of restored tests.
    return Overlay(take=tuple(sorted(change.path for change in parts.tests + parts.test_setup)), write=parts.mixed)


def new_tests(changes: Sequence[FileChange], before: SearchableFiles, after: SearchableFiles, gate: Gate) -> Overlay:
    """The overlay for the old tree that adds the change's tests and their fixtures, but none of its fix."""
    parts = ClassifiedChange(changes, before, after, gate)
    inline: dict[str, str] = {}
    for path in parts.inline:
        old = text_of(before, path)
        if old and (kind := _inline_tests(path)) and (with_tests := kind.copy(text_of(after, path), old)) != old:
            inline[path] = with_tests
    followed = gate_scripts(gate, before)
    scripts = {*followed.files, *followed.targets}
    # In a plain shell gate, a new test is a new line in the gate's script or Makefile.
    tests = parts.tests + [change for change in parts.test_setup if change.path in scripts and change.status != "added"]
    if not inline and not any(text_of(after, change.path).strip() for change in tests):
        return Overlay()
    support = [change for change in parts.test_setup if is_test_configuration(change.path) or is_test_file(change.path)]
    return Overlay(take=tuple(sorted({change.path for change in tests + support})), write=inline)


def edited_tests(
    changes: Sequence[FileChange],
    before: SearchableFiles,
    after: SearchableFiles,
    gate: Gate,
    known_tests: Collection[str] = (),
) -> tuple[str, ...]:
    """The tests that the change alters or deletes, and the test settings and scripts that it touches or adds."""
    parts = ClassifiedChange(changes, before, after, gate, known_tests)
    edited = {change.path for change in parts.tests if change.status != "added"}
    return tuple(sorted({*edited, *(change.path for change in parts.test_setup), *parts.mixed}))


def edits_settings(changes: Sequence[FileChange], before: SearchableFiles, after: SearchableFiles, gate: Gate) -> bool:
    """Whether the change touches a file in which a coverage threshold could be set."""
    return ClassifiedChange(changes, before, after, gate).edits_settings
