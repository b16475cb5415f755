"""Which toolchains a script needs, and which versions a project's own files ask for. Nothing here runs anything.

A version is returned as it was written, and is untrusted. `ranges` turns it into numbers.
"""

import configparser
import json
import posixpath
import re
import tomllib
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from typing import Any

from singular_engine.model.files import Files
from singular_engine.model.job import Tool

MAX_FILE_BYTES = 1024 * 1024
MAX_VERSION_LENGTH = 200

RUNTIMES = ("python", "node", "go", "rust", "java", "ruby", "php", "dotnet")
# The programs by which a script shows that it needs each tool.
_PROGRAMS = {
    "python": r"python3?|pip3?|pytest|py\.test|pre-commit|pipenv|coverage|mypy|flake8|pylint|ruff|black",
    "node": "node|npm|npx|corepack",
    "go": "go|gofmt",
    "rust": "cargo|rustc|rustup|rustfmt|rustdoc",
    "java": "java|javac|mvnw|gradlew",
    "ruby": "ruby|gem|bundle|bundler|rake|rspec|rubocop",
    "php": "php|composer|phpunit",
    "dotnet": "dotnet",
    "uv": "uv|uvx",
    "pnpm": "pnpm|pnpx",
    "maven": "mvn",
    "cmake": "cmake|ctest",
    "bun": "bun|bunx",
    **{name: name for name in ("poetry", "pdm", "tox", "nox", "hatch", "pipx", "yarn", "gradle", "deno")},
    "golangci-lint": "golangci-lint",
    "postgresql": "psql|createdb|createuser|pg_isready",
}
_RUNS_ON = {
    **dict.fromkeys(("uv", "poetry", "pdm", "tox", "nox", "hatch", "pipx"), "python"),
    **dict.fromkeys(("pnpm", "yarn"), "node"),
    **dict.fromkeys(("maven", "gradle"), "java"),
    "golangci-lint": "go",
}
TOOLS = frozenset((*_PROGRAMS, "postgis", "pgvector", "mysql", "redis"))

# A task runner's commands are in a file of its own, so the project's manifests say what they are likely to need.
_TASK_RUNNERS = r"make|just|task|[\w.-]+\.sh"
_MANIFESTS = {
    "python": ("pyproject.toml", "setup.py"),
    "node": ("package.json",),
    "go": ("go.mod",),
    "rust": ("Cargo.toml",),
    "ruby": ("Gemfile",),
    "php": ("composer.json",),
}

_SEPARATOR = re.compile(r"[\n;&|(){}`]")
_BEFORE_PROGRAM = re.compile(
    r"\w+=.*|-.*|\d+[smh]?|!|if|then|elif|else|do|while|until|time|sudo|env|exec|xargs|timeout"
)
_WRAPPERS = ("xvfb-run", "nice", "command", "retry")
_INSTALLS = re.compile(r"\b(?:pip[3x]?|uv tool|npm|gem|go)\s+(?:-\S+\s+){0,5}(?:install|i)\s([^\n;&|]*)")


def project_tool(files: Files, name: str, folder: str = "") -> Tool:
    """The version that the files in `folder`, or else in the nearest folder above it, ask for."""
    for parent in _upwards(folder):
        for file in (*_VERSION_FILES.get(name, ()), *_SHARED_FILES, *_MANIFEST_FILES.get(name, ())):
            if (tool := tool_in_file(files, name, posixpath.join(parent, file))).version:
                return tool
    return Tool(name=name)


def tool_in_file(files: Files, name: str, path: str) -> Tool:
    """A file that is missing, damaged or silent about `name` asks for no version."""
    path = _inside(path)
    content = files.read(path) if path else None
    if not content or len(content) > MAX_FILE_BYTES:
        return Tool(name=name)
    text = "\n".join(content.decode("utf-8-sig", "replace").splitlines())
    reader = next(reader for pattern, reader in _READERS.items() if fnmatch(posixpath.basename(path), pattern))
    try:
        version = reader(text, name).strip()[: MAX_VERSION_LENGTH + 1]
    except (ValueError, RecursionError, configparser.Error):
        version = ""
    return Tool(name=name, version=version, origin=path if version else "")


