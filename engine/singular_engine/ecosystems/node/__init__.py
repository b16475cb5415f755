"""JavaScript and TypeScript, on Node, Bun or Deno."""

import fnmatch
import json
import re
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from shlex import quote
from typing import Any

from singular_engine.ecosystems.base import (
    Conventions,
    Detection,
    Ecosystem,
    IndexFile,
    InlineTests,
    LogPatterns,
    Operator,
    PackageIndex,
    Reporter,
    ReportRequest,
    TaskRunner,
    Toolchain,
    first_match,
    mentions,
    read_pairs,
    text_at,
    text_of,
)
from singular_engine.ecosystems.node.fixers import FIXERS, LOCK_FIXERS
from singular_engine.ecosystems.node.grammar import GRAMMAR
from singular_engine.ecosystems.node.language import LANGUAGE, LINTERS
from singular_engine.ecosystems.restorers import JsonKeys, blocks, copy_spans, spans, toml_keys
from singular_engine.ecosystems.shell import FOLDER_OPTIONS, Call, calls, operands_of, option_value, resolve
from singular_engine.errors import ConfigurationError
from singular_engine.model.files import Files, Listing
from singular_engine.model.gate import GateCommand

_LOCKS = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package-lock.json": "npm", "npm-shrinkwrap.json": "npm"}
_NEEDS = ("dependencies", "devDependencies", "optionalDependencies", "workspaces")
_PROGRAMS = "node|npm|npx|pnpm|yarn|corepack|jest|vitest|mocha|ava|tap|tsc|tsx|eslint|prettier|biome|turbo|nx"
_CHECKS = ("lint", "typecheck", "type-check")
_REWRITES = re.compile(r"--(fix|write)\b")
_GIT_HOOKS = re.compile(r"husky|lefthook|simple-git-hooks|patch-package|is-ci|only-allow|^git config|^exit")
# npm's placeholder, and the other ways of saying that there are no tests.
_NO_TESTS = re.compile(r"""(echo\b("[^"]*"|'[^']*'|[^&|;"'])*+(&&|;)?\s*)?(exit \d+|true|:)?""")
_LTS_NAMES = "argon boron carbon dubnium erbium fermium gallium hydrogen iron jod krypton"
_QUIET_NODE = r"""
[[ $NODE_OPTIONS = *UNDICI-EHPA* ]] || export NODE_OPTIONS="--disable-warning=UNDICI-EHPA $NODE_OPTIONS"
"""
# Some releases warn, each time they start, that their use of a proxy is experimental. Older ones lack the option.
_SETUP = f"""
if [[ $(https_proxy=http://localhost "$own/bin/node" -e 0 2>&1) = *UNDICI-EHPA* ]]; then
  wrap node {quote(_QUIET_NODE)}
fi
"""
_NPM_KEYS = r"(?:@[\w.-]+:)?registry|cafile|strict-ssl"
_RC_LINES = re.compile(
    r"""^[ \t"]*(?:script-?shell|node-?options|ignore-scripts|if-present|shell-?emulator)\b.*\n?""", re.I | re.M
)
_IN_SOURCE_TESTS = re.compile(r"\bif *\(import\.meta\.vitest\) *(?=\{)")
_VITE = re.compile(r"\btest *: *(?=\{)")


@dataclass(frozen=True)
class _Installer:
    program: str
    install: str
    reason: str
    env: dict[str, str] = field(default_factory=dict)


def detect(listing: Listing) -> Detection | None:
    package = _package(listing)
    written = package.get("scripts")
    scripts = {name: run for name, run in written.items() if isinstance(run, str)} if isinstance(written, dict) else {}
    if _NO_TESTS.fullmatch(scripts.get("test", "").strip()):
        return None
    installer = _installer(listing, package)
    checks = [name for name in _CHECKS if name in scripts and not _REWRITES.search(scripts[name])]
    env = {"CI": "true", **installer.env}  # CI keeps test runners out of watch mode
    runs = [*(f"{installer.program} run {name}" for name in checks), f"{installer.program} test"]
    reason = f"Node with {installer.reason}, from the scripts in package.json"
    return Detection(tuple(GateCommand(run=run, env=env) for run in runs), reason)


def install(listing: Listing, script: str) -> str | None:
    if not mentions(script, _PROGRAMS) or not listing.has("package.json"):
        return None
    package = _package(listing)
    installer = _installer(listing, package)
    # Yarn 2 and later run no script before an install, even an empty one.
    needed = installer.env or any(package.get(key) for key in _NEEDS) or listing.has("pnpm-workspace.yaml")
    return installer.install if needed else None


