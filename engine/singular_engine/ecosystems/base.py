"""`Ecosystem`, the description of one language and its tools, the types of its parts, and helpers that read files.

Every field but the name has a default, so an ecosystem sets only what applies to it. A "pattern" is a regular
expression, which `registry` joins with those of the other ecosystems.
"""

import re
import tomllib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from singular_engine.ecosystems.fixers import Fixer, LockFixer
from singular_engine.ecosystems.grammar import Grammar
from singular_engine.ecosystems.language import Language, Linter
from singular_engine.ecosystems.restorers import Restorer, value_at
from singular_engine.ecosystems.shell import Call
from singular_engine.errors import ConfigurationError
from singular_engine.model.files import Files, Listing
from singular_engine.model.gate import CaseStatus, GateCommand

_SAFE_KEYS = (
    *("index", "index-url", "extra-index-url", "find-links", "index-strategy", "native-tls", "allow-insecure-host"),
    *("name", "url", "default", "explicit", "registry", "replace-with", "cainfo"),
)
# The name of a test file without its suffix, in languages that name a file after its class.
TEST_CLASS = r"(?:.*[a-z0-9](?:Tests?|Spec|IT|TestCase)|Test[A-Z]\w*)"
VersionReader = Callable[[str, str], str]
"""Takes a file's text and a toolchain's name. Returns the version as it is written, or ""."""


@dataclass(frozen=True)
class Operator:
    """The environment of the user who runs Singular."""

    environ: Mapping[str, str]
    home: Path
    config: Path  # usually ~/.config
    path: list[str]


@dataclass(frozen=True)
class IndexFile:
    """A settings file that is written for the sandbox. A project's own settings must win over it."""

    name: str  # its path in the sandbox's settings folder
    read: Callable[[Operator], str]
    env: Mapping[str, str]  # makes the installer read it; {folder} is the settings folder
    also_at: str = ""  # a fixed path, for an installer that has no such variable


@dataclass(frozen=True)
class PackageIndex:
    variables: tuple[str, ...] = ()  # the operator's, which are copied into the sandbox
    certificate_variables: tuple[str, ...] = ()
    saved_variables: str = ""  # a file under ~/.config that can also set `variables`
    files: tuple[IndexFile, ...] = ()
    forwarded: str = ""  # a pattern for the variables that must get through a tool that clears the environment


@dataclass(frozen=True)
class Detection:
    """The gate commands that were found for a project, and why they were chosen."""

    commands: tuple[GateCommand, ...]
    reason: str
    declared: bool = True  # the project has a manifest; False if it was detected only from file names


@dataclass(frozen=True)
class FastInstall:
    """A script with the same result as an install command, and the host's programs that it needs."""

    script: str
    programs: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Toolchain:
    """A runtime, tool or server that can be installed by version. No other package is ever requested from the channel.

    In `env` and `path`, {home} is the job's HOME, {own} the toolchain's writable folder, and {root} its installation.
    """

    name: str
    packages: tuple[str, ...]  # in the conda channel. The first has the toolchain's version
    programs: tuple[str, ...]  # all that a job sees of it. The first is asked for its version

    # When it is needed.
    called_as: str = ""  # a pattern for the programs that show that a script needs it
    is_runtime: bool = False
    runs_on: str = ""  # the runtime that it needs
    project_files: tuple[str, ...] = ()  # where one of these exists, a Makefile or a script probably needs it
    images: tuple[str, ...] = ()  # the container images that it replaces
    downloads: tuple[str, ...] = ()  # patterns that capture the version that a script would download

    # Which version. An exact version file wins over a manifest, which usually gives a range.
    version_files: tuple[str, ...] = ()
    version_manifests: tuple[str, ...] = ()
    other_names: tuple[str, ...] = ()  # in the files of asdf and mise
    version_aliases: Mapping[str, str] = field(default_factory=dict)
    version_noise: str = "^$"  # a pattern for text around a version that can be ignored, such as a vendor
    oldest_current: str = "0"  # the oldest installed version that "latest" accepts. An install takes the newest
    preferred: str = ""  # the versions to install, where a range leaves the choice

    # How to find it on the host.
    version_arguments: tuple[str, ...] = ("--version",)
    host_folders: tuple[str, ...] = ()  # where distributions install it outside PATH
    has_variants: bool = False  # its version output may name a variant, such as "nightly"
    channel_only: bool = False  # the host's copy is never used

    # How to install it.
    extras: tuple[str, ...] = ()  # packages that are added if the channel has them
    bin: str = "bin"  # where the packages put the programs
    root: str = ""  # where they put the installation
    registry: Literal["npm", "pip"] | None = None  # which has the releases that the channel lacks
    prefers_registry: bool = False  # it tests with its own runtime, so it must be installed on the job's runtime

    # How a job gets it. `sandbox/toolchains/provide.py` defines the variables and functions that the scripts may use.
    env: Mapping[str, str] = field(default_factory=dict)
    installed_env: Mapping[str, str] = field(default_factory=dict)  # only for the channel's build
    gcc_env: Mapping[str, str] = field(default_factory=dict)  # the same, and only if the host has gcc
    path: tuple[str, ...] = ()  # where its package manager puts programs
    server: bool = False  # it starts before any step, so it cannot wait for a set-up script
    copy_script: Callable[[str], str] | None = None  # given the quoted program; replaces the links to `programs`
    wrapper_script: str = ""  # runs before each call of the first program
    setup_script: str = ""  # runs once, at the end of the set-up


