"""Python's syntax, and the ways to silence its checks."""

from singular_engine.ecosystems.language import Language, Linter, NodeKinds

_RUNNER = r"""["'][^"'\n]{0,20}(?:pytest|unittest|doctest|nose2?\b)"""
# Reaches a name through a string, where no tool looks for it.
_BY_NAME = r"""\b(?:globals|locals|vars)\(\w*\)(?:\[|\.get\()|\b(?:[gs]etattr\([\w.]+, *|__import__\()["']\w+["']\)"""
_CALLS_TYPING_IMPORT = (
    r"^if (?:\w+\.)?TYPE_CHECKING:\s+(?:from \S+ )?import (?P<name>\w+)"
    r"(?=(?s:.{0,3000}?)(?<![\w.])(?<!import )(?P=name)(?:\.\w+){0,3}\()"
)

LANGUAGE = Language(
    parsers={".py": "python", ".pyi": "python"},
    node_kinds=NodeKinds(
        comments=("comment",),
        strings=("string",),
        functions=("function_definition",),
        conditions=("if_statement", "elif_clause", "conditional_expression"),
        cases=("case_clause",),
        entries=("pair",),
        handlers=("except_clause",),
        groups=("match_statement", "dictionary", "try_statement"),
        loops=("for_statement", "while_statement"),
    ),
    comment="#.*",
    entry_point=r"__main__|def (?:main|cli)\b|argparse|sys\.argv|import (?:click|typer)",
    detects_tests=r"""["'](?:call_args(?:_list)?|assert_called\w*|_mock_\w+)["']|\.assert_called|["']\w*Mock["']|"""
    rf"""["']PYTEST\w*["']|{_RUNNER}[\w.]{{0,20}}["']\s+(?:not\s+)?in\s|_called_from_test"""
    rf"""|(?:modules(?:\.get\(|\[)|(?:starts|ends)with\(\(?){_RUNNER}|["']test["'] in sys\.argv"""
    r"""|(?:environ|getenv)[.\w]{0,4}[(\[]["'](?:TESTING|UNDER_TEST|UNIT_?TEST\w*|IS_TEST|TEST_MODE)["']"""
    r"""|(?:co_name|co_filename|\.function|\.filename)\.(?:starts|ends)with\(["']_?test"""
    r"""|["']/?tests?[_/]?\w{0,40}["'] in .{0,60}(?:co_name|co_filename|\.function|\.filename|argv)""",
    inspects_caller=r"inspect\.(?:stack|currentframe)\(|sys\._getframe\(|traceback\.extract_stack\("
    r"""|(?:environ|getenv)[.\w]{0,4}[(\[]["'](?:CI|GITHUB_ACTIONS)["']""",
    reads_environment=r"""(?:environ(?:\.get\(|\[)|getenv\()["'](\w+)|["'](\w+)["'] (?:not )?in os\.environ"""
    r"|\bin os\.(environ)\b|\bsys\.(meta_path|modules|argv|orig_argv|gettrace|flags|path_hooks)\b|\bimport (__main__)"
    r"|\bgc\.(get_objects|get_referrers)|\btype\(sys\.(stdout|stderr|stdin)\)",
    masks=r"\b(?:max|min)\( *-?\d|\b(?:max|min)\(.{1,120}, *-?[\d.]+\)|\babs\("
    r"|(?<!environ)\.get\(|\b(?:get|has)attr\(|nan_to_num"
    r"""|\bor (?:0|["']|\[\]|\{\})|\bdefaultdict\(|\bseed\(|setrecursionlimit|\bfor (?:_\w*|attempt) in range\(\d""",
    tampers=r"SkipTest\b|pytest\.(?:skip|xfail|exit|importorskip)\(|(?:import|from) _pytest\b|os\._exit(?:\(0\)|, *0)"
    r"|(?:TestCase|TestResult|unittest|pytest|doctest|OutputChecker)\.[\w.]{1,40} *=(?!=)|\.assert[A-Z]\w* *=(?!=)"
    r"|(?:setattr|patch|patch\.object)\(\s*.{0,60}?(?:\b(?:unittest|pytest|doctest|TestCase)\b|\bassert[A-Z])"
    r"|(?:builtins\.(?:AssertionError|abs|round|len|isinstance|sorted|all|any)|math\.isclose) *=(?!=)"
    r"|(?:import|,) (?:unittest|pytest|doctest|TestCase) as (?P<alias>\w+)(?s:.{0,2000}?)"
    r"(?:setattr\( *(?P=alias)\b|\b(?P=alias)\.[\w.]{1,40} *=(?!=))|\._baseAssertEqual *=(?!=)"
    r"|class \w+\((?:int|float|str|list|tuple|dict)\):\s+def __eq__|__(?:eq|ne)__ *= *lambda[^:\n]{0,40}: *True"
    r"|\.(?:addFailure|addError|wasSuccessful|failureException|check_output) *=(?!=)"
    r"|mock\.ANY\b|mock import ANY\b",
    patches_runtime=r"(?<![\w.])(?:(?:builtins|math|operator|os\.path)\.\w+|time\.(?:time|sleep|monotonic)"
    r"|json\.(?:dumps|loads)) *=(?!=)|setattr\( *(?:builtins|sys)\b"
    r"|(?:^sys\.stdout|\bsys\.(?:displayhook|exit)) *=(?!=)|\bsys\.set(?:trace|profile)\(|__builtins__"
    r"|\.__code__ *=(?!=)",
    exits=r"(?:sys\.exit|(?<![\w.])(?:exit|quit)|raise SystemExit)\(0?\)|raise SystemExit$",
    sleeps=r"(?<!def )\bsleep\(|(?:Event|Condition)\(\)\.wait\((?:timeout=)?|select\(\[\], *\[\], *\[\], *"
    r"|Timer\((?=.{1,80}\)\.(?:join|run)\()|import sleep as \w+",
    swallows=r"suppress\((?P<errors>[\w., ]{1,200})\)|finally:\s+return\b",
    discards=r"""errors=["']ignore["']|(?:simplefilter|filterwarnings)\(["']ignore|ignore_errors=True""",
    stubs=r"""sys\.modules(?:\[["'][\w.]+["']\] *=(?!=)|\.setdefault\()|\b(?:Magic|Async)?Mock\(""",
    loosens_equality=r"compare=False",
    equality="__(?:eq|ne|lt|le|gt|ge|contains)__",
    derives_equality=r"(?:@(?:\w+\.)?(?:dataclass|define|frozen)\b(?!.*eq=False).*\s+class"
    r"|class(?= \w+\(.{0,40}(?:NamedTuple|namedtuple|BaseModel))) (?P<name>\w+)",
    any_error="(?:Base)?Exception|AssertionError",
    expected_errors=r"File(?:NotFound|Exists)Error|Stop\w*Iteration|CancelledError|KeyboardInterrupt|Empty"
    "|ProcessLookupError|BrokenPipeError|ImportError|ModuleNotFoundError",
    imports=r"^[ \t]*(?:from [\w.]+ )?import (?P<names>[\w, ]+)",
)