def install_hooks(call: Call, line: str, files: Files) -> str:
    """The package's install scripts, unless they only set up git hooks."""
    if call.program not in ("npm", "pnpm", "yarn", "bun") or re.search(r" (?:--ignore-scripts|-g|--global)\b", line):
        return ""
    scripts = package_scripts(files, call.cwd)
    hooks = "\n".join(scripts.get(name, "") for name in ("preinstall", "install", "postinstall", "prepare"))
    return "" if all(each.inert or _GIT_HOOKS.search(" ".join(each.words)) for each in calls(hooks)) else hooks


def _package(listing: Listing) -> dict[str, Any]:
    try:
        package = json.loads(listing.text("package.json") or "{}")
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(
            f"package.json: this is not valid JSON ({error}). "
            "Fix it, or set `gateCommand` and `prewarm` in singular.config.json."
        ) from None
    return package if isinstance(package, dict) else {}


def _installer(listing: Listing, package: dict[str, Any]) -> _Installer:
    declared, _, version = str(package.get("packageManager", "")).partition("@")
    locks = {program: lock for lock, program in _LOCKS.items() if listing.has(lock)}
    program = declared if declared in _LOCKS.values() else next(iter(locks), "npm")
    locked = program in locks
    reason = f"{program} ({locks[program]})" if locked else program
    if program == "npm":
        return _Installer("npm", f"npm {'ci' if locked else 'install --no-package-lock'} --no-audit --no-fund", reason)
    if program == "pnpm":
        # Without CI, pnpm asks before it replaces node_modules.
        return _Installer("pnpm", f"CI=true pnpm install --{'' if locked else 'no-'}frozen-lockfile", reason)
    if version.startswith("1.") or not (version or listing.has(".yarnrc.yml")):
        return _Installer("yarn", f"yarn install --{'frozen' if locked else 'no'}-lockfile --non-interactive", reason)
    # A Yarn that is not checked in comes from Corepack. Its packages must stay in the checkout to reach the gate.
    yarn = "corepack yarn" if version and "yarnPath" not in listing.text(".yarnrc.yml") else "yarn"
    step = f"YARN_ENABLE_GLOBAL_CACHE=false {yarn} install --{'' if locked else 'no-'}immutable"
    return _Installer(yarn, step, reason.replace("yarn", "yarn berry", 1), {"YARN_ENABLE_GLOBAL_CACHE": "false"})


@dataclass(frozen=True)
class Scripts:
    """A call that runs scripts of a package.json."""

    folder: str
    bodies: dict[str, str]  # by name, in the order in which they run, with their pre and post scripts
    asked: tuple[str, ...]
    arguments: tuple[str, ...]
    everywhere: bool  # in workspaces too


def scripts_run_by(call: Call, files: Files) -> Scripts | None:
    operands = operands_of(call.words[1:])
    if call.program in ("run-s", "run-p", "npm-run-all", "turbo", "lerna"):
        patterns, arguments = [word for word in operands if word != "run"], []
    elif call.program in ("npm", "pnpm", "yarn", "bun") and operands:
        if operands[0] in ("run", "run-script"):
            operands = operands[1:]
        elif call.program == "bun" or (call.program == "npm" and operands[0] not in ("test", "t", "start")):
            return None
        if not operands:
            return None
        patterns = ["test" if operands[0] == "t" else operands[0]]
        rest = list(call.words[call.words.index(operands[0]) + 1 :])
        arguments = rest[rest.index("--") + 1 :] if "--" in rest else operands[1:] if call.program == "npm" else rest
    else:
        return None
    folder = resolve(call.cwd, option_value(call.words, FOLDER_OPTIONS) or ".")
    scripts = package_scripts(files, folder)
    asked = [name for pattern in patterns for name in fnmatch.filter(scripts, pattern) or [pattern]]
    names = [hook + name for name in asked for hook in ("pre", "", "post")]
    wide = ("-w", "-ws", "--workspace", "--workspaces", "-r", "--recursive", "--filter", "-F", "turbo", "lerna")
    everywhere = any(word.partition("=")[0] in wide for word in call.words)
    bodies = {name: scripts[name] for name in names if name in scripts}
    return Scripts(folder, bodies, tuple(asked), tuple(arguments), everywhere)


def package_scripts(files: Files, folder: str) -> dict[str, str]:
    try:
        scripts = json.loads(text_of(files, resolve(folder, "package.json")))["scripts"]
        return {name: body for name, body in scripts.items() if isinstance(body, str)}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return {}


