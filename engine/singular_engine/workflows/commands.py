"""What the commands of a script do: install, build, test, lint, publish and so on. Nothing here runs them."""

import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cache

from singular_engine.ecosystems.base import text_of
from singular_engine.ecosystems.make import Rule, Targets, targets_made_by
from singular_engine.ecosystems.node import Scripts, scripts_run_by
from singular_engine.ecosystems.registry import ECOSYSTEMS, LINTER, TASK_RUNNERS
from singular_engine.ecosystems.shell import Call, calls, resolve
from singular_engine.model.files import Files
from singular_engine.workflows.definitions import Budget, CannotRun


class CommandRole(Enum):
    TRIVIAL = auto()  # does the same on every tree, and checks nothing
    INSPECT = auto()  # looks at the tree or at results, or moves files
    INSTALL = auto()  # installs dependencies, and nothing that is made from the sources
    INSTALL_PROJECT = auto()
    BUILD = auto()
    TEST = auto()
    LINT = auto()
    UNKNOWN = auto()
    REPORT = auto()  # sends coverage or a message to a service
    PUBLISH = auto()
    DOCKER = auto()


CHECKS = frozenset({CommandRole.TEST, CommandRole.LINT})

# Short forms for the patterns below.
_MACROS = {
    "WORDS ": r"(?:\S++ )*?",
    "OPTIONS ": r"(?:[+-]\S++ )*",
    "JS": r"(?:npm|pnpm|yarn|bun)",
    "JVM": r"(?:mvnw?|gradlew?|sbt|ant)",
    "PIP": r"(?:uv )?pip[\d.]*",
    "TASK": r"(?:\S*:)?",  # Gradle's path to a subproject
}
_DRY_RUN = re.compile(r" --(?:dry-?run(?!=false)|dryRun|help|snapshot|skip[-=]publish)\b")
# Each line under a role is a pattern for the start of a command. The first that matches gives its role.
_COMMANDS = r"""
PUBLISH:
    (?:JS|lerna|changeset|cargo|poetry|uv|hatch|pdm|flit|rye) (?!run |test |exec )WORDS (?:un)?publish
    (?:maturin|jsr|deno|vsce|ovsx|dart|flutter|pkg-pr-new) WORDS (?:publish|upload)
    twine upload|setup\.py WORDS upload|anaconda upload|(?:dotnet )?nuget push|(?:rake|cargo) release
    git (?:-\S++ (?:[^-\s]\S*+ )?)*push(?! -n)|(?:docker|podman|buildah|helm|gem) WORDS (?:--)?push
    gh (?:release (?!download|view|list)\S+|(?:pr|issue) (?:create|merge|edit|close|review)|workflow run)
    mvnw? WORDS (?:deploy(?::\S+)?|release:\S+|site-deploy|jib:build)|sbt WORDS (?:ci-release|publish)
    gradlew? WORDS TASK(?:publish(?!\w*Local)\w*|uploadArchives|release|jib)
    semantic-release|release-it|np|goreleaser(?: release|$)|mkdocs gh-deploy|mike deploy|gh-pages|ghp-import
    (?:netlify|firebase|wrangler|fly|flyctl|serverless|sls|cdk|sam|gcloud|az|cap|kamal) WORDS (?:deploy|publish)
    vercel|surge|aws s3 sync|(?:terraform|tofu) (?:apply|destroy)|pulumi up
REPORT:
    codecov(?:-?cli)?|\S*coveralls|\S*codacy\S*|cc-test-reporter|smokeshow|sonar-scanner|datadog-ci
    (?:bash|sh|curl|wget) .*(?:codecov\.io|codacy\.com|coveralls\.io|hooks\.slack\.com)\S*|gh (?:pr|issue) comment
TRIVIAL:
    \S+ (?:\+\S+ )?(?:--?version|-V+|-vV|version|--info|--help)(?: --?\w+)?$|(?:JS|node|php|ruby|gcc|mvnw?) -v$
    echo|printf|true|:|set|unset|export|cd|pushd|popd|pwd|env|printenv|which|type|whoami|id|uname|nproc|lscpu
    free|df|ulimit|sleep|date|tee|tr|cut|uniq|wc|dirname|basename|realpath|locale|lsb_release|sysctl|hash
    for|case|esac|local|declare|read|shopt|trap|(?:source|\.) \S*(?:activate|/env|profile|bashrc|os-release)
    PIP (?:list|freeze|show|debug|config|cache)|(?:poetry|pdm|composer|bundle|JS) (?:config|info|show|ls|list)
    poetry env|pdm use|JS (?:cache|store|set|get|why|bin)|uv (?:cache|tree|python (?:find|list|dir))
    (?:conda|mamba) (?:info|list|config)|php -[mi]|docker info|go env|git config --global|corepack enable
INSPECT:
    docker(?:[ -]compose)? (?:-f \S+ )*(?:logs|ps|images|stop|down|rmi?|kill|login|logout|system)
DOCKER:
    docker|docker-compose|podman|buildah|kind|minikube|k3d|cross|cibuildwheel(?!.*--print)
INSTALL_PROJECT:
    (?:uv|pdm) .*--no-editable|setup\.py (?:install|develop)|flit install|tox WORDS (?:--notest|-n)
    nox .*--install-only
    JS (?:link|workspace \S+ add|(?:i|install|add) WORDS (?:[.$]\S*|\S+\.tgz))|gem install \S+\.gem
    go install(?!.*@)|cargo install .*--path|composer (?:require|remove)
INSTALL:
    PIP OPTIONS (?:install|uninstall|sync|download)|pip-sync|pipx (?:install|inject|ensurepath)
    uv OPTIONS (?:sync|venv|tool (?:install|update-shell)|python (?:install|pin))|ensurepip|venv|virtualenv
    (?:poetry|pdm|pipenv|rye|pixi) OPTIONS (?:install|sync|self|venv)|hatch (?:env create|python install)
    (?:conda|mamba|micromamba) (?:install|create|env|update|activate)|(?:pre-commit|prek) install\S*
    JS OPTIONS (?:ci|clean-install|i|install|add|fetch|workspaces focus)|yarn(?: --[\w-]++(?:[= ]\d+)?)*$
    corepack|(?:playwright|cypress) install\S*|deno (?:install|cache)|bundler?(?: install|$)|gem (?:install|update)
    composer OPTIONS (?:install|update|global|self-update)|dotnet (?:restore|(?:tool|workload) (?!run)\w+)
    go (?:mod download|install)|cargo OPTIONS (?:fetch|install|binstall)|rustup (?!run)\S+
    mvnw? OPTIONS dependency:(?:go-offline|resolve)(?: -\S++)*$
    apt(?:-get|-key|-cache)?|add-apt-repository|apt-add-repository|apk|yum|dnf|brew|snap|locale-gen
    update-alternatives
BUILD:
    JVM .*(?:-DskipTests|-Dmaven\.test\.skip|-x test)(?!=false)\S*|cargo .*--no-run|go test -c
TEST:
    py\.?test|unittest|nose2|nosetests|trial|stestr|behave|doctest|(?:manage\.py|django(?:-admin)?|setup\.py) test
    jest|vitest|_?mocha|ava|tap|tape|uvu|borp|karma|jasmine|cucumber(?:-js)?|playwright test|cypress run
    (?:node|tsx) WORDS --test|npm (?:c?it|install-(?:ci-)?test)|gotestsum|ginkgo|ctest|bats|prove
    (?:bun|deno|go|dotnet|swift|mix|dart|flutter|meson|bazel|bazelisk|ng|hatch|zig build|wasm-pack) test
    cargo OPTIONS (?:hack WORDS |miri |careful |minimal-versions )?(?:test|t|nextest|tarpaulin)
    cargo OPTIONS llvm-cov(?! (?:report|clean|show-env))
    rspec|rails test\S*|(?:simple-)?phpunit|pest|paratest|behat|codecept|phpspec|artisan test
    mvnw? WORDS (?:test|verify|install|package|integration-test)|gradlew? WORDS TASK(?:\w*[tT]est\w*|check|build)
LINT:
    prek|zizmor|deptry|tsd|attw|publint|cspell|lychee|vale|taplo|reuse|interrogate|check-manifest|slotscheck
    check-wheel-contents|pip-audit|sphinx-lint|doc8|mypy\.stubtest|(?:towncrier|twine|poetry|pip) check|hatch fmt
    govulncheck|gosec|revive|errcheck|go mod verify|brakeman|srb|steep|pint|ecs|rector|parallel-lint
    php -l|cargo-sort|editorconfig-checker|buf (?:lint|format)|(?:uv|pdm) lock --(?:check|locked)|JS audit
    composer (?:validate|normalize|audit)|cargo update .*--locked|git diff\S* .*--(?:exit-code|quiet|check)
    cargo OPTIONS (?:hack WORDS (?:check|clippy)|deny|audit|machete|udeps|semver-checks|msrv|sort|shear)
    JVM .*(?:spotless|checkstyle|pmd|spotbugs|ktlint|detekt|[lL]int)\S*
BUILD:
    (?:pyproject-)?build|setup\.py|maturin|sphinx-build|pip wheel|(?:vue-)?tsc|webpack|rollup|esbuild|tsup|tsdown
    (?:uv|poetry|pdm|hatch|flit|gem|swift|mkdocs|next|vite|nuxt|astro|ng|bazel|zig|wasm-pack) build|babel|JS pack
    go (?:build|generate)|cargo OPTIONS (?:build|b|doc|package|rustc)|dotnet (?:build|pack|publish)
    cmake|meson|ninja|configure|autoreconf|autogen\.sh|buildconf|gcc|g\+\+|cc|clang\S*|javac|protoc|JVM
INSPECT:
    ls|cat|head|tail|find|tree|du|stat|file|jq|yq|sed|awk|cp|mv|rm|ln|mkdir|mktemp|touch|chmod|chown|tar|unzip|zip
    gzip|curl|wget|git|gh|sha\d+sum|md5sum|base64|kill|service|systemctl|s?ccache|exit|false|\[\[?
    test (?:-[nzfdexsrL] [^-\s]\S*|!|\$\S*|\S+ (?:[!=]?=|-(?:eq|ne|[gl][te])))
    coverage (?:combine|xml|html|json|lcov|erase)|(?:uv|poetry|pdm) (?:lock|export|add|remove)|go (?:get|list|mod)
    cargo OPTIONS (?:update|generate-lockfile|clean|tree|metadata)|JS (?:pkg|rm|remove|uninstall|update|up)
"""
# Likewise, for a word in the name of a task.
_NAMES = r"""
LINT:
    lint\w*|\w+lint|format\w*|fmt|\w*style|type-?check\w*|types?|typing|mypy|pyright|flake8|ruff|black|pep8|cs
    pre-?commit|prettier|clippy|rustfmt|rubocop|phpstan|psalm|phpcs|vet|spell\w*|static.analysis|coding.standards
TEST:
    (?!latest|attest)\w*tests?|test\w+|r?specs?|unit|e2e|integration|py\d+|phpunit|jest|mocha|distcheck
BUILD:
    build\w*|compile|bundle|dist|docs?|package|generate|codegen
"""