def tools_for(files: Files, script: str, folder: str = "") -> tuple[Tool, ...]:
    """What a shell script calls or implies, runtimes first. A tool that it installs for itself is left out."""
    programs = set(_programs(script))
    names = {name for name, pattern in _PROGRAMS.items() if any(re.fullmatch(pattern, each) for each in programs)}
    if any(re.fullmatch(_TASK_RUNNERS, each) for each in programs):
        present = set(files.names(_inside(folder)))
        names |= {name for name, manifests in _MANIFESTS.items() if present.intersection(manifests)}
    names |= {_RUNS_ON[name] for name in names if name in _RUNS_ON}
    names -= installed_by(script)
    return tuple(project_tool(files, name, folder) for name in _PROGRAMS if name in names)


def installed_by(script: str) -> set[str]:
    """The tools that a script installs with a package manager, as `pip install tox` does."""
    arguments = (word for line in _INSTALLS.findall(script.replace("\\\n", " ")) for word in line.split())
    packages = {re.split(r"[=<>~@\[!]", word.strip("'\""))[0].rpartition("/")[2].lower() for word in arguments}
    plugins = {package.partition("-")[0] for package in packages} & {"tox", "nox"}  # these depend on their tool
    return (packages | plugins) & TOOLS - set(RUNTIMES)


def _programs(script: str) -> Iterator[str]:
    script = re.sub(r"(?m)(?:^|[ \t])#.*|\\\r?\n", " ", script)
    for command in _SEPARATOR.split(script):
        words = (word.strip("'\"") for word in command.split())
        if program := next(
            (word for word in words if word not in _WRAPPERS and not _BEFORE_PROGRAM.fullmatch(word)), ""
        ):
            yield posixpath.basename(program)


def _inside(path: str) -> str:
    return posixpath.normpath(f"/{path}").lstrip("/")


def _upwards(folder: str) -> Iterator[str]:
    parts = [part for part in _inside(folder).split("/") if part]
    return ("/".join(parts[:depth]) for depth in range(len(parts), -1, -1))


def _at(data: Any, *paths: str) -> str:
    """The first text at one of these dotted paths."""
    for path in paths:
        value = data
        for key in path.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, str) and value.strip():
            return value
    return ""


