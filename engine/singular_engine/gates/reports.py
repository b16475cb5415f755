"""Asks test runners for reports through their environment, with no change to the repository or its commands."""

import json
import os
import posixpath
import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from singular_engine.model.files import Files
from singular_engine.model.gate import GateCommand

OBSERVATION = "observation.json"

_REPORTERS = Path(__file__).parent / "reporters"
_PYTEST_SETTINGS = (
    "pytest.ini",
    ".pytest.ini",
    "pytest.toml",
    ".pytest.toml",
    "pyproject.toml",
    "tox.ini",
    "setup.cfg",
)
_OWN_JUNIT = re.compile(rb"--junit-?xml|no:junitxml")


def report_env(
    folder: Path, command: GateCommand, env: Mapping[str, str], files: Files, *, coverage: bool
) -> dict[str, str]:
    """Variables to lay over `env`, so that the command writes its reports into `folder`."""
    env = {**env, **command.env}
    reporters = folder / "reporters"
    _install(reporters)
    preload = json.dumps(str(reporters / "singular_report.cjs"), ensure_ascii=False)
    added = {
        "SINGULAR_GATE_REPORT_FILE": str(folder / OBSERVATION),
        "SINGULAR_GATE_COVERAGE": "1" if coverage else "",
        "PYTHONPATH": os.pathsep.join(filter(None, (str(reporters), env.get("PYTHONPATH")))),
        # Every Node allows --require here, whereas --test-reporter stops older ones and clashes with a project's own.
        "NODE_OPTIONS": f"{env.get('NODE_OPTIONS', '')} --require {preload}".lstrip(),
    }
    if not _has_own_junit(command, env, files):
        # For a command that sets PYTHONPATH itself. Where the plugin does load, it takes this option back.
        option = shlex.quote(f"--junitxml={folder / 'pytest.xml'}")
        added["PYTEST_ADDOPTS"] = f"{env.get('PYTEST_ADDOPTS', '')} {option}".lstrip()
    return added


def _install(reporters: Path) -> None:
    """The plugin is an entry point and not a `-p` option, which would stop any pytest that could not import it."""
    metadata = reporters / "singular_report-1.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: singular-report\nVersion: 1\nLicense: MIT\n")
    (metadata / "entry_points.txt").write_text("[pytest11]\nsingular_report = singular_report\n")
    for name in ("singular_report.py", "singular_report.cjs"):
        shutil.copyfile(_REPORTERS / name, reporters / name)


def _has_own_junit(command: GateCommand, env: Mapping[str, str], files: Files) -> bool:
    """Our option would redirect a report that the project expects, or be refused where the plugin is turned off."""
    folders = {"", command.cwd, *re.findall(r"\bcd +([\w/-]+)", command.run)}
    names = (*_PYTEST_SETTINGS, "Makefile")
    texts = [files.read(posixpath.normpath(posixpath.join(folder, name))) for folder in folders for name in names]
    texts += [command.run.encode(), env.get("PYTEST_ADDOPTS", "").encode()]
    return any(text and _OWN_JUNIT.search(text) for text in texts)
