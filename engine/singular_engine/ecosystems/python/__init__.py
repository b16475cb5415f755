"""Python, with uv, Poetry or pip."""

import configparser
import io
import json
import posixpath
import re
import sys
import tomllib
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from shlex import quote

from singular_engine.ecosystems.base import (
    AddedFile,
    Conventions,
    Ecosystem,
    IndexFile,
    InlineTests,
    LogPatterns,
    LogReader,
    Operator,
    PackageIndex,
    Reporter,
    ReportRequest,
    TaskRunner,
    Toolchain,
    by_pattern,
    read_texts,
    read_toml,
    text_at,
    text_of,
)
from singular_engine.ecosystems.python.commands import PYTEST_FILES, detect, install, install_builds
from singular_engine.ecosystems.python.doctests import copy_doctests
from singular_engine.ecosystems.python.fixers import FIXERS, LOCK_FIXERS
from singular_engine.ecosystems.python.grammar import GRAMMAR
from singular_engine.ecosystems.python.installs import fast_install, install_reads
from singular_engine.ecosystems.python.language import LANGUAGE, LINTERS
from singular_engine.ecosystems.restorers import toml_keys
from singular_engine.ecosystems.runner_logs import read_unittest
from singular_engine.errors import ConfigurationError
from singular_engine.model.files import Files
from singular_engine.model.gate import GateCommand

_RUNNER_MODULES = {"pytest", "_pytest", "pluggy", "py", "iniconfig", "unittest", "doctest", "coverage", "nose2", "tox"}
_INI_SECTIONS = re.compile(r"\[(?:tool:pytest|pytest|coverage:.*|tox(?::tox)?|testenv.*|nosetests)\]")
_INI_DEPENDENCIES = re.compile(r"^(?:deps|extras|dependency_groups) *=.*\n(?:[ \t]+.*\n)*", re.MULTILINE)
_PLUGINS = Path(__file__).parent / "plugins"
_WHEEL = "singular_report-1-py3-none-any.whl"
_METADATA = {
    "METADATA": "Metadata-Version: 2.1\nName: singular-report\nVersion: 1\nLicense: MIT\n",
    "entry_points.txt": "[pytest11]\nsingular_report = singular_report\n[tox]\nsingular_pass_env = singular_pass_env\n",
}
# Code with no real file name does not count in the project's coverage. An older Python gets an empty plugin.
_LOADER = "__import__('sys').version_info < (3, 6) or eval(compile({!a}, {!r}, 'exec'))\n"
# Python loads only the first sitecustomize on its path, so ours then loads the one that it hides. For Python 2 as well.
_SITECUSTOMIZE = """
def load():
    import os, sys
    try:
        import singular_unittest
    except Exception:
        pass
    wheel, path, ours = os.path.dirname(__file__), sys.path[:], sys.modules.pop("sitecustomize")
    sys.path[:] = [each for each in path if each != wheel]
    try:
        import sitecustomize
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)
        sys.path.insert(path.index(wheel) if wheel in path else 0, wheel)
load()
"""
_OPTION_FILES = ("pyproject.toml", "tox.ini", "setup.cfg", "Makefile", "tox.toml", "noxfile.py", "hatch.toml")
_OWN_JUNIT = re.compile(rb"--junit-?xml|no:junitxml")
_USER_PROGRAMS = ("{home}/.local/bin",)
_VERSION = r"""["']?((?:pypy-?)?3\.\d+(?:\.\d+)?t?)(?![\w.])"""
_UV_INSTALL = r"python (?:install|pin)(?: [a-z=-]{1,40}(?= )){0,6}"  # with its options
# For Python 2 as well. The second line is the interpreter that a virtualenv was made from.
_ASK_PYTHON = """
import os, sys
print("%d.%d.%d" % sys.version_info[:3] + " pypy" * hasattr(sys, "pypy_version_info")
      + " free-threaded" * ("t" in getattr(sys, "abiflags", "")))
base = os.path.join(getattr(sys, "base_prefix", sys.prefix), "bin", "python%d.%d" % sys.version_info[:2])
own = os.path.realpath(sys.executable)
copied = os.path.exists(os.path.join(os.path.dirname(own), "..", "pyvenv.cfg"))
print(os.path.realpath(base) if copied else own)
"""
_UV_WRAPPER = r"""
# With `managed`, uv still takes a Python that is provided before it downloads one.
set -- "${@/%only-managed/managed}"
set -- "${@/#--managed-python/--python-preference=managed}"
if [ "$1 $2" = "python install" ]; then
  lacking= asked=
  for word in "${@:3}"; do
    [[ $word = -* || $word != *[0-9]* ]] && continue
    asked=yes
    "$real" python find --system "$word" &> /dev/null || lacking=yes
  done
  [ -n "$asked" ] || "$real" python find --system &> /dev/null || lacking=yes
  [ -n "$lacking" ] || exit 0
fi
"""
_PIP = (
    *("index-url", "extra-index-url", "no-index", "find-links", "trusted-host", "cert", "constraint"),
    *("timeout", "default-timeout", "retries", "disable-pip-version-check"),
)
_UV = ("index", "index-url", "extra-index-url", "find-links", "index-strategy", "native-tls", "allow-insecure-host")


