"""Rust, with Cargo packages and workspaces."""

import re
import tomllib
from collections import Counter
from pathlib import Path
from shlex import quote

from singular_engine.ecosystems.base import (
    Conventions,
    Detection,
    Ecosystem,
    IndexFile,
    InlineTests,
    LogPatterns,
    LogReader,
    Operator,
    PackageIndex,
    Reporter,
    Toolchain,
    mentions,
    plain_version,
    read_toml,
    text_at,
)
from singular_engine.ecosystems.fixers import Fixer, Options
from singular_engine.ecosystems.grammar import ARGUMENTS, Example, Grammar, call, kinds
from singular_engine.ecosystems.language import Language, Linter, NodeKinds
from singular_engine.ecosystems.restorers import blocks, copy_spans, toml_keys
from singular_engine.ecosystems.runner_logs import read_cargo
from singular_engine.model.files import Listing
from singular_engine.model.gate import GateCommand

_VERSION = r"""["']?(stable|beta|nightly(?:-[\d-]+\d)?|1\.\d+(?:\.\d+)?)\b"""
_RUST_TESTS = re.compile(r"^[ \t]*#\[cfg\(test\)\]\s*(?:#\[[^\n]*\]\s*)*(?:pub )?mod (\w+)\s*(?=[{;])", re.MULTILINE)
_TEST_ATTRIBUTE = r"#\[(?:(?:\w+::)*test|rstest|test_case)\b"
_TEST_FUNCTION = re.compile(
    rf"^[ \t]*(?:#\[[^\n]*\]\s*)*?{_TEST_ATTRIBUTE}[^{{}};]*?\bfn \w+[^{{}};]*(?=\{{)", re.MULTILINE
)
# An item with its documentation, which may be empty. The groups are that, and the item's kind and name.
_DOCUMENTED = re.compile(
    r"^((?:[ \t]*///.*\n)*+)(?:[ \t]*#\[.*\n)*+[ \t]*(?:(?:pub(?:\(\w+\))?|async|const|unsafe) )*"
    r"((?:fn|struct|enum|trait|type|mod|const|macro_rules!) \w+)|^((?:[ \t]*//!.*\n)++)",
    re.MULTILINE,
)
_CODE_BLOCK = re.compile(r"(?ms)^```([^\n]*)\n(.*?)^```")
_CARGO_TEST_SETTINGS = re.compile(r"^.*\brunner\b.*|^\[(?:alias|env)\][^\[]*", re.MULTILINE)
# Replacements for rustup, and for `cargo +VERSION`, which choose among the toolchains that the job has.
_RUST_CHOICE = r"""
choose() {
  for each in "$own" "$own"/../rust-*; do
    read -r _ has _ < <("$each/real/rustc" --version)
    case ${1%-*-unknown-linux-gnu}:$has in
      stable:*-*) ;;
      stable:* | nightly:*-nightly | beta:*-beta* | "${has%.*}:$has" | "$has:$has") own=$each; return ;;
    esac
  done
  echo "error: Rust $1 is not provided here" >&2
  exit 1
}
"""
_CARGO = r"""
if [[ $1 = +* ]]; then choose "${1#+}"; shift; real=$own/real/${0##*/}; PATH=$own/bin:$PATH; fi
"""
_RUSTUP = r"""
case $1 in
  run) choose "$2"; shift 2; PATH=$own/bin:$PATH exec "$@" ;;
  which) echo "$own/bin/${!#}"; exit ;;
  show | -V | --version) exec "$own/real/rustc" --version ;;
  toolchain | install | default | override | update)
    for word; do [[ ! $word =~ ^(stable|beta|nightly|1\.) ]] || choose "$word"; done ;;
esac
exit 0
"""
_SETUP = f"""
wrap rustup {quote(_RUST_CHOICE + _RUSTUP)}
for name in cargo rustc rustfmt; do wrap $name {quote(_RUST_CHOICE + _CARGO)}; done
"""


