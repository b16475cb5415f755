"""The ecosystems whose gate is not detected yet, database servers, and conventions that many languages share."""

import json

from singular_engine.ecosystems.base import (
    TEST_CLASS,
    Conventions,
    Ecosystem,
    LogPatterns,
    TaskRunner,
    Toolchain,
    by_pattern,
    first_match,
    text_at,
)
from singular_engine.ecosystems.language import Language, Linter
from singular_engine.ecosystems.restorers import JsonKeys

# The channel's Ruby has a gemrc that overrides GEM_HOME, and calls the compiler that built it by its full name.
_RUBY_SETUP = r"""
printf 'gemhome: "%s"\n' "$own/gems" > "$own/gemrc"
mkdir -p "$own/gems/bin"
ln -s "$from/ruby" "$own/gems/bin/ruby"
for name in cc gcc c++ g++ cpp ar as ld nm ranlib strip; do
  if found=$(type -P $name); then ln -s "$found" "$own/bin/$(uname -m)-conda-linux-gnu-$name"; fi
done
"""
_RUBY_TOOLCHAIN = Toolchain(
    "ruby",
    ("ruby",),
    ("ruby", "gem", "bundle", "bundler", "rake", "irb", "erb", "rdoc"),
    called_as="ruby|gem|bundle|bundler|rake|rspec|rubocop",
    is_runtime=True,
    project_files=("Gemfile",),
    images=("ruby",),
    version_files=(".ruby-version",),
    version_manifests=("Gemfile",),
    version_noise=r"^ruby-|(?<=\d)-?p\d+$",
    oldest_current="3.4",
    preferred="3",
    env={"GEM_HOME": "{own}/gems", "GEMRC": "{own}/gemrc"},
    path=("{own}/gems/bin",),
    setup_script=_RUBY_SETUP,
)

RUBY = Ecosystem(
    "Ruby",
    tests=Conventions(
        files=r".+[._](?:spec|cy|e2e|e2e-spec)\.rb",
        configuration=r"\.rspec(?:-local)?|\.simplecov|(?:spec|rails|test)_helper\.rb",
        commands=r"\brspec\b",
        runners=("rspec",),
    ),
    logs=LogPatterns(no_module=r"cannot load such file -- '?([\w@][\w@./-]*)"),
    linters="rubocop|standardrb",
    task_runners=(TaskRunner("rake", ("Rakefile",), skip_lint=True),),
    manifests=r"Gemfile|[^/]+\.gemspec|\.ruby-version",
    toolchains=(_RUBY_TOOLCHAIN,),
    version_readers={"Gemfile": by_pattern(r"""^ruby[ (]+['"]([^'"\n]*)""")},
    host_variables=("RBENV_VERSION",),
    version_managers={"rbenv": "RBENV_ROOT"},
)

_PHP_TOOLCHAIN = Toolchain(
    "php",
    ("php",),
    ("php", "composer", "phpize", "php-config"),
    called_as="php|composer|phpunit",
    is_runtime=True,
    project_files=("composer.json",),
    images=("php",),
    version_files=(".php-version",),
    version_manifests=("composer.json",),
    oldest_current="8.4",
    extras=("composer",),
    env={"COMPOSER_HOME": "{home}/.composer"},
    path=("{home}/.composer/vendor/bin",),
)

PHP = Ecosystem(
    "PHP",
    tests=Conventions(
        files=rf"{TEST_CLASS}\.php",
        configuration=r"phpunit(?:\.dist)?\.xml(?:\.dist)?|Pest\.php",
        settings={"composer.json": JsonKeys(("scripts.test",))},
        runners=("phpunit",),
    ),
    linters="phpcs|php-cs-fixer|phpstan|psalm",
    task_runners=(TaskRunner("composer", skip_lint=True),),
    manifests=r"composer\.json",
    cache_folders={"COMPOSER_CACHE_DIR": "composer"},
    toolchains=(_PHP_TOOLCHAIN,),
    version_readers={"composer.json": lambda text, _: text_at(json.loads(text), "require.php")},
)