def _package_json(text: str, name: str) -> str:
    package = json.loads(text)
    manager, _, pinned = text_at(package, "packageManager").lstrip("^").partition("@")
    if manager == name and pinned:
        return pinned.partition("+")[0]
    kinds = (kind for kind in ("runtime", "packageManager") if text_at(package, f"devEngines.{kind}.name") == name)
    return text_at(package, f"volta.{name}", *(f"devEngines.{kind}.version" for kind in kinds), f"engines.{name}")


def _pnpm_lock(text: str, name: str) -> str:
    """A pnpm refuses, or rewrites, a lock file in another release's format."""
    return {"5": "7", "6": "8", "9": "9 || 10"}.get(first_match(r"^lockfileVersion: *['\"]?(\d+)", text), "")


_TOOLCHAINS = (
    Toolchain(
        "node",
        ("nodejs",),
        ("node", "npm", "npx", "corepack"),
        called_as="node|npm|npx|corepack",
        is_runtime=True,
        project_files=("package.json",),
        images=("node",),
        version_files=(".nvmrc", ".node-version"),
        version_manifests=("package.json",),
        other_names=("nodejs",),
        version_aliases={"lts/*": "22 || 24 || 26", "lts": "22 || 24 || 26", "lts/-1": "22 || 24"}
        | {f"lts/{name}": str(4 + 2 * index) for index, name in enumerate(_LTS_NAMES.split())},
        oldest_current="24",
        preferred="22 || 24",
        env={"npm_config_prefix": "{own}/global", "NODE_USE_ENV_PROXY": "1", "COREPACK_ENABLE_DOWNLOAD_PROMPT": "0"},
        path=("{own}/global/bin",),
        setup_script=_SETUP,
    ),
    Toolchain(
        "pnpm",
        ("pnpm",),
        ("pnpm", "pnpx"),
        called_as="pnpm|pnpx",
        runs_on="node",
        version_manifests=("package.json", "pnpm-lock.yaml"),
        registry="npm",
        env={"PNPM_HOME": "{home}/.local/share/pnpm"},
        path=("{home}/.local/share/pnpm",),
    ),
    Toolchain(
        "bun",
        ("bun",),
        ("bun", "bunx"),
        called_as="bun|bunx",
        version_files=(".bun-version",),
        version_manifests=("package.json",),
        registry="npm",
        path=("{home}/.bun/bin",),
    ),
    Toolchain(
        "yarn",
        ("yarn",),
        ("yarn", "yarnpkg"),
        called_as="yarn",
        runs_on="node",
        version_manifests=("package.json",),
        version_aliases={"": "1", "classic": "1", "latest": "1", "stable": ">=4", "berry": ">=4"},
        registry="npm",
    ),
    Toolchain(
        "deno",
        ("deno",),
        ("deno",),
        called_as="deno",
        version_files=(".dvmrc",),
        env={"DENO_TLS_CA_STORE": "system,mozilla"},
        path=("{home}/.deno/bin",),
    ),
)


def _restore_rc(old: str, new: str) -> str:
    before = [line.strip() for line in _RC_LINES.findall(old)]
    if before == [line.strip() for line in _RC_LINES.findall(new)]:
        return new
    return "".join(f"{line}\n" for line in (*_RC_LINES.sub("", new).splitlines(), *before))


def _enable_reports(request: ReportRequest) -> dict[str, str]:
    preload = request.folder / "reporters/singular_report.cjs"
    preload.parent.mkdir(exist_ok=True)
    shutil.copyfile(Path(__file__).with_name(preload.name), preload)
    # Every Node allows --require here, whereas --test-reporter stops older ones and clashes with a project's own.
    return {"NODE_OPTIONS": f"--require {json.dumps(str(preload), ensure_ascii=False)}"}


def _npm_settings(operator: Operator) -> str:
    beside_node = (Path(folder).parent / "etc/npmrc" for folder in reversed(operator.path))
    paths = ("/etc/npmrc", *beside_node, operator.environ.get("NPM_CONFIG_GLOBALCONFIG"), operator.home / ".npmrc")
    return "".join(f"{key}={value}\n" for key, value in read_pairs(*paths).items() if re.fullmatch(_NPM_KEYS, key))