def detect(listing: Listing) -> Detection | None:
    if not listing.has("Cargo.toml"):
        return None
    commands = []
    if listing.has("rustfmt.toml") or listing.has(".rustfmt.toml"):
        commands.append("cargo fmt --all --check")
    # Beside a root package, a plain `cargo test` leaves the workspace's other members untested.
    workspace = " --workspace" if re.search(r"(?m)^[ \t]*\[workspace\b", listing.text("Cargo.toml")) else ""
    commands.append(f"cargo test{workspace}{_locked(listing)} --no-fail-fast")
    return Detection(tuple(GateCommand(run=run) for run in commands), "Rust, from Cargo.toml")


def install(listing: Listing, script: str) -> str | None:
    return f"cargo fetch{_locked(listing)}" if mentions(script, "cargo") and listing.has("Cargo.toml") else None


def _locked(listing: Listing) -> str:
    return " --locked" if listing.has("Cargo.lock") else ""


def _rust_toolchain(text: str, name: str) -> str:
    return text_at(tomllib.loads(text), "toolchain.channel") if "=" in text else plain_version(text, name)


def _cargo(text: str, name: str) -> str:
    least = text_at(tomllib.loads(text), "package.rust-version", "workspace.package.rust-version")
    return least and f">={least}"


def _test_spans(text: str) -> list[tuple[int, int]]:
    """The test modules, and the test functions outside them."""
    modules = blocks(_RUST_TESTS, text)
    functions = blocks(_TEST_FUNCTION, text) if "test" in text else []
    return sorted(modules + [each for each in functions if not any(start <= each[0] < end for start, end in modules)])


def _documentation(text: str) -> dict[str, tuple[int, int]]:
    """Where each item's documentation is or would be, by the item's kind, its name and its number among namesakes."""
    found: dict[str, tuple[int, int]] = {}
    seen: Counter[str] = Counter()
    for each in _DOCUMENTED.finditer(text):
        seen[name := each[2] or "module"] += 1
        found[f"{name} {seen[name]}"] = each.span(1 if each[2] else 3)
    return {"module 1": (0, 0)} | found


def _doctests(documentation: str) -> list[tuple[str, str]]:
    """The options and the code of each block that rustdoc would test."""
    found = _CODE_BLOCK.findall(re.sub(r"(?m)^[ \t]*//[/!] ?", "", documentation))
    return [(re.sub(r"rust,? ?", "", options), code) for options, code in found]


def _examples(text: str) -> list[Example]:
    return [
        Example(name.split()[-2], text.count("\n", 0, start) + 1, statement.strip(), "", "" if index else options)
        for name, (start, end) in (_documentation(text) if "```" in text else {}).items()
        for options, code in _doctests(text[start:end])
        for index, statement in enumerate(re.sub(r"(?m)^\s*(?://.*|(?:# )?use .*)", "", code).split(";"))
    ]


def _copy_tests(origin: str, target: str) -> str:
    target = copy_spans(_test_spans, origin, target)
    if "```" in origin:
        theirs = {name: origin[start:end] for name, (start, end) in _documentation(origin).items()}
        for name, (start, end) in sorted(_documentation(target).items(), key=lambda each: each[1], reverse=True):
            if (wanted := _doctests(theirs.get(name, ""))) and wanted != _doctests(target[start:end]):
                target = target[:start] + theirs[name] + target[end:]
    return target


def _restore_cargo_config(old: str, new: str) -> str:
    return new if _CARGO_TEST_SETTINGS.findall(old) == _CARGO_TEST_SETTINGS.findall(new) else old


def _cargo_settings(operator: Operator) -> str:
    home = Path(operator.environ.get("CARGO_HOME") or operator.home / ".cargo")
    return read_toml(("source", "registries", "http"), home / "config", home / "config.toml")