def _global_json(text: str, name: str) -> str:
    """It may hold comments, so it is not read as JSON."""
    version = first_match(r'"version"\s*:\s*"([^"]*)"', first_match(r'"sdk"\s*:\s*\{([^{}]*)', text))
    policy = first_match(r'"rollForward"\s*:\s*"(\w*)"', text).lower().removeprefix("latest")
    return version and {"major": ">=", "minor": "^", "feature": "~"}.get(policy, "") + version


_DOTNET_TOOLCHAIN = Toolchain(
    "dotnet",
    ("dotnet-sdk",),
    ("dotnet",),
    called_as="dotnet",
    is_runtime=True,
    images=("sdk",),
    version_files=("global.json",),
    other_names=("dotnet-core",),
    preferred="8 || 10",
    extras=("dotnet-aspnetcore",),
    bin="lib/dotnet",
    root="lib/dotnet",
    env={"DOTNET_ROOT": "{root}", "DOTNET_NOLOGO": "1", "DOTNET_CLI_TELEMETRY_OPTOUT": "1"},
    path=("{home}/.dotnet/tools",),
)

DOTNET = Ecosystem(
    ".NET",
    tests=Conventions(files=rf"{TEST_CLASS}\.(?:cs|fs|vb)", configuration=r".+\.runsettings|xunit\.runner\.json"),
    logs=LogPatterns(no_network="error NU1301"),
    linters="dotnet format",
    manifests=r"[^/]+\.(?:cs|fs|vb)proj|Directory\.(?:Packages|Build)\.props|packages\.(?:config|lock\.json)",
    cache_folders={"NUGET_HTTP_CACHE_PATH": "nuget"},  # not the unpacked packages, which `--no-restore` must find again
    toolchains=(_DOTNET_TOOLCHAIN,),
    version_readers={"global.json": _global_json},
    host_variables=("DOTNET_ROOT",),
)

# The database servers that can replace a job's service containers.
_POSTGRESQL = (
    *("postgres", "initdb", "pg_ctl", "pg_isready", "pg_config", "pg_dump", "pg_dumpall", "pg_restore", "pgbench"),
    *("psql", "createdb", "createuser", "dropdb", "dropuser"),
)

DATABASES = Ecosystem(
    "Databases",
    toolchains=(
        Toolchain(
            "postgresql",
            ("postgresql",),
            _POSTGRESQL,
            called_as="psql|createdb|createuser|pg_isready",
            host_folders=("/usr/lib/postgresql/*/bin", "/usr/pgsql-*/bin"),
            server=True,
        ),
        # The version of the host's PostgreSQL does not say whether it has an extension.
        Toolchain("postgis", ("postgresql", "postgis"), _POSTGRESQL, channel_only=True, server=True),
        Toolchain("pgvector", ("postgresql", "pgvector"), _POSTGRESQL, channel_only=True, server=True),
        Toolchain(
            "mysql",
            ("mysql-server", "mysql-client"),
            ("mysqld", "mysql", "mysqladmin", "mysqldump"),
            preferred="8",
            host_folders=("/usr/sbin",),
            server=True,
        ),
        Toolchain("redis", ("redis-server",), ("redis-server", "redis-cli"), server=True),
    ),
)