def _patterns(table: str) -> Iterator[tuple[CommandRole, str]]:
    """Each role in the table, with one pattern for all of its lines."""
    for role, lines in re.findall(r"(?m)^(\w+):\n((?: .*\n)+)", table):
        pattern = "|".join(line.strip() for line in lines.splitlines())
        yield CommandRole[role], re.sub("|".join(_MACROS), lambda macro: _MACROS[macro[0]], pattern)


@cache
def _compiled(table: str, template: str) -> list[tuple[CommandRole, re.Pattern[str]]]:
    """On first use, since that is slow and many runs read no workflow."""
    return [(role, re.compile(template.format(each))) for role, each in _patterns(table)]


def role_of_command(line: str) -> CommandRole | None:
    """`line` is a command's words, with a space between each two."""
    patterns = _compiled(_COMMANDS, r"(?:{})(?:@\S+)?(?: |$)")
    role = next((role for role, pattern in patterns if pattern.match(line)), None)
    return CommandRole.BUILD if role is CommandRole.PUBLISH and _DRY_RUN.search(line) else role


def role_by_name(name: str) -> CommandRole | None:
    """What a task, a script or a job of this name usually does."""
    patterns = _compiled(_NAMES, r"(?i)(?<![a-z\d])(?:{})(?![a-z\d])")
    return next((role for role, pattern in patterns if pattern.search(name[:200])), None)


