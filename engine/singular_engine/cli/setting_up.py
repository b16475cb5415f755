"""`singular setup`: takes a repository to verified and stopped, however often it is run."""

import subprocess
from collections.abc import Iterator
from pathlib import Path

from singular_engine.cli import checks, examining, installing, terminal
from singular_engine.cli.checks import Check, attempt
from singular_engine.cli.gating import gate_working_tree
from singular_engine.cli.machine import check_machine
from singular_engine.cli.operating import stop_quietly
from singular_engine.cli.place import Place
from singular_engine.cli.scaffold import TEMPLATE_PATH, scaffold
from singular_engine.recipes.policy import load_policy
from singular_engine.recipes.task_file import TASKS_FOLDER, task_id_of
from singular_engine.recipes.task_graph import DAG_PATH
from singular_engine.recipes.working_tree import WorkingTree
from singular_engine.versions.launcher import PIN_PATH
from singular_engine.versions.pin import load_pin, running_version, write_pin

_START = "run `singular resume`, then `singular auto`."


def setup(path: Path, source: str | None, as_json: bool) -> int:
    place = Place.find(path)
    assert place.repository
    files = WorkingTree(place.repository.root)
    pin = load_pin(files)
    if pin and pin.version != running_version():
        program = installing.obtain(place.settings.home, pin.version, source)
        return subprocess.call((program, "setup", "--repo", files.root, *(["--json"] if as_json else [])))

    found = []
    for check in _steps(place, files, pinned=pin is not None):
        checks.show(check, as_json)
        found.append(check)
    failures = [check.name for check in found if not check.ok]
    step = f"mend the `{failures[0]}` check as it says, then run `singular setup` again." if failures else _next(files)
    if as_json:
        terminal.say_json(checks.as_value(found) | {"next": step})
    else:
        terminal.say(f"\n{'' if failures else 'The repository is verified and stopped. '}Next: {step}", "bold")
    return 0 if not failures else 1 if failures == ["gate"] else 2


def _steps(place: Place, files: WorkingTree, pinned: bool) -> Iterator[Check]:
    """Nothing is written to a repository on a machine that cannot work on it."""
    needs = [*check_machine(place.settings), examining.check_repository(files.root)]
    yield from needs
    if not all(check.ok for check in needs):
        return
    stop_quietly(place)
    if not pinned:
        write_pin(files.root, running_version())
    yield checks.passed("version", f"Singular {running_version()}, {'as pinned' if pinned else f'now in {PIN_PATH}'}.")
    yield attempt("files", "They could not be written.", lambda: _scaffold(files.root))
    yield (configuration := examining.check_configuration(files))
    yield examining.check_tasks(files)
    if configuration.ok:
        yield examining.check_local_providers(load_policy(files, examining.KIND), place.settings, files.root)
        yield attempt("gate", "It could not be run.", lambda: _gate(place))


def _scaffold(root: Path) -> str:
    created = scaffold(root)
    return f"Wrote {' and '.join(created)}." if created else "All are there."


def _gate(place: Place) -> Check:
    return examining.gate_check(*gate_working_tree(place, examining.KIND, with_baseline=True))


def _next(files: WorkingTree) -> str:
    if any(map(task_id_of, files.names(TASKS_FOLDER))) or (files.root / DAG_PATH).exists():
        return _START
    return f"write a task from {TEMPLATE_PATH}, {_START}"