_BY_LINE = ".sh .bash .rb .php .pl .lua .ex .c .h .cc .cpp .hpp .cs .swift .dart"
_LANGUAGE = Language(
    parsers=dict.fromkeys(_BY_LINE.split(), ""),
    comment=r"(?<!\S)(?:#(?!pragma|if|define|undef).*|//.*)|/\*(?=\s)(?s:.*?)(?:\*/|\Z)",
    detects_tests=r"defined\?\((?:RSpec|Minitest)|\.env\.test\?|\$\{?(?:BATS_\w+|MAKELEVEL)|defined\(.PHPUNIT",
    reads_environment=r"""\bgetenv\(["'](\w+)|\bENV\[["'](\w+)|\$\{?(MAKE\w+|PPID|CI)\b""",
    entry_point=r"\bmain *\(",
    tampers=r"\b__assert_(?:fail|rtn)\b|# *(?:define|undef) +(?:assert\b|NDEBUG)|\bsignal\( *SIGABRT",
    exits=r"\b_?[eE]xit\((?:0|EXIT_SUCCESS)\)",
    sleeps=r"\b(?:u?sleep|Sleep|sleep_for)[( ] *(?=[\w$])",
    swallows=r"rescue nil\b|catch *(?:\([^)\n]{0,80}\))?\s*\{\s*\}",
    discards=r"\|\| *(?:true\b|:$|exit 0)|set \+e\b",
)
_LINTERS = (
    Linter(
        failure=r"\bSC\d{4}\b",
        command="shellcheck",
        comment=r"shellcheck disable=(?P<rules>\w+(?:,\w+)*)",
        settings={r"\.shellcheckrc": ""},
        excusable="SC(?:109[01]|2016|2034)",
    ),
    Linter(
        failure=r"\[-Werror[=,]",
        attribute=r'#pragma (?:GCC|clang) diagnostic (?:ignored|warning) +"-W(?P<rules>[\w-]+)',
    ),
    Linter(
        failure=r"offenses? detected|FOUND \d+ ERROR|\[ERROR\] Found|warning:.*\[[\w,.-]+\]|(?:error|warning) C[AS]\d+",
        command="rubocop|phpstan|phpcs|clang-tidy|swiftlint",
        comment=r"(?:rubocop:(?:disable|todo)|swiftlint:disable\S*|phpcs:(?:ignore|disable)|@phpstan-ignore\S*"
        r"|@psalm-suppress|NOLINT\w*)(?:[ (](?P<rules>[\w/.-]+))?",
        attribute=r"#pragma warning[ (]+disable",
        settings={r"\.rubocop[\w.]*\.yml|phpstan[\w.-]*\.neon[.\w]*|\.clang-tidy|\.swiftlint\.yml": ""},
    ),
    Linter(failure=r"(?i:coverage.{0,80}(?:below|less than))", settings={r"\.?codecov\.ya?ml": ""}, names_files=False),
)
SHARED = Ecosystem(
    "Others",
    tests=Conventions(
        files=r"(?:tests?|test[-_].+|.+[-_.](?:tests?|unittest))\.\w+|.+[._](?:spec|cy|e2e|e2e-spec)\.(?:lua|cr|sh)"
        rf"|{TEST_CLASS}\.(?:swift|m|hs)|.+_SUITE\.erl|.+\.Tests\.ps1"
        r"|.+\.(?:bats|snap|ambr|golden|feature|t|robot|expected|tftest\.hcl)"
        r"|.+\.(?:approved|verified|expected|golden)\.\w+"
        r"|(?:expected|golden)(?:[-_.].*)?(?<!\.py)(?<!\.js)(?<!\.ts)(?<!\.go)",
        configuration=r"(?:spec|rails|test)_helper\.exs|dart_test\.yaml|\.proverc|\.busted|\.shellspec"
        r"|setup_suite\.bash|\.env\.test(?:ing)?",
        commands=r"\bbats\b",
        runners=("bats",),
    ),
    logs=LogPatterns(
        failed_test=r"not ok \d+ (?:- )?(.+)",
        other_failure=r"Segmentation fault|Found \d+ errors?\b",
        no_network="Temporary failure in name resolution|Name or service not known|Could not resolve (?:host|proxy)"
        "|Network is unreachable|CONNECT tunnel failed",
    ),
    language=_LANGUAGE,
    silencing=_LINTERS,
    linters="typos|markdownlint(?:-cli2?)?|yamllint|actionlint|hadolint|shellcheck|shfmt|swiftlint|luacheck|tflint"
    "|mix (?:format|credo|dialyzer)|(?:dart|flutter) (?:analyze|format)|terraform fmt",
    task_runners=(
        TaskRunner("just", ("justfile", "Justfile", ".justfile"), skip_lint=True),
        TaskRunner("task", ("Taskfile.yml", "Taskfile.yaml"), skip_lint=True),
    ),
    manifests=r"[^/]+\.lock|mix\.exs|pubspec\.yaml|Podfile|Package\.(?:swift|resolved)|[^/]+\.cabal|stack\.yaml"
    r"|cpanfile|\.tool-versions|\.gitmodules",
    cache_folders={"XDG_CACHE_HOME": "xdg"},  # Yarn 1, Corepack, Maven (by its ~/.mavenrc) and many others
    host_variables=("CONDA_PREFIX",),
    version_managers={"asdf": "ASDF_DATA_DIR", "mise": "MISE_DATA_DIR"},
)