_MAX_DEPTH = 5
_MAX_FOLLOWED = 60  # scripts and targets, for one step
MAX_SCRIPT = 32_000

_NO_EFFECT = {CommandRole.TRIVIAL, CommandRole.INSPECT}
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*|py|bash|sh|node|php|ruby|perl|pwsh")
_PREFIXES = {
    *("sudo", "retry", "dbus-run-session", "dotenv", "stdbuf", "nohup", "xargs", "pnpx"),
    *("go tool", "go run", "pnpm dlx", "yarn dlx", "composer exec"),
}
# Options of `uv run` and similar commands, whose value could be mistaken for the program.
_WITH_VALUE = re.compile(
    r"(--(?:(?:only|no)-group|no-extra|directory|with-\w+|resolution|env-file|spec|python-\w+)) (?=[^-\s])"
)
_PREPARES = re.compile(r"(?<![a-z])(?:install|setup|bootstrap|deps|server)(?![a-z])")
_PUBLISHES = re.compile(r"(?:^| )(?:publish|deploy)(?:\.\w+)?(?: |$)")
_BRANCHES = re.compile(r"^[ \t]*(?:if|case) ", re.MULTILINE)
_EXPRESSION = re.compile(r"\$\{\{(?:'[^']*+'|[^'}]|\}(?!\}))*+\}\}")
_SUBSTITUTION = re.compile(r"\$\(((?:[^()]|\([^()]*+\))*+)\)|`([^`]*+)`")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_WRITES_FILE = re.compile(r"(?:>|\btee(?: -a)? )\s*+(?![->&=~]|/dev/|/etc/|\$\{?(?:GITHUB_(?!WORKSPACE)|HOME))")


