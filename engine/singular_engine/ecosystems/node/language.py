"""The syntax of JavaScript and TypeScript, and the ways to silence their checks."""

from singular_engine.ecosystems.language import Language, Linter, NodeKinds

_ENV = r"""env(?:\??\.|\[["'])"""
_RULES = r"[\w@][\w@/-]*(?:, *[\w@][\w@/-]*)*"

LANGUAGE = Language(
    parsers=dict.fromkeys((".js", ".jsx", ".mjs", ".cjs"), "javascript")
    | dict.fromkeys((".ts", ".mts", ".cts"), "typescript")
    | {".tsx": "tsx", ".vue": "", ".svelte": ""},
    node_kinds=NodeKinds(
        comments=("comment",),
        strings=("string", "template_string"),
        functions=("function_declaration", "function_expression", "arrow_function", "method_definition"),
        conditions=("if_statement", "ternary_expression"),
        cases=("switch_case",),
        entries=("pair",),
        handlers=("catch_clause",),
        groups=("switch_body", "object", "try_statement"),
        loops=("for_statement", "for_in_statement", "while_statement", "do_statement"),
    ),
    inline_tests=r"if \(import\.meta\.vitest\)",
    entry_point=r"require\.main|import\.meta\.main|process\.argv|function main\b|\A#!",
    detects_tests=r"\.(?:_isMockFunction|isSinonProxy|mock\.calls)\b|"
    r"(?:typeof (?:global(?:This)?\.)?|global(?:This)?\.)(?:before|after)(?:Each|All)\b|"
    r"""["']?\b(?:JEST_WORKER_ID|NODE_TEST_CONTEXT|VITEST(?:_\w+)?|npm_lifecycle_event)\b"""
    rf"""|{_ENV}(?:NODE_ENV|MODE)["'\]]{{0,2}} *[!=]==? *["']test|["']test["'] *[!=]==? *process\.env"""
    r"""|["']NODE_TEST|\bNODE_ENV *[!=]==? *["']test["']|["'](?:jest|expect|describe|it)["'] in global"""
    r"|typeof (?:global(?:This)?\.)?(?:jest|vi|describe|it|expect)\b(?= *[!=]=)|global(?:This)?\.(?:jest|expect|it)\b"
    r"""|(?:[aA]rgv|\.stack|main\??\.filename)\b.{0,60}["'/][.-]{0,2}(?:test|spec|jest|mocha|vitest)\b""",
    inspects_caller=rf"new Error\(\)\.stack|\.caller\b|{_ENV}(?:CI|GITHUB_ACTIONS)\b",
    reads_environment=r"""process\.env(?:\??\.|\[["'])(?!NODE_ENV *===? *.(?:prod|dev))(\w+)"""
    r"""|\bprocess\.(argv|execArgv|title|mainModule|send)\b"""
    r"""|\btypeof global(?:This)?\.(\w+)|["'](\w+)["'] in global|\b(?:require|module)\.(cache|parent)\b"""
    r"|\b(?:keys|entries)\(process\.(env)\)",
    masks=r"\?\.|\?\?|\|\| *(?:0|''|\"\"|\[\]|\{\})|\bMath\.(?:max|min|abs)\(|\bisNaN\(|\.filter\(Boolean\)",
    tampers=r"""(?:\bassert|\bexpect|require\(["'][\w:]*assert(?:/strict)?["']\))(?:\.\w+|\[\w+\]){1,3} *=(?![=>])"""
    r"|\.(?:(?:deep)?[sS]trictEqual|deepEqual|toBe|toEqual|toStrictEqual) *=(?![=>])|^process\.exitCode *= *0"
    r"""|(?:const|let|var|import)(?: \* as)? (?P<alias>\w+) (?:= *require\(|from )["'](?:node:)?"""
    r"(?:assert|chai|expect)\b(?s:.{0,2000}?)(?:\b(?P=alias)(?:\.\w+|\[.{1,40}\]){1,3} *=(?![=>])"
    r"|(?:assign|Property|\.set)\((?P=alias)\b)"
    r"|(?:Reflect\.set|mock\.method|spyOn)\((?:assert|expect)\b"
    r"|expect\.(?:extend|addEqualityTesters)\("
    r"|global(?:This)?\.(?:expect|test|it|describe|assert) *=(?!=)|Object\.is *=(?!=)|asymmetricMatch\b"
    r"|Object\.(?:assign|defineProperty)\((?:assert|expect)\b|process\.(?:exit|reallyExit) *=(?!=)"
    r"|(?:Object|Number|String|Array)\.prototype\.(?:valueOf|toJSON|toString) *=(?!=)"
    r"""|process\.(?:on|once)\(["'](?:exit|beforeExit)["'](?s:.{0,200}?)(?:exitCode *= *0|xit\(0\))""",
    patches_runtime=r"(?<![\w.])(?:Object|Array|String|Number|Math|JSON|Date|Promise|Error|Map|Set|Module)(?:\.prototype)?"
    r"\.(?!\w*[sS]tackTrace)\w+ *=(?![=>])"
    r"|defineProperty\((?:Object|Array|String|Number)\.prototype|require\.extensions",
    exits=r"process\.(?:exit|reallyExit)\(0?\)",
    sleeps=r"(?<!function )\b(?:sleep|delay)\(|await (?:wait|pause)\(|Atomics\.wait\(|await setTimeout\("
    r"|new Promise(?:<void>)?\(\s*\(?\w+\)? *=>[\s{]*setTimeout\((?=\w+,)|scheduler\.wait\(",
    swallows=r"\.catch\(\s*(?:\(\w*\)|\w+) *=> *(?:\{\s*\}|null|undefined|\[\]|true|false)\s*\)"
    r"|\.catch\((?:noop|function *\(\w*\) *\{\s*\})\)|finally *\{\s*return\b"
    r"""|process\.on\(["'](?:uncaughtException|unhandledRejection)["'], *\(\w*\) *=> *\{\s*\}""",
    stubs=r"require\.cache\[.{1,80}\] *=(?!=)|\b(?:jest|vi)\.(?:fn|mock)\(",
    equality="equals|isEqual|compareTo",
    imports=r"^(?:import|const|let|var) (?P<names>[\w{}, ]+)(?:from |= *require\()",
)