ECOSYSTEM = Ecosystem(
    "Node",
    detect=detect,
    tests=Conventions(
        files=r".+[._](?:spec|cy|e2e|e2e-spec)\.[cm]?[jt]sx?",
        configuration=r"(?:jest|vitest|playwright|cypress|ava|wdio|karma|web-test-runner|node)(?:[.-][\w-]+)*"
        r"\.(?:config|conf|workspace)\.\w+|(?:jest|vitest)[.-]setup\.\w+|setup-?[Tt]ests?\.\w+"
        r"|\.(?:mocharc|nycrc|c8rc|taprc)(?:\.\w+)?|mocha\.opts|jasmine\.json",
        autoloaded=r"(?:^|/)(?:__mocks__|node_modules)/",
        settings={
            "package.json": JsonKeys(("jest", "mocha", "ava", "tap", "nyc", "c8", "vitest", "jasmine")),
            "deno.json": JsonKeys(("test", "tasks.test")),
            "bunfig.toml": toml_keys("test"),
            "vite.config.*": partial(spans, partial(blocks, _VITE)),
            **dict.fromkeys((".npmrc", ".yarnrc", ".yarnrc.yml", "pnpm-workspace.yaml"), _restore_rc),
        },
        commands=r"\b(?:jest|vitest|mocha)\b|--test\b",
        runners=("jest", "vitest", "mocha", "ava", "playwright", "--test"),
        grammar=GRAMMAR,
        inline=InlineTests(tuple(GRAMMAR.parsers), partial(copy_spans, partial(blocks, _IN_SOURCE_TESTS))),
    ),
    reporter=Reporter(_enable_reports, joins={"NODE_OPTIONS": "{own} {ours}"}),
    logs=LogPatterns(
        failed_test=r"● (?!Console|Test suite failed)(.+)|✖ (?!failing tests|\d+ problem)(.+?) \([\d.]+m?s\)",
        other_failure=r"(?:FAIL|ERROR:) Coverage for |Jest: .*(?:coverage )?threshold|✖ \d+ problems?"
        r"|\S+\(\d+,\d+\): error TS|\[warn\] Code style| +\d+:\d+ +error |Vitest caught \d+ unhandled error",
        no_network="getaddrinfo (?:EAI_AGAIN|ENOTFOUND)|connect ENETUNREACH|tunneling socket could not be established",
        no_program=r"^npm (?:error|ERR!) (?:[Mm]issing script|could not determine executable)",
        # For an ES module, Node says "module" only of a file, and "package" of a dependency.
        no_module=r"Cannot find (?:module(?! '[^']*' imported from)|package) '?([\w@][\w@./-]*)",
    ),
    language=LANGUAGE,
    silencing=LINTERS,
    linters="eslint|tslint|oxlint|biome|prettier|standard|xo|stylelint|jshint|dprint|knip|svelte-check"
    r"|deno (?:lint|fmt|check)|(?:next|ng) lint|(?:vue-)?tsc\b.* --noEmit",
    fixers=FIXERS,
    lock_fixers=LOCK_FIXERS,
    task_runners=tuple(map(TaskRunner, ("nx", "gulp", "grunt"))),
    build_output=("node_modules/", ".nyc_output/"),
    install=install,
    manifests=r"package\.json|(?:package-lock|npm-shrinkwrap)\.json|pnpm-(?:lock|workspace)\.yaml|bun\.lockb|\.npmrc"
    r"|\.yarnrc(?:\.yml)?|\.pnpmfile\.cjs|patches/[^/]+\.patch|deno\.jsonc?|\.nvmrc|\.node-version",
    program_folders=("node_modules/.bin",),
    install_hooks=install_hooks,
    cache_folders={"npm_config_cache": "npm", "YARN_GLOBAL_FOLDER": "yarn"}
    | dict.fromkeys(("npm_config_store_dir", "pnpm_config_store_dir"), "pnpm"),
    cache_settings={"YARN_ENABLE_GLOBAL_CACHE": "false"}
    | dict.fromkeys(("npm_config_package_import_method", "pnpm_config_package_import_method"), "clone-or-copy"),
    index=PackageIndex(
        variables=(
            *("NPM_CONFIG_REGISTRY", "NPM_CONFIG_CAFILE", "YARN_REGISTRY", "YARN_NPM_REGISTRY_SERVER"),
            *("COREPACK_NPM_REGISTRY", "COREPACK_INTEGRITY_KEYS", "COREPACK_ENABLE_AUTO_PIN"),
        ),
        certificate_variables=("NODE_EXTRA_CA_CERTS",),
        files=(IndexFile("npmrc", _npm_settings, {"npm_config_globalconfig": "{folder}/npmrc"}),),
        forwarded=r"\w+_REGISTRY(?:_SERVER)?|npm_config_(?:globalconfig|cafile)",
    ),
    toolchains=_TOOLCHAINS,
    version_readers={"*.json": _package_json, "pnpm-lock.yaml": _pnpm_lock},
    host_variables=("NODENV_VERSION",),
    version_managers={"nodenv": "NODENV_ROOT"},
)