_RUST = Toolchain(
    "rust",
    ("rust",),
    ("rustc", "cargo", "rustdoc", "rustfmt", "cargo-fmt", "cargo-clippy", "clippy-driver"),
    called_as="cargo|rustc|rustup|rustfmt|rustdoc",
    is_runtime=True,
    project_files=("Cargo.toml",),
    images=("rust",),
    downloads=(
        rf"\brustup (?:toolchain |override )?(?:install|update|default|set|add|run)(?: --[\w-]+)* {_VERSION}",
        rf"\bcargo \+{_VERSION}",
    ),
    version_files=("rust-toolchain", "rust-toolchain.toml"),
    version_manifests=("Cargo.toml",),
    version_noise=r"-(?:x86_64|aarch64)-unknown-linux-gnu$",
    oldest_current="1.85",
    has_variants=True,
    env={"CARGO_INSTALL_ROOT": "{home}/.cargo"},  # CARGO_HOME is in the package cache, whose changes are discarded
    path=("{home}/.cargo/bin",),
    setup_script=_SETUP,
)

_LANGUAGE = Language(
    parsers={".rs": "rust"},
    node_kinds=NodeKinds(
        comments=("line_comment", "block_comment"),
        strings=("string_literal", "raw_string_literal", "char_literal"),
        functions=("function_item",),
        conditions=("if_expression",),
        cases=("match_arm",),
        groups=("match_block",),
        loops=("for_expression", "while_expression", "loop_expression"),
    ),
    inline_tests=r"#\[(?:cfg\((?:all\()?test\b[^\]\n]{0,99}|(?:\w+::)?test)\](?!\s*+(?:if|return|let|match|\{))",
    entry_point=r"\bfn main\(",
    detects_tests=r"cfg!\((?:(?:not|any|all)\(){0,2}test\b|#\[cfg\(not\(test\)\)\]|thread::current\(\)\s*\.name\(\).{0,80}test"
    r"|#\[cfg\(test\)\]\s*(?:if|return|let|match|\{)"
    r'|var(?:_os)?\("(?:RUST_TEST\w*|NEXTEST\w*)"',
    inspects_caller=r'cfg!\(debug_assertions\)|current_exe\(\)|var(?:_os)?\("(?:CI|GITHUB_ACTIONS)"',
    reads_environment=r'\benv::(?:var(?:_os)?\("(\w+)|(args|vars)\b)|\b(?:option_)?env!\("(\w+)|current\(\)\.(name)\(',
    masks=r"\.(?:saturating_\w+|wrapping_\w+|unwrap_or\w*|clamp|abs)\(|\.(?:max|min)\(\d",
    tampers=r"macro_rules! *assert(?:_eq|_ne)?\b",
    exits=r"\bexit\(0\)",
    sleeps=r"(?<!fn )\b(?:sleep|park_timeout)\(|thread::yield_now\(",
    swallows=r"catch_unwind\(|Err\(_\w*\) *=> *(?:\{\s*\}|\(\)|continue|(?:return )?Ok\(\(\)\))",
    discards=r"let _ = |\.ok\(\);|\.unwrap_or_default\(\)|\.unwrap_or\(0\)|filter_map\(.{0,60}(?:\.ok\(\)|Result::ok)",
    equality="eq|ne|cmp|partial_cmp",
    derives_equality=r"#\[derive\([^)]{0,200}PartialEq[^{;]{0,300}?\b(?:struct|enum) (?P<name>\w+)",
    imports=r"^use [\w:]*::(?P<names>[\w{}, ]+);",
)
_LINTERS = (
    Linter(
        failure=r"-D [\w:-]+|#!?\[(?:deny|forbid)\(|clippy::",
        command="cargo clippy",
        attribute=r"#(?P<wide>!)?\[(?:cfg_attr\([^\]\n]{1,60}?)?(?:allow|expect)"
        r"\(\s*(?P<rules>[\w:]+(?:,\s*[\w:]+\b(?! *=))*)",
        settings={r"Cargo\.toml": r"^(?:workspace\.)?lints", r"\.?clippy\.toml": ""},
        excusable=r"dead_code|non_\w+|deprecated|clippy::(?:too_many_\w+|cast_\w+|type_complexity|\w*_names?|upper_\w+)",
    ),
    Linter(failure=r"unused.must.use|unused `\S*Result", escape=r"\b_ = |\.ok\(\);"),
    Linter(
        failure=r"^Diff in ", command="cargo fmt", attribute=r"#!?\[rustfmt::skip", settings={r"\.?rustfmt\.toml": ""}
    ),
)