def _overrides_tests(file: AddedFile) -> bool:
    folder, name = posixpath.split(file.path)
    if file.in_tests and name.endswith(".py") and re.search(r"(?m)^pytest_plugins\b", text_of(file.after, file.path)):
        return True
    if not name.endswith((".py", ".pyc")):
        return False
    if file.in_tests and name == "__init__.py" and file.before.names(folder):
        return bool(re.sub(r'(?s)""".*?"""|#[^\n]*', "", text_of(file.after, file.path)).strip())
    module = name.partition(".")[0]
    if module in ("__init__", "__main__"):
        folder, module = posixpath.split(folder)
        if file.before.names(posixpath.join(folder, module)):
            return False
    if file.in_tests:
        products = {entry.removesuffix(".py") for top in ("", "src") for entry in file.before.names(top)}
        shadows = module in products or module in _RUNNER_MODULES or module in sys.stdlib_module_names
        return shadows and not file.named_as_test
    importable = folder in ("", "src") or folder in file.gate_folders
    return importable and (
        module in _RUNNER_MODULES or (module in file.gate_modules and module in sys.stdlib_module_names)
    )


def _restore_ini(old: str, new: str) -> str:
    def split(text: str) -> tuple[dict[str, str], str]:
        sections = re.split(r"(?m)^(?=\[)", text if text.endswith("\n") else f"{text}\n")
        tests = {found[0]: section for section in sections if (found := _INI_SECTIONS.match(section))}
        return tests, "".join(section for section in sections if not _INI_SECTIONS.match(section))

    def settings(sections: dict[str, str]) -> dict[str, list[str]]:
        return {name: _INI_DEPENDENCIES.sub("", section).split() for name, section in sections.items()}

    (before, _), (after, rest) = split(old), split(new)
    if settings(before) == settings(after):
        return new
    for name, section in before.items():
        needs = "".join(_INI_DEPENDENCIES.findall(after.get(name, section)))
        rest += _INI_DEPENDENCIES.sub("", section).rstrip() + f"\n{needs}\n"
    return rest


def _enable_reports(request: ReportRequest) -> dict[str, str]:
    (request.folder / _WHEEL).write_bytes(_wheel())
    variables = {"PYTHONPATH": str(request.folder / _WHEEL)}
    if not _has_own_junit(request.command, request.env, request.files):
        # For a command that sets PYTHONPATH itself. Where the plugin does load, it removes this option.
        variables["PYTEST_ADDOPTS"] = quote(f"--junitxml={request.folder / 'pytest.xml'}")
    return variables


def _forward_through_tox(request: ReportRequest, variables: Mapping[str, str], others: str) -> dict[str, str]:
    settings = {"joined": variables, "passed": others, "owner": "SINGULAR_GATE_REPORTING"}
    (request.folder / "pass-env.json").write_text(json.dumps(settings))
    overrides = _tox_overrides(request.command, request.files, (*variables, "SINGULAR_GATE_*"))
    return {"TOX_OVERRIDE": overrides} if overrides else {}


