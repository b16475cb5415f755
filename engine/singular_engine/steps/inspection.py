"""What the host sees in a maker's commit before anything runs it."""

import os
import re
from collections.abc import Iterator, Sequence

from singular_engine.gates import originals
from singular_engine.gates.manifests import reverted_bumps
from singular_engine.git.objects import Tree
from singular_engine.model.change import FileChange
from singular_engine.model.events import Made, Prepared
from singular_engine.policy.scope import protected
from singular_engine.shim.redaction import find_secrets
from singular_engine.steps import runners
from singular_engine.steps.gate import tests_before
from singular_engine.steps.site import Attempt, Site
from singular_engine.text import shortened, spelt_out

_TESTS_DIFF = 20_000
_MARKER = re.compile(rb"^(?:<{7,}|>{7,}) [0-9a-f]{40}", re.MULTILINE)  # as the host's merges label them


def inspected(attempt: Attempt, made: Made) -> Made:
    site, prepared, objects = attempt.site, attempt.history.need(Prepared), attempt.site.workspace.objects
    old, new = objects.files(prepared.commit), objects.files(made.commit)
    changes = old.changes_to(new)
    # A name that is not UTF-8 cannot be stored, so the later proofs could not be sure to act on the same file.
    unnameable = [change.path for change in changes if _storable(change.path) != change.path]
    changes = tuple(FileChange(path=_storable(change.path), status=change.status) for change in changes)
    paths = [change.path for change in changes]
    moved = [path for path in {*old.submodules, *new.submodules} if old.entries.get(path) != new.entries.get(path)]
    fixed = (*runners.in_repository(site), *map(_storable, (*unnameable, *moved)))
    sides, known = (changes, old, new, prepared.gate), tests_before(attempt)
    edited = originals.edited_tests(*sides, known_tests=known)
    origin = objects.files(prepared.fork_point) if prepared.fork_point else None
    bumped = objects.files(prepared.commit if prepared.merged else site.spec.head)
    tests_diff = objects.diff(prepared.commit, made.commit, edited[:200]) if edited else ""
    clashed = any(earlier.conflicts for earlier in attempt.history.all(Made))
    findings = {
        "changes": changes,
        "protected": protected(paths, site.spec.policy.recipe.readonly, fixed, old.links),
        "secrets": tuple(_secrets(site, changes, old, new)),
        "reverted_bumps": reverted_bumps(changes, origin, bumped, new) if origin else (),
        "edited_tests": edited,
        "tests_diff": shortened(site.clean(spelt_out(tests_diff)), _TESTS_DIFF),
        "touches_tests": bool(originals.original_tests(*sides, known_tests=known).paths),
        "adds_tests": bool(originals.new_tests(*sides).paths),
        "conflicts": tuple(map(site.clean, _marked(paths, old, new))) if clashed else (),
    }
    made = made.model_copy(update=findings)
    return _with_clean_names(site, made) if made.secrets else made


def _with_clean_names(site: Site, made: Made) -> Made:
    """The secret may be in a file's name. No proof goes on to need the real one."""
    names = {
        "changes": tuple(FileChange(path=site.clean(each.path), status=each.status) for each in made.changes),
        "protected": tuple(map(site.clean, made.protected)),
        "edited_tests": tuple(map(site.clean, made.edited_tests)),
    }
    return made.model_copy(update=names)


def _marked(paths: Sequence[str], old: Tree, new: Tree) -> list[str]:
    """The files that the change gives a conflict marker. One that was only moved is not new."""
    existing = {marker for path in paths for marker in _MARKER.findall(old.read(path) or b"")}
    return [path for path in paths if set(_MARKER.findall(new.read(path) or b"")) - existing]


def _storable(path: str) -> str:
    return os.fsencode(path).decode(errors="backslashreplace")


def _secrets(site: Site, changes: Sequence[FileChange], old: Tree, new: Tree) -> Iterator[str]:
    """Looks at the lines that the change adds, binary files included. What was only moved is not new."""
    before = (old.read(change.path) or b"" for change in changes)
    existing = {line for content in before for line in content.splitlines() if not line.startswith(b"-----")}
    for change in changes:
        lines = (new.read(change.path) or b"").splitlines()
        added = b"\n".join(line for line in lines if line not in existing).decode(errors="replace")
        name = change.path if change.status == "added" else ""
        if kinds := find_secrets(f"{name}\n{added}", site.secrets):
            yield site.clean(f"{change.path}: {', '.join(dict.fromkeys(kinds))}")