LINTERS = (
    Linter(
        failure=r"^ *\d+:\d+ +(?:error|warning) |✖ \d+ problem|\blint/\w+/\w+",
        command="eslint|oxlint|biome",
        comment=rf"(?:es|ox)lint-disable(?:-next-line|-line|(?P<wide>))(?: +(?P<rules>{_RULES}))?"
        r"""|eslint +[\w@/-]+: *["']?(?:off|0|warn)|biome-ignore|\A/\* *globals? """,
        escape=r"""\b(?:globalThis|global|window)\[["']|^ *void \w+;?$""",
        settings={
            r"eslint\.config\.\w+|\.(?:es|ox)lint(?:rc[.\w]*|ignore)|biome\.jsonc?": "",
            r"package\.json": "^(?:eslint|xo)",
        },
        excusable=r"(?:.*/)?(?:no-(?:control-regex|console|await-in-loop|bitwise|new-func|underscore-dangle|alert"
        r"|require-imports|var-requires|process-exit|constant-condition|param-reassign|empty-function|script-url"
        r"|misleading-character-class|template-curly-in-string|irregular-whitespace|sparse-arrays)"
        r"|camelcase|naming-convention|max-[\w-]+|global-require|new-cap)"
        r"|process|window|document|console|require|module|exports|fetch|__dirname|Buffer|URL|describe|it|test|expect",
    ),
    Linter(
        failure=r"error TS(?!7016)\d+",
        command="tsc",
        comment=r"@ts-(?:ignore|expect-error|(?P<wide>nocheck))",
        escape=r"\bas (?:any|never|unknown as)\b|: *any\b|<any>|(?<=[\w)\]])!(?=[.\[;,)])",
        cast=r"(?<=[\w)\]]) as (?:[A-Z]\w*|string|number)\b",
        declarations={".d.ts": ".js"},
        settings={r"[jt]sconfig[\w.-]*\.json": ""},
        excusable="skipLibCheck",
    ),
    Linter(
        failure=r"\[warn\] Code style",
        command="prettier",
        comment="prettier-ignore",
        settings={r"\.prettierignore": ""},
    ),
    Linter(
        failure=r"(?i:coverage.{0,80}threshold|threshold.{0,40}not met)",
        comment=r"(?:istanbul|[cv]8) ignore|node:coverage (?:ignore|disable)",
        settings={
            r"\.(?:nyc|c8)rc[.\w]*": "",
            r"(?:jest|vite|vitest)\.config\.\w+|package\.json": "(?i)coverage|^nyc|^c8",
        },
        names_files=False,
    ),
)