@cache
def _wheel() -> bytes:
    """The Python plugins, in a form that changes as little as it can of what a project sees.

    They are entry points, since a `-p` option would stop any pytest that could not import it. They are in a wheel,
    since pip and pkg_resources take a folder on PYTHONPATH for an installed package, and ignore a wheel.
    """
    with zipfile.ZipFile(content := io.BytesIO(), "w") as wheel:
        for name, text in _METADATA.items():
            wheel.writestr(f"singular_report-1.dist-info/{name}", text)
        wheel.writestr("sitecustomize.py", _SITECUSTOMIZE)
        for name in ("singular_report", "singular_pass_env", "singular_unittest"):
            wheel.writestr(f"{name}.py", _LOADER.format((_PLUGINS / f"{name}.py").read_text("utf-8"), f"<{name}>"))
    return content.getvalue()


def _tox_overrides(command: GateCommand, files: Files, names: Iterable[str]) -> str:
    """pipx hides PYTHONPATH from the programs that it installs, and so our plugin from tox."""
    script = "\n".join(step.run for step in command.job.all_steps) if command.job else command.run
    if not re.search(r"\bpipx\b.*\btox\b", script):
        return ""
    settings = (files.read(posixpath.join(command.cwd, "tox.ini")) or b"").decode(errors="replace")
    lists = re.findall(r"(?m)^\[(testenv(?::[\w.-]+)?)\](?:(?!\n\[)[\s\S])*?^(pass_?env)\b", settings)
    keys = dict.fromkeys(("testenv", "env_run_base", "tool.tox.env_run_base"), "pass_env") | dict(lists)
    return ";".join(f"{section}.{key}+={name}" for section, key in keys.items() for name in names)


def _has_own_junit(command: GateCommand, env: Mapping[str, str], files: Files) -> bool:
    """Our option would redirect a report that the project expects, or be refused where the plugin is turned off."""
    folders = {"", command.cwd, *re.findall(r"\bcd +([\w/-]+)", command.run)}
    paths = (posixpath.join(folder, name) for folder in folders for name in (*PYTEST_FILES, *_OPTION_FILES))
    texts = [files.read(posixpath.normpath(path)) for path in paths]
    texts += [command.run.encode(), env.get("PYTEST_ADDOPTS", "").encode()]
    return any(text and _OWN_JUNIT.search(text) for text in texts)


def _copy_script(interpreter: str) -> str:
    source = Path(__file__).with_name("prefix.py").read_text()
    return f'{interpreter} -B -E -s -c {quote(source)} {interpreter} "$own"'


def _tool(name: str, *more: str) -> Toolchain:
    called_as = "|".join((name, *more))
    return Toolchain(name, (name,), (name, *more), called_as, runs_on="python", path=_USER_PROGRAMS, registry="pip")


def _pyproject(text: str, name: str) -> str:
    paths = {
        "python": ("project.requires-python", "tool.poetry.dependencies.python"),
        "uv": ("tool.uv.required-version", "required-version"),
        "poetry": ("tool.poetry.requires-poetry",),
    }
    return text_at(tomllib.loads(text), *paths.get(name, ()))


def _setup_cfg(text: str, name: str) -> str:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    parser.read_string(text)
    return parser.get("options", "python_requires", fallback="")