@dataclass(frozen=True)
class AddedFile:
    """A file that a change adds, and the facts that decide whether it can affect the old tests."""

    path: str
    in_tests: bool  # it is a test or a fixture
    named_as_test: bool
    before: Files
    after: Files
    gate_folders: Collection[str]  # where the gate's commands run
    gate_modules: Collection[str]  # that the gate runs as programs


@dataclass(frozen=True)
class InlineTests:
    """Tests that are written inside source files."""

    suffixes: tuple[str, ...]
    copy: Callable[[str, str], str]  # returns the second text with the tests of the first, if that has any
    enabled_by: tuple[str, ...] = ()  # if given, they run only in a project or gate that has one of these words


@dataclass(frozen=True)
class Conventions:
    """Where tests and their settings are, and what runs them."""

    files: str = ""  # a pattern for the whole name of a test file
    configuration: str = ""  # the same, for a file that a test runner loads automatically
    autoloaded: str = ""  # a pattern to search a path for, with the same meaning
    settings: Mapping[str, Restorer] = field(default_factory=dict)  # by glob: files that mix test settings with others
    commands: str = ""  # a pattern that shows that a script runs tests
    runners: tuple[str, ...] = ()  # programs whose options, such as `--config`, name test settings
    inline: InlineTests | None = None
    grammar: Grammar | None = None
    in_source: str = ""  # a pattern for the signature of a test that is not in a test file, such as a doctest
    overrides_tests: Callable[[AddedFile], bool] | None = None  # it is loaded before or in place of the old code


@dataclass(frozen=True)
class ReportRequest:
    folder: Path  # where the command should write its reports
    command: GateCommand
    env: Mapping[str, str]
    files: Files


@dataclass(frozen=True)
class LoggedTest:
    """A test's result, as its runner printed it."""

    group: str  # its file or package, or else its runner
    name: str  # the same in every run
    status: CaseStatus
    output: Sequence[str] = ()
    title: str = ""  # as the runner prints it, if that is not its name
    places: tuple[tuple[str, int | None], ...] = ()  # the file and line where it may be, the most likely first
    is_test: bool = True  # and not a failure outside the tests, such as a crash
    named: bool = True  # otherwise its failure counts as one of the whole command


@dataclass(frozen=True)
class LogReader:
    """Finds single tests in a runner's output."""

    signs: tuple[str, ...]  # a log with none of these texts is not read
    read: Callable[[Sequence[str]], Iterable[LoggedTest]]
    quiet: Callable[[Sequence[str]], Iterable[str]] | None = None  # removes the lines that `Reporter.enable` adds
    unless: tuple[str, ...] = ()  # a report whose name starts with one of these makes it needless


@dataclass(frozen=True)
class Reporter:
    """Gets the results of single tests from a runner, with no change to the repository or its commands."""

    enable: Callable[[ReportRequest], dict[str, str]] = lambda _: {}  # returns environment variables
    log: LogReader | None = None
    not_tests: str = ""  # a pattern for the names under which its JUnit XML reports a failure outside the tests
    joins: Mapping[str, str] = field(default_factory=dict)  # how {ours} is added to a project's {own} value of each
    # For a tool that clears the environment: given all reporters' variables and a pattern for others, returns more.
    forward: Callable[[ReportRequest, Mapping[str, str], str], dict[str, str]] | None = None


@dataclass(frozen=True)
class LogPatterns:
    """Patterns for lines of output. A false match can leave a real bug unfixed, so use a tool's exact words."""

    failed_test: str = ""  # at the start of a line; captures the test's name
    other_failure: str = ""  # at the start of a line: a linter, a coverage threshold or a crash
    stopped_early: str = ""  # at the start of a line: some tests were not run
    no_network: str = ""
    no_program: str = ""
    no_module: str = ""  # captures the module's name


@dataclass(frozen=True)
class TaskRunner:
    """A program that runs named tasks, as in `just test`."""

    name: str
    files: tuple[str, ...] = ()  # that define the tasks, and so are part of the gate
    skip_lint: bool = False  # a task that is named like a linter is left out when the original tests run


