"""A pytest plugin that writes one JUnit file for each run of pytest, beside the wheel that it is put in.

It runs in the project's own Python, which may be as old as 3.6, and never imports Singular.
"""

import contextlib
import json
import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pytest

FOLDER = Path(__file__).parent.parent
OWNER = "SINGULAR_GATE_REPORTING"  # set while a runner reports, so that runners which its tests start do not
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\ud800-\udfff\ufffe\uffff]|\x1b(?:\\[[0-9;]*m)?")
NO_TESTS = 5  # an exit status
active = []  # type: list[Any]


def clean(text: object) -> str:
    return NOT_XML.sub("", str(text))


def how_the_worker_ended(report: Any) -> str:
    """xdist says only that its worker crashed. That may be a fault in the code, or a kill for lack of memory."""
    with contextlib.suppress(Exception):
        if report.when == "???":
            return f"The worker process ended: signal={signal.Signals(-report.node.gateway._io.popen.wait(5)).name}"
    return ""


class Recorder:
    def __init__(self, config: Any) -> None:
        self.config = config
        self.root = Path(str(getattr(config, "rootpath", None) or config.rootdir))
        self.path = FOLDER / f"pytest-{int(time.time() * 1e6)}-{os.getpid()}.xml"
        self.suite = ElementTree.Element("testsuite", name="pytest")
        self.began = time.monotonic()

    def case(self, nodeid: str) -> Any:
        file, _, name = clean(nodeid).partition("::")
        if file in ("", ".") and not name:
            return ElementTree.SubElement(self.suite, "testcase", name="pytest stopped early", title="pytest")
        place = {"file": str(self.root / file)} if file else {}
        return ElementTree.SubElement(self.suite, "testcase", place, name=name, title=clean(nodeid))

    def record(self, report: Any) -> None:
        case = self.case(report.nodeid)
        line = (getattr(report, "location", None) or (None, None))[1]
        if isinstance(line, int):
            case.set("line", str(line + 1))
        if report.skipped:
            ElementTree.SubElement(case, "skipped")
        elif report.failed:
            lines = clean(report.longrepr).splitlines()
            raised = "\n".join(line[1:].strip() for line in lines if line.startswith("E  "))
            raised = raised or how_the_worker_ended(report)
            crash = getattr(report.longrepr, "reprcrash", None)
            failure = ElementTree.SubElement(case, "failure", message=clean(crash.message if crash else raised))
            failure.text = "\n".join(lines if len(lines) < 400 else lines[:200] + lines[-200:])

    def stopped(self, why: object) -> None:
        ElementTree.SubElement(self.case(""), "error", message=clean(why))

    def pytest_collection(self) -> None:
        """The file stays empty if the process dies, which shows that the tests did not all run."""
        with contextlib.suppress(OSError):
            self.path.touch()

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self.record(report)

    def pytest_runtest_logreport(self, report: Any) -> None:
        subtest = hasattr(report, "context")
        if report.failed or (not subtest and (report.skipped or (report.passed and report.when == "call"))):
            self.record(report)

    def pytest_internalerror(self, excrepr: object) -> None:
        self.stopped(excrepr)

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        # pytest interrupts itself after errors in collection and at --maxfail; those failures are already recorded.
        if excinfo.typename != "Interrupted" and getattr(excinfo.value, "returncode", None) != 0:
            self.stopped(excinfo.exconly())

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        with contextlib.suppress(OSError):
            ElementTree.ElementTree(self.suite).write(str(self.path), encoding="utf-8")
            self.path.with_suffix(".selectable").write_text(str(time.monotonic() - self.began))

    def write_coverage(self) -> None:
        controller = getattr(self.config.pluginmanager.getplugin("_cov"), "cov_controller", None)
        measured = controller.cov if controller else sys.modules["coverage"].Coverage.current()
        lines = []
        for file in measured.get_data().measured_files():
            with contextlib.suppress(Exception):  # a template, or a file that a test has since removed
                name, statements, _, missing, _ = measured.analysis2(file)
                missed = set(missing)
                lines += [f"SF:{name}", *(f"DA:{line},{int(line not in missed)}" for line in statements)]
        self.path.with_suffix(".lcov").write_text("\n".join(lines), encoding="utf-8")


class Selector:
    """Leaves out every test that the host did not ask for."""

    def __init__(self, tests: Any) -> None:
        self.names = {}  # type: dict[str, list[str]]
        for file, name in tests:
            self.names.setdefault(os.path.realpath(file), []).append(name)

    def wants(self, item: Any) -> bool:
        own = clean(item.nodeid).partition("::")[2]
        names = self.names.get(os.path.realpath(str(getattr(item, "path", None) or item.fspath)), ())
        # The host writes an ellipsis for a part of a name that varies or is too long.
        return any(
            name in ("", own) or ("\u2026" in name and own.startswith(name.split("\u2026")[0])) for name in names
        )

    def ignores(self, path: Any) -> Any:
        other = str(path).endswith(".py") and os.path.realpath(str(path)) not in self.names
        return True if other and Path(str(path)).name != "__init__.py" else None

    if int(pytest.__version__.split(".")[0]) >= 7:

        def pytest_ignore_collect(self, collection_path: Any) -> Any:
            return self.ignores(collection_path)

    def pytest_collection_modifyitems(self, config: Any, items: Any) -> None:
        config.hook.pytest_deselected(items=[item for item in items if not self.wants(item)])
        items[:] = filter(self.wants, items)

    def pytest_sessionfinish(self, session: Any) -> None:
        if session.exitstatus == NO_TESTS:  # they may belong to the next command
            session.exitstatus = 0


def is_nested() -> bool:
    return bool(active) or os.environ.get(OWNER) == str(FOLDER)


def start_coverage(options: Any) -> None:
    """Turns pytest-cov on where the project has not, with no threshold, so that the outcome stays the same."""
    if options.cov_source or options.no_cov or sys.modules["coverage"].Coverage.current():
        return
    configured = sys.modules["coverage"].Coverage(config_file=options.cov_config).config
    folders = [str(Path(name).resolve()) for name in (".", "src") if Path(name).is_dir()]
    options.cov_source = [True] if configured.source or configured.source_pkgs else folders
    options.cov_fail_under = 0


@pytest.hookimpl(hookwrapper=True)
def pytest_load_initial_conftests(early_config: Any) -> Any:
    if os.environ.get("SINGULAR_GATE_NO_THRESHOLD") and not is_nested():
        early_config.known_args_namespace.cov_fail_under = 0
    if os.environ.get("SINGULAR_GATE_COVERAGE") and not is_nested():
        with contextlib.suppress(Exception):  # pytest-cov is absent, or not one that we know
            if early_config.pluginmanager.hasplugin("pytest_cov"):
                __import__("coverage")
                start_coverage(early_config.known_args_namespace)
    yield


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: Any) -> None:
    if getattr(config.option, "xmlpath", None) == str(FOLDER / "pytest.xml"):
        config.option.xmlpath = None
    if (FOLDER / "only.json").exists() and (hasattr(config, "workerinput") or not is_nested()):
        config.pluginmanager.register(Selector(json.loads((FOLDER / "only.json").read_text("utf-8"))))
    if is_nested() or hasattr(config, "workerinput"):
        return
    active.append(Recorder(config))
    config.pluginmanager.register(active[0])
    os.environ[OWNER] = str(FOLDER)


def pytest_unconfigure(config: Any) -> None:
    if active and active[0].config is config:
        recorder = active.pop()
        os.environ.pop(OWNER, None)
        with contextlib.suppress(Exception):  # nothing measured coverage
            recorder.write_coverage()