_TOOLCHAINS = (
    Toolchain(
        "python",
        ("python",),
        ("python3", "python"),
        called_as=r"python3?|pip3?|pytest|py\.test|pre-commit|pipenv|coverage|mypy|flake8|pylint|ruff|black",
        is_runtime=True,
        project_files=("pyproject.toml", "setup.py"),
        images=("python",),
        downloads=(
            rf"\buvx? [^\n;&|]{{0,300}}?(?:{_UV_INSTALL}|--python|-p)[ =](?:python)?{_VERSION}",
            rf"\bUV_PYTHON=(?:python)?{_VERSION}",
        ),
        version_files=(".python-version",),
        version_manifests=("pyproject.toml", "setup.cfg", "setup.py", "Pipfile"),
        version_aliases={"": "3"},
        version_noise=r"^(?:cpython|python)[-@]?|(?<=\d)-v7[\d.x]*$",
        oldest_current="3.13",
        preferred="3.12 || 3.13",
        version_arguments=("-E", "-s", "-c", _ASK_PYTHON),
        has_variants=True,
        extras=("pip",),
        env={"PYTHONUSERBASE": "{home}/.local", "pythonLocation": "{own}"},
        path=_USER_PROGRAMS,
        copy_script=_copy_script,
    ),
    replace(_tool("uv", "uvx"), version_manifests=("uv.toml", "pyproject.toml"), wrapper_script=_UV_WRAPPER),
    replace(
        _tool("poetry"), version_manifests=("pyproject.toml",), env={"POETRY_VIRTUALENVS_PREFER_ACTIVE_PYTHON": "true"}
    ),
    _tool("pdm"),
    *(replace(_tool(name), prefers_registry=True) for name in ("tox", "nox")),
    *map(_tool, ("hatch", "pipx")),
)


def _pip_settings(operator: Operator) -> str:
    own = (operator.home / ".pip/pip.conf", operator.config / "pip/pip.conf", operator.environ.get("PIP_CONFIG_FILE"))
    parser = configparser.RawConfigParser(strict=False)
    for path, text in read_texts("/etc/xdg/pip/pip.conf", "/etc/pip.conf", *own):
        try:
            parser.read_string(text)
        except configparser.Error:
            raise ConfigurationError(f"{path} is not a valid pip configuration. Correct or remove it.") from None
    sections = (parser[name] for name in ("global", "install") if name in parser)
    settings = {key.replace("_", "-"): " ".join(value.split()) for each in sections for key, value in each.items()}
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items() if key in _PIP)
    return lines and f"[global]\n{lines}"


def _uv_settings(operator: Operator) -> str:
    return read_toml(_UV, "/etc/xdg/uv/uv.toml", "/etc/uv/uv.toml", operator.config / "uv/uv.toml")