@dataclass(frozen=True)
class Ecosystem:
    name: str

    # The gate.
    detect: Callable[[Listing], Detection | None] | None = None  # the project's checks; None unless they include tests
    is_fallback: bool = False  # detected only if no other ecosystem's manifest declares tests
    tests: Conventions = field(default_factory=Conventions)
    reporter: Reporter | None = None
    logs: LogPatterns = field(default_factory=LogPatterns)
    language: Language | None = None
    silencing: tuple[Linter, ...] = ()  # how a change could silence each of its checks
    linters: str = ""  # a pattern for the first words of a lint, format or type check
    fixers: tuple[Fixer, ...] = ()
    lock_fixers: tuple[LockFixer, ...] = ()
    task_runners: tuple[TaskRunner, ...] = ()
    other_checks: Mapping[str, str] = field(default_factory=dict)  # programs that check a project, by their file
    build_output: tuple[str, ...] = ()  # gitignore patterns for what running the tests leaves behind

    # Dependencies.
    install: Callable[[Listing, str], str | None] | None = None  # the install command that the given script needs
    manifests: str = ""  # a pattern for the files whose change requires a new install
    program_folders: tuple[str, ...] = ()  # where the install puts programs, in the checkout
    install_builds: Callable[[Call, str, Files], bool] | None = None  # this install compiles or copies the sources
    install_hooks: Callable[[Call, str, Files], str] | None = None  # the project's scripts that this install runs
    install_reads: Callable[[Files], list[str]] | None = None  # what an install takes from files that are not manifests
    bound_to_folder: str = ""  # a pattern for installers whose result works only in the folder where it was made
    fast_install: Callable[[str], FastInstall | None] | None = None
    cache_folders: Mapping[str, str] = field(default_factory=dict)  # subfolders of the package cache, by variable
    # Variables that make an install copy from the cache: a hard link could change it, and its top layer is temporary.
    cache_settings: Mapping[str, str] = field(default_factory=dict)
    index: PackageIndex = field(default_factory=PackageIndex)

    # Toolchains.
    toolchains: tuple[Toolchain, ...] = ()
    version_readers: Mapping[str, VersionReader] = field(default_factory=dict)  # by a glob for the file's name
    host_variables: tuple[str, ...] = ()  # the operator's, which choose or locate a toolchain
    version_managers: Mapping[str, str] = field(default_factory=dict)  # the variable that locates each, by its name


def mentions(script: str, programs: str) -> bool:
    """Whether `script` names one of `programs` (a pattern), to be found on PATH or among the checkout's own tools."""
    start = r"(?<![\w./-])|(?<=\t-)|\.venv/bin/|node_modules/\.bin/"
    return bool(re.search(rf"(?:{start})(?:{programs})(?![\w./-])", script))


def text_of(files: Files, path: str) -> str:
    return (files.read(path) or b"").decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def text_at(data: Any, *paths: str) -> str:
    """The first text at one of these dotted paths."""
    for path in paths:
        value = value_at(data, tuple(path.split(".")))
        if isinstance(value, list) and value:
            value = value[0]
        if isinstance(value, str) and value.strip():
            return value
    return ""


def first_match(pattern: str, text: str) -> str:
    match = re.search(pattern, text, re.MULTILINE)
    return match[1] if match else ""


def plain_version(text: str, name: str) -> str:
    version = first_match(r"^[ \t]*([^#\s][^#\n]*)", text).strip()
    return "" if version == "system" else version


def by_pattern(pattern: str) -> VersionReader:
    return lambda text, _: first_match(pattern, text)


def read_texts(*paths: str | Path | None) -> Iterator[tuple[str | Path, str]]:
    for path in filter(None, paths):
        try:
            yield path, Path(path).read_text("utf-8-sig", "replace")
        except OSError:
            continue


def read_pairs(*paths: str | Path | None) -> dict[str, str]:
    lines = (line.partition("=") for _, text in read_texts(*paths) for line in text.splitlines())
    return {key.strip(): value.strip() for key, _, value in lines}


def read_toml(keys: tuple[str, ...], *paths: str | Path) -> str:
    """These top-level keys of the files, with only the values that cannot be credentials."""
    import tomlkit

    settings: dict[str, Any] = {}
    for path, text in read_texts(*paths):
        try:
            settings |= tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise ConfigurationError(f"{path} is not valid TOML: {error}. Correct or remove it.") from None
    return tomlkit.dumps(_without_credentials({key: value for key, value in settings.items() if key in keys}))


def _without_credentials(value: Any) -> Any:
    if isinstance(value, dict):
        safe = (key for key, each in value.items() if isinstance(each, dict) or key in _SAFE_KEYS)
        return {key: _without_credentials(value[key]) for key in safe}
    return [_without_credentials(each) for each in value] if isinstance(value, list) else value
