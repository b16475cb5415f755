"""What the commands of a script do: install, build, test, lint, publish and so on. Nothing here runs them."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from singular_engine.gates.commands import _LINTER
from singular_engine.gates.shell import Call, calls, resolve
from singular_engine.gates.tasks import Rule, package_scripts, scripts_run_by, targets_made_by, text_of
from singular_engine.model.files import Files


class Role(Enum):
    INERT = auto()  # does the same on every tree, and checks nothing
    LOOK = auto()  # looks at the tree or at results, or moves files about
    INSTALL = auto()  # installs dependencies, and nothing that is made from the sources
    INSTALL_PROJECT = auto()
    BUILD = auto()
    TEST = auto()
    LINT = auto()
    UNKNOWN = auto()
    REPORT = auto()  # sends coverage or a message to a service
    PUBLISH = auto()
    DOCKER = auto()


CHECKS = frozenset({Role.TEST, Role.LINT})
_MAX_DEPTH = 4
_MAX_FOLLOWED = 60  # scripts and targets, for one step
_MAX_SCRIPT = 50_000

_JS = r"(?:npm|pnpm|yarn|bun)"
_ANY = r"(?:\S++\ )*?"  # any words
_JVM = r"(?:mvnw?|gradlew?|sbt|ant)"
# The first pattern that matches the start of a command gives its role.
_PATTERNS = (
    (
        Role.PUBLISH,
        rf"""(?!.*\ --dry-?run(?!=false)|.*\ --(?:help|snapshot|skip[-=]publish)|git\ push\ -n\b)
        (?:(?:{_JS}|lerna|changeset|cargo|poetry|uv|hatch|pdm|flit|rye|maturin|jsr|deno|vsce|ovsx|dart|flutter|pkg-pr-new)
          \ (?:(?!run\ |test\ |exec\ ){_ANY})?(?:publish|unpublish)
        |twine\ upload|setup\.py\ {_ANY}upload|git\ (?:-\S+\ (?:[^-\s]\S*\ )?)*push|(?:docker|podman|buildah|helm|gem)\ {_ANY}(?:--)?push
        |gh\ (?:release\ (?!download|view|list)\S+|(?:pr|issue)\ (?:create|merge|edit|close|review)|workflow\ run)
        |mvnw?\ {_ANY}(?:deploy(?::\S+)?|release:\S+|site-deploy|jib:build)|(?:dotnet\ )?nuget\ push|sbt\ {_ANY}(?:ci-release|publish)
        |gradlew?\ {_ANY}\S*?(?<![^\s:])(?:publish(?!\w*Local)\w*|uploadArchives|release|jib)|(?:rake|cargo)\ release
        |semantic-release|release-it|goreleaser(?:\ release|$)|mkdocs\ gh-deploy|mike\ deploy|gh-pages|ghp-import|anaconda\ upload
        |(?:netlify|firebase|wrangler|fly|flyctl|serverless|sls|cdk|sam|gcloud|az|cap|kamal)\ {_ANY}(?:deploy|publish)|vercel|surge
        |aws\ s3\ sync|(?:terraform|tofu)\ (?:apply|destroy)|pulumi\ up|kubectl\ (?:apply|rollout|set)|helm\ upgrade)""",
    ),
    (
        Role.REPORT,
        r"""codecov(?:cli|-cli)?|\S*coveralls|\S*codacy\S*|cc-test-reporter|smokeshow|sonar-scanner|datadog-ci
        |(?:bash|sh|curl|wget)\ .*(?:codecov\.io|codacy\.com|coveralls\.io|hooks\.slack\.com)\S*|gh\ (?:pr|issue)\ comment""",
    ),
    (
        Role.INERT,
        rf"""\S+\ (?:\+\S+\ )?(?:--?version|-V+|-vV|version|--info|--help)(?:\ --?\w+)?$|(?:node|npm|pnpm|yarn|php|ruby|gcc|mvnw?)\ -v$
        |echo|printf|true|:|set|unset|export|cd|pushd|popd|pwd|env|printenv|which|type|whoami|id|uname|nproc|lscpu|free|df|ulimit
        |sleep|date|tee|tr|cut|sort|uniq|wc|dirname|basename|realpath|for|case|esac|local|declare|read|shopt|trap|locale|lsb_release
        |(?:source|\.)\ \S*(?:activate|/env|profile|bashrc|os-release)|go\ env|git\ config|corepack\ enable|sysctl|hash
        |(?:uv\ )?pip[\d.]*\ (?:list|freeze|show|debug|config|cache|--version)|(?:poetry|pdm|composer|bundle|{_JS})\ (?:config|info|show|ls|list)
        |poetry\ env|pdm\ use|{_JS}\ (?:cache|store|set|get|why|bin)|uv\ (?:cache|tree|python\ (?:find|list|dir))|(?:conda|mamba)\ (?:info|list|config)
        |php\ -[mi]|docker\ (?:info|version)""",
    ),
    (
        Role.LOOK,
        r"docker(?:[ -]compose)?\ (?:-\S+\ \S+\ )*(?:logs|ps|images|stop|down|rm|rmi|kill|login|logout|system|image\ prune)",
    ),
    (Role.DOCKER, r"docker|docker-compose|podman|buildah|kind|minikube|k3d|cross|cibuildwheel(?!.*--print)"),
    (
        Role.INSTALL_PROJECT,
        rf"""(?:uv\ )?(?:pipx?[\d.]*|tool)\ {_ANY}install\ (?:\S+\ )*?(?<!-e\ )(?<!--editable\ )(?<!-r\ )(?<!-c\ )(?<!ment\ )(?<!raint\ )(?<!--python\ )
          (?:\.[^\s]*(?<!\.txt)|\S*\.(?:whl|tar\.gz|zip)\S*|(?![-\w+]+://|git\+|-)[\w$*{{}}-]+/\S*(?<!\.txt)|\$[(]\S*|--find-links\S*|--no-index)
        |(?:uv|pdm)\ .*--no-editable|setup\.py\ (?:install|develop)|flit\ install|(?:tox|nox)\ .*--(?:notest|install-only)
        |{_JS}\ (?:link|(?:i|install|add)\ {_ANY}(?:\.\S*|\S+\.tgz))|go\ install\ (?!.*@)\S+|cargo\ install\ .*--path|gem\ install\ \S+\.gem""",
    ),
    (
        Role.INSTALL,
        rf"""(?:uv\ )?pip[\d.]*\ (?:-\S+\ )*(?:install|uninstall|sync|download)|pip-sync|pipx\ (?:install|inject|ensurepath)|ensurepip|venv|virtualenv
        |uv\ (?:-\S+\ )*(?:sync|venv|tool\ (?:install|update-shell)|python\ (?:install|pin))|(?:poetry|pdm|pipenv|rye|pixi)\ (?:-\S+\ )*(?:install|sync|self|venv)
        |hatch\ (?:env\ create|python\ install)|(?:conda|mamba|micromamba)\ (?:install|create|env|update|activate)
        |{_JS}\ (?:-\S+\ )*(?:ci|clean-install|i|install|add|fetch|workspaces\ focus)|yarn(?:\ --[\w-]+(?:[=\ ]\d+)?)*$|corepack|(?:playwright|cypress)\ install\S*
        |bundler?(?:\ install|$)|gem\ (?:install|update)|composer\ (?:-\S+\ )*(?:install|update|global|self-update)|dotnet\ (?:restore|(?:tool|workload)\ \w+)
        |go\ (?:mod\ download|install)|cargo\ (?:\+\S+\ )?(?:fetch|install|binstall)|rustup\ (?!run)\S+|mvnw?\ {_ANY}dependency:(?:go-offline|resolve)(?:\ -\S+)*$
        |apt(?:-get|-key|-cache)?|add-apt-repository|apk|yum|dnf|brew|snap|locale-gen|update-alternatives|(?:pre-commit|prek)\ install\S*|deno\ (?:install|cache)""",
    ),
    (
        Role.BUILD,
        rf"""{_JVM}\ .*(?:-DskipTests(?!=false)|-Dmaven\.test\.skip(?!=false)|-x\ test)\S*|(?:cargo|go)\ .*(?:--no-run|test\ -c)""",
    ),
    (
        Role.TEST,
        rf"""py\.?test|unittest|nose2|nosetests|trial|stestr|behave|doctest|(?:manage\.py|django(?:-admin)?|setup\.py)\ test|jest|vitest|_?mocha|ava|tap|tape|uvu|borp
        |karma|jasmine|cucumber(?:-js)?|playwright\ test|cypress\ run|(?:node|tsx)\ {_ANY}--test|(?:bun|deno|go|dotnet|swift|mix|dart|flutter|meson|bazel|bazelisk|ng|hatch|zig\ build)\ test
        |gotestsum|ginkgo|cargo\ (?:[+-]\S+\ )*(?:hack\ {_ANY}|miri\ |careful\ |minimal-versions\ )?(?:test|t|nextest|tarpaulin|llvm-cov(?!\ (?:report|clean|show-env)))
        |rspec|rails\ test\S*|(?:simple-)?phpunit|pest|paratest|behat|codecept|phpspec|(?:php\ )?artisan\ test|ctest|bats|prove|wasm-pack\ test
        |mvnw?\ {_ANY}(?:test|verify|install|package|integration-test)|gradlew?\ {_ANY}\S*?(?<![^\s:])(?:\w*[tT]est\w*|check|build)""",
    ),
    (
        Role.LINT,
        rf"""prek|zizmor|deptry|tsd|attw|publint|cspell|lychee|vale|taplo|reuse|interrogate|check-manifest|check-wheel-contents|slotscheck|pint|ecs|rector
        |govulncheck|gosec|revive|errcheck|brakeman|srb|steep|erb_?lint|pip-audit|editorconfig-checker|sphinx-lint|doc8|mypy\.stubtest|parallel-lint|buf\ (?:lint|format)
        |twine\ check|(?:uv\ lock|pdm\ lock)\ --(?:check|locked)|(?:poetry|pip)\ check|composer\ (?:validate|normalize|audit)|{_JS}\ audit|go\ mod\ verify
        |cargo\ (?:\+\S+\ )?(?:hack\ {_ANY}(?:check|clippy)|deny|audit|machete|udeps|semver-checks|msrv|sort|shear)|hatch\ fmt
        |git\ diff\S*\ .*--(?:exit-code|quiet|check)|{_JVM}\ {_ANY}\S*(?:spotless|checkstyle|pmd|spotbugs|ktlint|detekt|[lL]int)\S*""",
    ),
    (
        Role.BUILD,
        rf"""(?:py)?(?:project-)?build|(?:uv|poetry|pdm|hatch|flit|gem|swift|mkdocs|next|vite|nuxt|astro|ng|bazel|zig|wasm-pack)\ build|setup\.py|maturin|sphinx-build|pip\ wheel
        |(?:vue-)?tsc|webpack|rollup|esbuild|tsup|tsdown|babel|{_JS}\ pack|go\ (?:build|generate)|cargo\ (?:\+\S+\ )?(?:build|b|doc|package|rustc)|dotnet\ (?:build|pack|publish)
        |cmake|meson|ninja|configure|autoreconf|autogen\.sh|buildconf|gcc|g\+\+|cc|clang\S*|javac|protoc|{_JVM}""",
    ),
    (
        Role.LOOK,
        r"""ls|cat|head|tail|find|tree|du|stat|file|jq|yq|sed|awk|cp|mv|rm|ln|mkdir|mktemp|touch|chmod|chown|tar|unzip|zip|gzip|curl|wget|git|gh|exit|false|test|\[\[?
        |sha\d+sum|md5sum|base64|xargs|kill|service|systemctl|ccache|sccache|coverage\ (?:combine|xml|html|json|lcov|erase)|(?:uv|poetry|pdm)\ (?:lock|export|add|remove)
        |cargo\ (?:\+\S+\ )?(?:update|generate-lockfile|clean|tree|metadata)|composer\ (?:require|remove)|go\ (?:get|list|mod)|(?:npm|pnpm|yarn)\ (?:pkg|rm|remove|uninstall|update|up)""",
    ),
)
_ROLES = [(role, re.compile(rf"(?:{pattern})(?:@\S+)?(?:\ |$)", re.VERBOSE)) for role, pattern in _PATTERNS]
_NAMES = (
    (Role.LINT, r"lint\w*|\w+lint|format\w*|fmt|\w*style|type-?check\w*|types|typing|mypy|pyright|flake8|ruff|black|pep8|pre-?commit|prettier|clippy|rustfmt|rubocop|phpstan|psalm|phpcs|cs|vet|spell\w*|static|analy[sz]\w+"),
    (Role.TEST, r"\w*tests?|test\w+|specs?|rspec|unit|e2e|integration|cov|cover|coverage|(?:py|pypy)\d*t?|phpunit|jest|mocha|distcheck"),
    (Role.BUILD, r"build\w*|compile|bundle|dist|docs?|package|generate|codegen"),
)  # fmt: skip
_NAMED = [(role, re.compile(rf"(?<![a-z\d])(?:{words})(?![a-z\d])", re.IGNORECASE)) for role, words in _NAMES]
_TASK_RUNNERS = {
    "tox",
    "nox",
    "just",
    "task",
    "rake",
    "composer",
    "invoke",
    "inv",
    "poe",
    "mage",
    "nx",
    "gulp",
    "grunt",
}
_INTERPRETER = re.compile(r"(?:python|pypy)[\d.]*|py|bash|sh|node|php|ruby|perl|pwsh")
_PREFIXES = {"sudo", "retry", "dbus-run-session", "dotenv", "stdbuf", "nohup"}
_EXPRESSION = re.compile(r"\$\{\{.*?\}\}", re.DOTALL)
_SUBSTITUTION = re.compile(r"\$\(((?:[^()]|\([^()]*\))*+)\)|`([^`]*)`")
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_WRITES_FILE = re.compile(
    r"""(?:>|\btee(?: -a)? )\s*+(?!["']?(?:[>&=~]|/dev/|/etc/|\$\{?(?:GITHUB_(?!WORKSPACE)|HOME)))"""
)
_COMPILED = re.compile(
    r"build-backend.*(?:maturin|mesonpy|scikit_build)|ext[_-]modules|rust_extensions|setuptools-rust"
)
_PROJECT_INSTALL = re.compile(
    r"(?:uv sync|poetry (?:install|sync)|pdm (?:install|sync)|.* (?:-e|--editable)\b)(?!.*--no-(?:root|self|install-project))"
)


@dataclass(frozen=True)
class Command:
    call: Call
    roles: frozenset[Role]
    followed: tuple[str, ...] = ()  # the scripts and recipes that it runs


def role_by_name(name: str) -> Role | None:
    """What a task, a script or a job of this name usually does."""
    return next((role for role, pattern in _NAMED if pattern.search(name)), None)


def without_expressions(template: str) -> str:
    """Each expression becomes a shell variable of the same length, so that positions stay true."""
    return _EXPRESSION.sub(lambda found: "$".ljust(len(found[0]), "_"), template)


class Classifier:
    """Follows package scripts, make targets and shell scripts into a repository's files."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._known: dict[tuple[str, str], tuple[Command, ...]] = {}
        self._followed: list[str] = []

    def commands(self, template: str, cwd: str) -> tuple[Command, ...]:
        if (template, cwd) not in self._known:
            self._known[template, cwd] = tuple(self._commands(without_expressions(template), cwd))
        return self._known[template, cwd]

    def _commands(self, script: str, cwd: str) -> Iterator[Command]:
        self._followed = []
        for call in calls(script, cwd):
            before = len(self._followed)
            roles = self._roles(call, 0)
            unquoted = _QUOTED.sub(lambda quoted: quoted[0].strip('"').replace(">", ""), script[call.start : call.end])
            if Role.INERT in roles and _WRITES_FILE.search(unquoted):
                roles = {Role.LOOK}
            yield Command(call, frozenset(roles), tuple(self._followed[before:]))
        for found in _SUBSTITUTION.finditer(script):
            for call in calls(found[1] or found[2] or "", cwd):
                roles = {Role.LOOK if role is Role.UNKNOWN else role for role in self._roles(call, 1)}
                yield Command(replace(call, start=found.start(), end=found.end()), frozenset(roles))

    def _roles(self, call: Call, depth: int) -> set[Role]:
        call = _plain(call)
        line = " ".join((call.program, *call.words[1:60]))[:600]
        role = next((role for role, pattern in _ROLES if pattern.match(line)), None)
        if role is Role.INSTALL:
            return {Role.INSTALL_PROJECT if self._builds_project(call, line, depth) else role}
        if role in (None, Role.BUILD, Role.LOOK) and _LINTER.match(line):
            return {Role.LINT}
        if role:
            return {role}
        if call.program in _TASK_RUNNERS:
            return _task_roles(call)
        if scripts := scripts_run_by(call, self.files):
            if not scripts.bodies and call.program in ("yarn", "pnpm", "bun") and depth < _MAX_DEPTH:
                rest = call.words[call.words.index(scripts.asked[0]) :] if scripts.asked[0] in call.words else ()
                if rest and (roles := self._roles(replace(call, words=rest), depth + 1)) - {Role.UNKNOWN, Role.LOOK}:
                    return _with_name(roles, " ".join(scripts.asked)) if rest[0] == "build" else roles
                if Role.UNKNOWN in (roles := _with_name(set(), " ".join(scripts.asked))):
                    return _with_name(set(), " ".join(call.words[1:]))
                return roles
            return self._follow(" ".join(scripts.asked), "\n".join(scripts.bodies.values()), scripts.folder, depth)
        if targets := targets_made_by(call, self.files):
            makefile = targets.makefile
            lines = (
                line for name in makefile.reached(targets.asked) for line in makefile.rules.get(name, Rule()).recipe
            )
            roles = self._follow(
                " ".join(targets.asked), "\n".join(map(makefile.command, lines)), targets.folder, depth
            )
            if roles == {Role.UNKNOWN}:
                return {Role.TEST if "check" in targets.asked else Role.BUILD}
            return roles
        body = text_of(self.files, resolve(call.cwd, call.words[0])) if re.search(r"[./]", call.words[0]) else ""
        is_shell = call.program.endswith(".sh") or re.match(r"#!.*\b(?:ba)?sh\b", body)
        name = " ".join((*call.words[0].split("/")[-2:], *(word for word in call.words[1:3] if word.isalpha())))
        return self._follow(name, body if is_shell else "", call.cwd, depth)

    def _follow(self, name: str, body: str, cwd: str, depth: int) -> set[Role]:
        roles: set[Role] = set()
        if body and depth < _MAX_DEPTH and len(self._followed) < _MAX_FOLLOWED:
            self._followed.append(body[:_MAX_SCRIPT])
            for call in calls(body[:_MAX_SCRIPT], cwd):
                roles |= self._roles(call, depth + 1)
        return _with_name(roles, name)

    def _builds_project(self, call: Call, line: str, depth: int) -> bool:
        """An install that also compiles or copies the sources goes stale when they change."""
        if re.match(_JS, line):
            if re.search(r" (?:--ignore-scripts|-g|--global)\b", line):
                return False
            scripts = package_scripts(self.files, call.cwd)
            hooks = "\n".join(scripts.get(name, "") for name in ("install", "postinstall", "prepare"))
            return Role.BUILD in self._follow("", hooks, call.cwd, depth)
        for option, path in zip(call.words, call.words[1:], strict=False):
            if option in ("-r", "--requirement") and re.search(
                r"(?m)^\.", text_of(self.files, resolve(call.cwd, path))
            ):
                return True
        manifests = (text_of(self.files, resolve(call.cwd, name)) for name in ("pyproject.toml", "setup.py"))
        return bool(_PROJECT_INSTALL.match(line)) and any(map(_COMPILED.search, manifests))


def _plain(call: Call) -> Call:
    """Without `sudo`, `python -m` and the like."""
    words = list(call.words)
    while len(words) > 1:
        program = posixpath.basename(words[0])
        interpreted = _INTERPRETER.fullmatch(program) and not {"-c", "-e", "-r", "--test"} & set(words[1:3])
        if words[:2] in (["go", "tool"], ["go", "run"], ["pnpm", "dlx"], ["yarn", "dlx"], ["composer", "exec"]):
            rest = words[2:]
        elif program in _PREFIXES or interpreted or re.match(r"\w+=", words[0]):
            rest = words[1:]
        else:
            break
        while rest and (rest[0].startswith("-") or re.match(r"\w+=", rest[0])):
            rest = rest[
                2 if rest[0] in ("-W", "-X", "-d", "-u") and program != "python" or rest[0] in ("-W", "-X") else 1 :
            ]
        if not rest or rest[0].startswith("<("):
            break
        words = rest
    return replace(call, words=tuple(words))


def _task_roles(call: Call) -> set[Role]:
    tasks = [
        task
        for word in call.words[1:]
        if word[:1] != "-" or "=" in word or word[:2] == "-e"
        for task in word.removeprefix("-e").split(",")
    ]
    roles = {role for task in tasks if "/" not in task and (role := role_by_name(task))}
    if not roles and any(re.fullmatch(r"publish|deploy|release|upload", task) for task in tasks):
        return {Role.PUBLISH}
    return roles or {Role.TEST if call.program in ("tox", "nox") or call.words == ("rake",) else Role.UNKNOWN}


def _with_name(roles: set[Role], name: str) -> set[Role]:
    """What a task does, from what its commands do and from its name."""
    named = role_by_name(name)
    if named in CHECKS or (Role.TEST in roles and not re.search(r"publish|deploy|release", name)):
        # A test may push to a repository of its own, and a script may use Docker only where it finds it.
        if not roles & CHECKS and Role.DOCKER in roles:
            return {Role.DOCKER}
        if roles & {Role.REPORT} and roles <= {Role.REPORT, Role.INERT, Role.LOOK}:
            return {Role.REPORT}
        return roles & CHECKS or {named or Role.TEST}
    if not roles - {Role.UNKNOWN, Role.INERT, Role.LOOK} and re.match(r"(?:\S+ )?(?:publish|deploy)(?:\.\w+)?$", name):
        return {Role.PUBLISH}
    if Role.UNKNOWN in roles or not roles:
        return roles - {Role.UNKNOWN} | {named or Role.UNKNOWN}
    return roles | {Role.LOOK} if roles == {Role.INERT} else roles
