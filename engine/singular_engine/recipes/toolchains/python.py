"""Python projects, under uv, Poetry or pip. Each is installed, editable, into the checkout's `.venv`."""

import re
import shlex
from collections.abc import Iterable

from singular_engine.model.gate import GateCommand
from singular_engine.recipes.listing import Listing
from singular_engine.recipes.toolchains import Detection, calls
from singular_engine.recipes.toolchains.python_project import PythonProject

MAX_TEST_FILES = 20  # read to tell unittest from pytest

_PYTEST = "python3 -m pytest"
_PROGRAMS = r"python[0-9.]*|pytest|coverage|ruff|mypy|flake8|pylint|black|isort|pyright|tox|nox|uv|poetry"
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "tox.ini")
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.py|tests?\.py")
_PYTEST_STYLE = re.compile(r"\bpytest\b|^(async )?def test|^class Test\w*(\(\))?:", re.MULTILINE)


def detect(listing: Listing) -> Detection | None:
    project = PythonProject(listing)
    tests = _tests(project)
    if tests is None:
        return None
    run, reason = tests
    installer = {"uv": " with uv", "poetry": " with Poetry", "pip": ""}[project.installer]
    return Detection(tuple(GateCommand(run=run) for run in (*_lint(project), run)), f"Python{installer}: {reason}")


def _tests(project: PythonProject) -> tuple[str, str] | None:
    listing = project.listing
    if sign := _pytest_sign(project):
        return _PYTEST, f"pytest, from {sign}"
    if listing.has("manage.py") and "django" in listing.text("manage.py"):
        return "python3 manage.py test", "Django's tests, from manage.py"
    found = {
        folder: paths
        for folder in ("tests", "test", "")
        if (paths := [f"{folder}/{name}".lstrip("/") for name in listing.names(folder) if _TEST_FILE.fullmatch(name)])
    }
    for folder, paths in found.items():
        if len(found) == 1 and _plain_unittest(listing, folder, paths):
            return _unittest(listing, folder), f"unittest, from {paths[0]}"
        if any(not path.endswith(("/test.py", "/tests.py")) and path not in ("test.py", "tests.py") for path in paths):
            return _PYTEST, f"pytest, from {paths[0]}"
    if any(map(listing.has, _MANIFESTS)):
        for folder in (f"{top}/{name}" for top in ("tests", "test") for name in _subfolders(listing, top)[:5]):
            if any(map(_TEST_FILE.fullmatch, listing.names(folder))):
                return _PYTEST, f"pytest, from {folder}/"
    return None


def _pytest_sign(project: PythonProject) -> str | None:
    listing = project.listing
    for path in ("pytest.ini", "pytest.toml", "conftest.py", "tests/conftest.py", "test/conftest.py"):
        if listing.has(path):
            return path
    if "pytest" in project.table("tool"):
        return "pyproject.toml"
    if project.installs(r"pytest[\w-]*"):
        return "the project's dependencies"
    return next((path for path in ("setup.cfg", "tox.ini", "setup.py") if "pytest" in listing.text(path)), None)


def _subfolders(listing: Listing, folder: str) -> list[str]:
    return [name for name in listing.names(folder) if "." not in name and name != "__pycache__"]


def _plain_unittest(listing: Listing, folder: str, paths: list[str]) -> bool:
    """unittest silently passes over tests that it does not recognise, so it is chosen only when it would find all."""
    if len(paths) > MAX_TEST_FILES or not all(path.rpartition("/")[2].startswith("test") for path in paths):
        return False
    for subfolder in _subfolders(listing, folder) if folder else ():
        if any(name.endswith(".py") for name in listing.names(f"{folder}/{subfolder}")):
            return False
    texts = [listing.text(path) for path in paths]
    return any("TestCase" in text for text in texts) and not any(map(_PYTEST_STYLE.search, texts))


def _unittest(listing: Listing, folder: str) -> str:
    top = " -t ." if listing.has(f"{folder}/__init__.py") else ""
    return f"python3 -m unittest discover -v -s {folder}{top}" if folder else "python3 -m unittest discover -v"


def _lint(project: PythonProject) -> list[str]:
    """Only tools that the project both configures and installs: another version would have other opinions."""
    listing, commands = project.listing, []
    if project.installs("ruff") and (
        project.table("tool", "ruff") or any(map(listing.has, ("ruff.toml", ".ruff.toml")))
    ):
        commands.append("ruff check --no-fix .")
    # Which files mypy should check cannot be guessed.
    if project.installs("mypy") and (
        project.table("tool", "mypy").keys() & {"files", "packages", "modules"}
        or re.search(r"(?m)^(files|packages|modules)\s*=", listing.text("mypy.ini"))
    ):
        commands.append("mypy")
    return commands


def install(listing: Listing, script: str) -> str | None:
    if not calls(script, _PROGRAMS):
        return None
    project = PythonProject(listing)
    pytest = ["pytest"] if calls(script, "pytest") and not project.installs("pytest") else []
    if project.installer == "uv":
        # An interpreter that uv downloads must stay in the checkout, or .venv would point at nothing.
        sync = 'UV_PYTHON_INSTALL_DIR="$PWD/.uv-python" uv sync --locked'
        sync += _options("--extra", project.extras) + _options("--group", project.groups)
        return sync + (" && uv pip install pytest" if pytest else "")
    if project.installer == "poetry":
        sync = "POETRY_VIRTUALENVS_IN_PROJECT=true poetry install --no-interaction"
        sync += _options("--extras", project.extras) + _options("--with", project.groups)
        return sync + (" && .venv/bin/python -m pip install pytest" if pytest else "")
    return None if calls(script, "uv") else _pip(project, script, pytest)


def _pip(project: PythonProject, script: str, pytest: list[str]) -> str | None:
    if project.is_package:
        wanted = ["-e", f".[{','.join(project.extras)}]" if project.extras else "."]
    else:
        wanted = project.dependencies
    wanted += [word for path in project.requirements_files for word in ("-r", path)]
    wanted += [word for group in project.groups for word in ("--group", group)]
    pip = ".venv/bin/python -m pip install --disable-pip-version-check"
    if wanted:
        steps = ["rm -rf .venv", "python3 -m venv .venv"]  # afresh, so that a dependency that was dropped is gone
        steps += [f"{pip} 'pip>=25.1'"] if project.groups else []
        return " && ".join([*steps, f"{pip} {shlex.join(wanted + pytest)}"])
    if not pytest:
        return None
    # With nothing else to install, the host's pytest will do, and then no network is needed.
    module = re.search(r"\b(python[0-9.]*) +-m +pytest\b", script)
    if re.search(r"/(python[0-9.]* +-m +pytest)\b", script.replace(".venv/bin/python", "")) and ".venv/" not in script:
        return None
    probe = ".venv/bin/pytest" if ".venv/" in script else f"{module[1]} -m pytest" if module else "pytest"
    return f"({probe} --version 2>/dev/null || (python3 -m venv .venv && {pip} pytest))"


def _options(option: str, values: Iterable[str]) -> str:
    return "".join(f" {option} {shlex.quote(value)}" for value in values)