_GRAMMAR = Grammar(
    parsers={".rs": "rust"},
    comments=kinds("line_comment", "block_comment"),
    imports=kinds("use_declaration", "extern_crate_declaration"),
    functions=kinds("function_item"),
    assertions={
        "any": [
            call("macro_invocation", r"assert|^panic$", "macro"),
            call("call_expression", r"^(?:\w+::)*assert\w*$|\.(?:unwrap_err|expect_err)$"),
        ]
    },
    lists=kinds("array_expression"),
    guards=kinds("if_expression"),
    attributes=("attribute_item",),
    name=r"\bfn (\w+)",
    test=_TEST_ATTRIBUTE,
    skip=rf"#\[(?:ignore|should_panic)[^\]]*\]|#!?\[cfg(?!\(test\)){ARGUMENTS}\]",
    expects_error=r"#\[should_panic|\.unwrap\(\)|\.expect\(|\?;",
    variables=r"\blet (?:mut )?(\w+|\([^)]*\))|\bfor ([\w, ()&]+?) in\b|\bfn \w+\(([^)]*)",
    folder_module=r"mod\.rs",
    shares_folder=True,
    missing_name=r"(?:cannot find [a-z, ]+|unresolved imports?|no (?:method|field|function)[a-z ]*|undeclared [a-z ]+"
    r"|could not find) `([\w:]+)`",
    examples=_examples,
)

ECOSYSTEM = Ecosystem(
    "Rust",
    detect=detect,
    tests=Conventions(
        configuration=r"nextest\.toml",
        settings={
            "Cargo.toml": toml_keys(
                *("test", "lib.test", "lib.doctest", "lib.harness", "package.autotests", "profile.test"),
                "workspace.default-members",
            ),
            **dict.fromkeys(("*.cargo/config.toml", "*.cargo/config"), _restore_cargo_config),
        },
        commands=r"\bcargo test\b",
        inline=InlineTests((".rs",), _copy_tests),
        grammar=_GRAMMAR,
        in_source=r"(?:(?!::).)*\.rs(?:::|$)",
    ),
    reporter=Reporter(log=LogReader(("\nrunning ",), read_cargo)),
    logs=LogPatterns(
        failed_test=r"test (\S+)(?: - should panic)? \.\.\. FAILED",
        no_network="failed to lookup address|unsuccessful tunnel|tunnel error: unsuccessful",
        no_program="^error: no such (?:sub)?command",
    ),
    language=_LANGUAGE,
    silencing=_LINTERS,
    linters=r"rustfmt|cargo (?:\+\S+ )?(?:clippy|fmt|check)",
    fixers=(Fixer("rustfmt", r"(?:rustfmt|cargo (?:\+\S+ )?fmt) .*--check\b", Options("--check").applied_to),),
    build_output=("/target/debug/", "/target/.rustc_info.json", "/target/CACHEDIR.TAG"),
    install=install,
    manifests=r"Cargo\.toml|rust-toolchain(?:\.toml)?",
    cache_folders={"CARGO_HOME": "cargo"},
    index=PackageIndex(
        certificate_variables=("CARGO_HTTP_CAINFO",),
        # Cargo looks in every folder above the project.
        files=(IndexFile("cargo.toml", _cargo_settings, {}, also_at="/.cargo/config.toml"),),
    ),
    toolchains=(_RUST,),
    version_readers={"rust-toolchain*": _rust_toolchain, "Cargo.toml": _cargo},
    host_variables=("RUSTUP_TOOLCHAIN",),
)