@dataclass(frozen=True)
class ScriptCommand:
    call: Call
    roles: frozenset[CommandRole]
    followed: tuple[str, ...] = ()  # the scripts and recipes that it runs


def without_expressions(template: str) -> str:
    """Each expression becomes a shell variable of the same length, so that positions do not change."""
    return _EXPRESSION.sub(lambda found: "$".ljust(len(found[0]), "_"), template)


class Classifier:
    """Follows package scripts, make targets and shell scripts into a repository's files."""

    def __init__(self, files: Files, budget: Budget) -> None:
        self.files = files
        self.budget = budget
        self._known: dict[tuple[str, str], tuple[ScriptCommand, ...]] = {}
        self._followed: list[str] = []

    def commands(self, template: str, cwd: str) -> tuple[ScriptCommand, ...]:
        if len(template) > MAX_SCRIPT:
            raise CannotRun(f"one of its scripts is longer than {MAX_SCRIPT:,} characters")
        if (template, cwd) not in self._known:
            self._known[template, cwd] = tuple(self._commands(without_expressions(template), cwd))
        return self._known[template, cwd]

    def _commands(self, script: str, cwd: str) -> Iterator[ScriptCommand]:
        self._followed = []
        for call in calls(_WITH_VALUE.sub(r"\1=", script), cwd):
            before = len(self._followed)
            roles = self._roles(call, 0)
            unquoted = _QUOTED.sub(lambda quoted: quoted[0].strip('"').replace(">", ""), script[call.start : call.end])
            if CommandRole.TRIVIAL in roles and _WRITES_FILE.search(unquoted):
                roles = {CommandRole.INSPECT}
            yield ScriptCommand(call, frozenset(roles), tuple(self._followed[before:]))
        for found in _SUBSTITUTION.finditer(script):
            for call in calls(found[1] or found[2] or "", cwd):
                roles = {CommandRole.INSPECT if role is CommandRole.UNKNOWN else role for role in self._roles(call, 1)}
                yield ScriptCommand(replace(call, start=found.start(), end=found.end()), frozenset(roles))

    def _roles(self, call: Call, depth: int) -> set[CommandRole]:
        self.budget.spend(0.3 + (call.end - call.start) / 200)
        call = _without_prefixes(call)
        line = " ".join((call.program, *call.words[1:]))[:1000]
        role = role_of_command(line)
        if role is CommandRole.INSTALL:
            return {CommandRole.INSTALL_PROJECT if self._builds_project(call, line, depth) else role}
        if role in (None, CommandRole.BUILD, CommandRole.INSPECT) and LINTER.match(line):
            return {CommandRole.LINT}
        path = resolve(call.cwd, call.words[0])
        body = text_of(self.files, path) if re.search(r"[./]", call.words[0]) else ""
        if role and not (body and role in _NO_EFFECT):  # `scripts/test` is not the shell's `test`
            return {role}
        if call.program in TASK_RUNNERS:
            return _task_roles(call)
        if call.program in ("bash", "sh") and "-c" in call.words[:-1]:
            return self._follow("", call.words[call.words.index("-c") + 1], call.cwd, depth)
        if scripts := scripts_run_by(call, self.files):
            return self._script_roles(call, scripts, depth)
        if targets := targets_made_by(call, self.files):
            return self._target_roles(targets, depth)
        if "publish" in call.words[1:4] and "--dry-run" not in line:  # behind a wrapper that is not known
            return {CommandRole.PUBLISH}
        is_shell = call.program.endswith(".sh") or re.match(r"#!.*\b(?:ba)?sh\b", body)
        name = " ".join((*call.words[0].split("/")[-2:], *(word for word in call.words[1:2] if word.isalpha())))
        return self._follow("" if "--dry-run" in line else name, body if is_shell else "", call.cwd, depth)

    def _script_roles(self, call: Call, scripts: Scripts, depth: int) -> set[CommandRole]:
        if scripts.bodies:
            body = " ".join(("\n".join(scripts.bodies.values()), *scripts.arguments))
            return self._follow(" ".join(scripts.asked), body, scripts.folder, depth)
        # Yarn and pnpm also run a package's program by its name, and the scripts of other workspaces.
        if call.program != "npm" and scripts.asked and scripts.asked[0] in call.words[1:] and depth < _MAX_DEPTH:
            rest = call.words[call.words.index(scripts.asked[0], 1) :]
            if roles := self._roles(replace(call, words=rest), depth + 1) - {CommandRole.UNKNOWN, *_NO_EFFECT}:
                return roles
        return _with_name(set(), " ".join(word for word in call.words[1:] if word[:1] != "-"))

    def _target_roles(self, targets: Targets, depth: int) -> set[CommandRole]:
        makefile = targets.makefile
        lines = (line for name in makefile.reached(targets.asked) for line in makefile.rules.get(name, Rule()).recipe)
        roles = self._follow(" ".join(targets.asked), "\n".join(map(makefile.command, lines)), targets.folder, depth)
        if CommandRole.UNKNOWN in roles and set(targets.asked) <= {"all", "check"}:  # GNU's standard targets
            return roles - {CommandRole.UNKNOWN} | {CommandRole.TEST if "check" in targets.asked else CommandRole.BUILD}
        return roles

    def _follow(self, name: str, body: str, cwd: str, depth: int) -> set[CommandRole]:
        roles: set[CommandRole] = set()
        if body and depth < _MAX_DEPTH and len(self._followed) < _MAX_FOLLOWED:
            self._followed.append(body[:MAX_SCRIPT])
            for call in calls(_WITH_VALUE.sub(r"\1=", body[:MAX_SCRIPT]), cwd):
                roles |= self._roles(call, depth + 1)
            # A test may push to a repository of its own, and a script may publish only when it is told to.
            has_branches = _BRANCHES.search(body)
            if CommandRole.PUBLISH in roles and not has_branches and not re.search(r"\bgit\b.*\bpush\b", body):
                return {CommandRole.PUBLISH}
            if CommandRole.DOCKER in roles and has_branches:  # perhaps only for another job
                roles = roles - {CommandRole.DOCKER} | {CommandRole.UNKNOWN}
        return _with_name(roles, name)

    def _builds_project(self, call: Call, line: str, depth: int) -> bool:
        """An install that also compiles or copies the sources goes stale when they change."""
        for each in ECOSYSTEMS:
            if each.install_hooks and (hooks := each.install_hooks(call, line, self.files)):
                return not self._follow("", hooks, call.cwd, depth) <= {CommandRole.INSTALL, CommandRole.TRIVIAL}
        return any(each.install_builds(call, line, self.files) for each in ECOSYSTEMS if each.install_builds)