def _found(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""


def _spellings(name: str) -> tuple[str, ...]:
    """What version managers call a tool."""
    return (name, *{"node": ("nodejs",), "go": ("golang",), "dotnet": ("dotnet-core",)}.get(name, ()))


def _plain(text: str, name: str) -> str:
    version = _found(r"^[ \t]*([^#\s][^#\n]*)", text).strip()
    return "" if version == "system" else version


def _tool_versions(text: str, name: str) -> str:
    return _plain(_found(rf"^[ \t]*(?:{'|'.join(map(re.escape, _spellings(name)))})[ \t]+([^#\s]+)", text), name)


def _mise(text: str, name: str) -> str:
    return _at(tomllib.loads(text), *(f"tools.{each}{key}" for each in _spellings(name) for key in ("", ".version")))


def _pyproject(text: str, name: str) -> str:
    paths = {
        "python": ("project.requires-python", "tool.poetry.dependencies.python"),
        "uv": ("tool.uv.required-version", "required-version"),
        "poetry": ("tool.poetry.requires-poetry",),
    }
    return _at(tomllib.loads(text), *paths.get(name, ()))


def _setup_cfg(text: str, name: str) -> str:
    parser = configparser.RawConfigParser(strict=False, inline_comment_prefixes=("#",))
    parser.read_string(text)
    return parser.get("options", "python_requires", fallback="")


def _package_json(text: str, name: str) -> str:
    package = json.loads(text)
    manager, _, pinned = _at(package, "packageManager").lstrip("^").partition("@")
    if manager == name and pinned:
        return pinned.partition("+")[0]
    kinds = (kind for kind in ("runtime", "packageManager") if _at(package, f"devEngines.{kind}.name") == name)
    return _at(package, f"volta.{name}", *(f"devEngines.{kind}.version" for kind in kinds), f"engines.{name}")


def _pnpm_lock(text: str, name: str) -> str:
    """A pnpm refuses, or rewrites, a lock file in another release's format."""
    return {"5": "7", "6": "8", "9": "9 || 10"}.get(_found(r"^lockfileVersion: *['\"]?(\d+)", text), "")


def _go_mod(text: str, name: str) -> str:
    least = _found(r"^[ \t]*toolchain[ \t]+go(\d[\d.]*)", text) or _found(r"^[ \t]*go[ \t]+(\d[\d.]*)", text)
    return least and f">={least}"


def _rust_toolchain(text: str, name: str) -> str:
    return _at(tomllib.loads(text), "toolchain.channel") if "=" in text else _plain(text, name)


def _cargo(text: str, name: str) -> str:
    least = _at(tomllib.loads(text), "package.rust-version", "workspace.package.rust-version")
    return least and f">={least}"


def _global_json(text: str, name: str) -> str:
    """It may hold comments, so it is not read as JSON."""
    version = _found(r'"version"\s*:\s*"([^"]*)"', _found(r'"sdk"\s*:\s*\{([^{}]*)', text))
    policy = _found(r'"rollForward"\s*:\s*"(\w*)"', text).lower().removeprefix("latest")
    return version and {"major": ">=", "minor": "^", "feature": "~"}.get(policy, "") + version


def _pom(text: str, name: str) -> str:
    least = _found(r"<(?:maven\.compiler\.(?:release|source|target)|java\.version|release)>(\d[\d.]*)<", text)
    return least and f">={least}"


def _pattern(pattern: str) -> Callable[[str, str], str]:
    return lambda text, _: _found(pattern, text)


_READERS: dict[str, Callable[[str, str], str]] = {
    "*.tool-versions": _tool_versions,
    "*mise.toml": _mise,
    "rust-toolchain*": _rust_toolchain,
    "Cargo.toml": _cargo,
    "*.toml": _pyproject,
    "setup.cfg": _setup_cfg,
    "setup.py": _pattern(r"""python_requires\s*=\s*['"]([^'"\n]*)"""),
    "Pipfile": _pattern(r"""^python_(?:full_)?version\s*=\s*['"]([^'"\n]*)"""),
    "composer.json": lambda text, _: _at(json.loads(text), "require.php"),
    "global.json": _global_json,
    "*.json": _package_json,
    "pnpm-lock.yaml": _pnpm_lock,
    "go.mod": _go_mod,
    "go.work": _go_mod,
    "Gemfile": _pattern(r"""^ruby[ (]+['"]([^'"\n]*)"""),
    "pom.xml": _pom,
    ".sdkmanrc": _pattern(r"^java=(\S+)"),
    "gradle-wrapper.properties": _pattern(r"^distributionUrl=.*/gradle-(\d[\d.]*)-"),
    "*": _plain,
}
# Within a folder, a file that names one version comes before a manifest, which usually gives a range.
_VERSION_FILES = {
    "python": (".python-version",),
    "node": (".nvmrc", ".node-version"),
    "go": (".go-version",),
    "rust": ("rust-toolchain", "rust-toolchain.toml"),
    "java": (".java-version", ".sdkmanrc"),
    "ruby": (".ruby-version",),
    "php": (".php-version",),
    "dotnet": ("global.json",),
    "bun": (".bun-version",),
    "deno": (".dvmrc",),
    "golangci-lint": (".golangci-lint-version",),
}
_SHARED_FILES = (".tool-versions", "mise.toml", ".mise.toml")
_MANIFEST_FILES = {
    "python": ("pyproject.toml", "setup.cfg", "setup.py", "Pipfile"),
    "uv": ("uv.toml", "pyproject.toml"),
    "poetry": ("pyproject.toml",),
    **dict.fromkeys(("node", "yarn", "bun"), ("package.json",)),
    "pnpm": ("package.json", "pnpm-lock.yaml"),
    "go": ("go.work", "go.mod"),
    "rust": ("Cargo.toml",),
    "java": ("pom.xml",),
    "gradle": ("gradle/wrapper/gradle-wrapper.properties",),
    "ruby": ("Gemfile",),
    "php": ("composer.json",),
}