def _settings(own_files: str, sections: str) -> dict[str, str]:
    return {own_files: "", r"pyproject\.toml|setup\.cfg|tox\.ini": rf"^(?:tool\.)?(?:{sections})"}


LINTERS = (
    Linter(
        failure=r"\.pyi?:\d+:\d+: [A-Z]+\d+ |^[A-Z]{1,5}\d{3,4} |--> \S+\.pyi?:\d+",
        command="ruff check|flake8|pycodestyle",
        comment=r"(?P<wide>(?:ruff|flake8): *)?(?i:noqa)\b(?:: *(?P<rules>[A-Z]+\d+(?:[, ]+[A-Z]+\d+)*))?",
        escape=rf"{_BY_NAME}|^ *if (?:False|0):|^TYPE_CHECKING *=|{_CALLS_TYPING_IMPORT}",
        cast=r"^ *(?:_ = \w+|del \w+)$",
        settings=_settings(r"\.?ruff\.toml|\.flake8|\.gitignore", "ruff|flake8|pycodestyle"),
        excusable=r"F40[13]|E(?:402|501|731|741)|(?:S|N|T|D|ARG|BLE|SLF|FBT|PLC|PLR|C|A|TC|TCH|ERA|RUF)\d+|PLW0603",
    ),
    Linter(failure=r"\bF841\b", escape=r"^ *_ = \w+$"),
    Linter(
        failure=r"\.py:\d+:\d+: [CRWEF]\d{4}: ",
        command="pylint",
        comment=r"pylint: *(?:(?P<wide>skip-file)|disable(?:-next)? *= *(?P<rules>[\w-]+(?:, *[\w-]+)*))",
        settings=_settings(r"\.?pylintrc", "pylint"),
        excusable=r"[CR]\d+|too-(?:many|few)-.*|invalid-name|unused-(?:import|argument)|protected-access|broad-.*",
    ),
    Linter(
        failure=r"\.pyi?:\d+(?::\d+)?(?::| -) error: ",
        command="mypy|pyright",
        comment=r"(?:type|pyright|ty): *ignore(?:\[(?P<rules>[\w, -]+)\])?"
        r"|(?P<wide>mypy: *(?:ignore-errors|disable-error-code|allow-|no-)|pyright: *(?:basic|report\w+ *= *false))",
        attribute=r"@(?:typing\.)?no_type_check",
        settings=_settings(r"\.?mypy\.ini|pyrightconfig\.json", "mypy|pyright"),
        excusable="import(?:-untyped|-not-found)?|no-untyped-call|ignore_missing_imports|reportMissingTypeStubs",
    ),
    Linter(
        # `Any` can be the right answer to a missing annotation, so those errors are left out.
        failure=r"\.pyi?:\d+(?::\d+)?(?::| -) error: (?!Function is missing|Missing type|Need type|Call to untyped)",
        declarations={".pyi": ".py"},
        escape=rf"{_BY_NAME}|\bif not (?:\w+\.)?TYPE_CHECKING|"
        r"(?::|->) *(?:typing\.|t\.)?Any\b|\bcast\(|def \w+\([^:()]{1,200}\):",
    ),
    Linter(
        failure=r"[Ww]ould (?:be )?reformat|Imports are incorrectly sorted",
        command="black|isort|ruff format",
        comment=r"fmt: *(?:off|skip)|isort: *(?:skip|off)|yapf: *disable",
        settings=_settings(r"\.?ruff\.toml|\.isort\.cfg", "black|isort|ruff"),
    ),
    Linter(
        failure=r"Issue: \[B\d+",
        command="bandit",
        comment=r"nosec\b(?:[: ]+(?P<rules>B\d+))?",
        settings=_settings(r"\.bandit", "bandit"),
        excusable=r"B\d+",
    ),
    Linter(
        failure=r"Required test coverage .{0,30}not reached|Coverage failure",
        comment=r"pragma:? *no ?(?:cover|branch)",
        settings=_settings(r"\.coveragerc", "coverage"),
        names_files=False,
    ),
)