def _without_prefixes(call: Call) -> Call:
    """Without `sudo`, `python -m` and the like."""
    words = call.words
    for _ in range(_MAX_DEPTH):
        program = posixpath.basename(words[0])
        runs_file = _INTERPRETER.fullmatch(program) and not {"-c", "-e", "-r", "-l", "--test"} & set(words[1:3])
        if " ".join(words[:2]) in _PREFIXES:
            rest = words[2:]
        elif program in _PREFIXES or runs_file:
            rest = words[1:]
        else:
            break
        while rest and re.match(r"-|\w+=", rest[0]):
            rest = rest[2 if rest[0] in ("-W", "-X", "-d") or (program, rest[0]) == ("sudo", "-u") else 1 :]
        if not rest or rest[0].startswith("<("):
            break
        words = next(calls(shlex.join(rest)), replace(call, words=rest)).words  # past `coverage run` and the like
    return replace(call, words=words)


def _task_roles(call: Call) -> set[CommandRole]:
    words = (word.removeprefix("-e") for word in call.words[1:] if not re.fullmatch(r"--[\w-]+", word))
    tasks = [task for word in words for task in word.split(",") if "/" not in task]
    if roles := {role for task in tasks if (role := role_by_name(task))}:
        return {CommandRole.INSTALL_PROJECT} if tasks[-1] in ("install", "update") else roles
    if {"publish", "deploy", "release", "upload"} & set(tasks):
        return {CommandRole.PUBLISH}
    return {CommandRole.TEST if call.program in ("tox", "nox") or call.words == ("rake",) else CommandRole.UNKNOWN}


def _with_name(roles: set[CommandRole], name: str) -> set[CommandRole]:
    """What a task does, from what its commands do and from its name."""
    named = CommandRole.INSTALL_PROJECT if _PREPARES.search(name) else role_by_name(name)
    is_unclear = CommandRole.UNKNOWN in roles or not roles
    if named in CHECKS or (CommandRole.TEST in roles and not re.search(r"publish|deploy|release", name)):
        if not roles & CHECKS and CommandRole.DOCKER in roles:
            return {CommandRole.DOCKER}
        if CommandRole.REPORT in roles and roles <= {CommandRole.REPORT, *_NO_EFFECT}:
            return {CommandRole.REPORT}
        return roles & CHECKS | ({named} if named in CHECKS and (is_unclear or not roles & CHECKS) else set())
    if not roles & CHECKS and _PUBLISHES.search(name):
        return {CommandRole.PUBLISH}
    if is_unclear:
        return roles - {CommandRole.UNKNOWN} | {named or CommandRole.UNKNOWN}
    return roles | {CommandRole.UNKNOWN} if roles <= _NO_EFFECT else roles  # it may be a check of its own