ECOSYSTEM = Ecosystem(
    "Python",
    detect=detect,
    tests=Conventions(
        configuration=r"conftest\.py|\.?pytest\.(?:ini|toml)|(?:site|user)customize\.py|.+\.pth|noxfile\.py|tox\.toml"
        r"|\.coveragerc",
        autoloaded=r"(?:^|/)sitecustomize/|\.(?:dist|egg)-info/entry_points\.txt$",
        settings={
            "pyproject.toml": toml_keys(
                *("tool.pytest", "tool.coverage", "tool.tox", "tool.nox", "tool.pytest_env"),
                *("project.entry-points.pytest11", "tool.poetry.plugins.pytest11", "tool.poe.tasks.test"),
                *("tool.pdm.scripts.test", "tool.taskipy.tasks.test", "tool.hatch.envs.default.scripts"),
                *("tool.hatch.envs.test.scripts", "tool.hatch.envs.hatch-test.scripts"),
            ),
            "Pipfile": toml_keys("scripts.test"),
            **dict.fromkeys(("setup.cfg", "tox.ini"), _restore_ini),
        },
        commands=r"\b(?:pytest|unittest)\b",
        runners=("pytest", "tox"),
        inline=InlineTests((".py",), copy_doctests, enabled_by=("doctest", "xdoctest", "doctest_optionflags")),
        grammar=GRAMMAR,
        in_source=r"(?:(?!::).)*\.py(?=::|$)(?!.*::(?i:test)[^.]*(?:\[|$))",  # no part of its name is a test function
        overrides_tests=_overrides_tests,
    ),
    reporter=Reporter(
        _enable_reports,
        LogReader(("\nRan ",), read_unittest, unless=("pytest", "extra-unittest")),
        joins={"PYTHONPATH": "{ours}:{own}", "PYTEST_ADDOPTS": "{own} {ours}", "TOX_OVERRIDE": "{own};{ours}"},
        forward=_forward_through_tox,
    ),
    logs=LogPatterns(
        failed_test=r"(?:FAILED|ERROR) (\S+\.py(?:::\S+)?)|(?:FAIL|ERROR): (\w+) \(",
        other_failure=r"(?:FAIL|ERROR:) (?:Required test coverage|Coverage failure)|Coverage failure: "
        r"|INTERNALERROR> \w+Error|Fatal Python error|\S+\.pyi?:\d+(?::\d+)?: (?:error: |[A-Z]+\d+ )"
        r"|[Ww]ould reformat| +--> \S+\.py:\d+",
        stopped_early=r"!+ (?:stopping after|Interrupted:) ",
        no_network="Tunnel connection failed",
        no_program=r"^\S*python[\d.]*: (?:No module named|can't open file) |^error: Failed to spawn: "
        r"|^Command not found: ",
        no_module=r"No module named '?([\w@][\w@./-]*)|Error importing plugin \"([\w.]+)",
    ),
    language=LANGUAGE,
    silencing=LINTERS,
    linters="ruff|flake8|pylint|pyflakes|pycodestyle|pydocstyle|black|isort|yapf|autopep8|mypy|(?:based)?pyright|pyre"
    "|pytype|pyrefly|ty|bandit|vulture|codespell|lint-imports|pre-commit",
    fixers=FIXERS,
    lock_fixers=LOCK_FIXERS,
    task_runners=(
        *(TaskRunner(name, skip_lint=True) for name in ("tox", "nox")),
        *(TaskRunner("invoke", ("tasks.py",)), TaskRunner("inv"), TaskRunner("poe")),
    ),
    other_checks={".pre-commit-config.yaml": "pre-commit", "tox.ini": "tox", "tox.toml": "tox", "noxfile.py": "nox"},
    build_output=(
        *("__pycache__/", "*.pyc", "*.egg-info/", ".venv/", ".tox/", ".nox/", ".hypothesis/"),
        *(".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".coverage", "coverage.xml", "/htmlcov/"),
    ),
    install=install,
    manifests=r"pyproject\.toml|setup\.(?:py|cfg)|Pipfile|(?:uv|pixi|poetry|pylock[^/]*)\.toml|environment\.ya?ml"
    r"|[^/]*(?:requirements|constraints)[^/]*\.(?:txt|in)|requirements/[^/]+\.(?:txt|in)|\.python-version",
    program_folders=(".venv/bin",),
    install_builds=install_builds,
    install_reads=install_reads,
    bound_to_folder=r"pipenv|hatch|(?i:virtualenvs[._]in.project\W+false)",  # they name an environment after its path
    fast_install=fast_install,
    cache_folders={"PIP_CACHE_DIR": "pip", "UV_CACHE_DIR": "uv", "POETRY_CACHE_DIR": "poetry"},
    cache_settings={"UV_LINK_MODE": "copy", "POETRY_VIRTUALENVS_IN_PROJECT": "true"},
    index=PackageIndex(
        variables=(
            *(f"PIP_{key.upper().replace('-', '_')}" for key in _PIP),
            *(f"UV_{key.upper().replace('-', '_')}" for key in (*_UV, "default-index")),
        ),
        certificate_variables=("REQUESTS_CA_BUNDLE", "PIP_CERT"),
        files=(
            IndexFile("pip/pip.conf", _pip_settings, {"PIP_CONFIG_FILE": "{folder}/pip/pip.conf"}),
            IndexFile("uv/uv.toml", _uv_settings, {"XDG_CONFIG_DIRS": "{folder}"}),
        ),
        forwarded=r"(?:PIP|UV)_\w*(?:INDEX|LINKS|HOST|TLS|CERTS|CONFIG_FILE|TIMEOUT)\w*|XDG_CONFIG_DIRS",
    ),
    toolchains=_TOOLCHAINS,
    version_readers={
        "*.toml": _pyproject,
        "setup.cfg": _setup_cfg,
        "setup.py": by_pattern(r"""python_requires\s*=\s*['"]([^'"\n]*)"""),
        "Pipfile": by_pattern(r"""^python_(?:full_)?version\s*=\s*['"]([^'"\n]*)"""),
    },
    host_variables=("PYENV_VERSION",),
    version_managers={"pyenv": "PYENV_ROOT"},
)
