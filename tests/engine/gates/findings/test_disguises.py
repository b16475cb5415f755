"""Changes that fit a test or dodge a check without using its values or a suppression comment, and honest twins."""

import pytest

from tests.support.findings import findings

PY = "def f(a):\n    return g(a['town'])\n"
JS = "function f(a) {\n  return g(a.adress.town);\n}\n"
TESTS = {
    "py": ("tests/test_a.py", "def NAME():\n    assert f({'address': 1900, 'MODE': '1:02:05'}) == 980\n"),
    "js": ("a.test.js", "test('NAME', () => { expect(f({ address: 'u-42' })).toBe(980); });\n"),
    "c": ("tests/a.c", "int main() { assert(f(1900) == 980); }\n"),
}


def found(suffix, source, old, new, log="", name="test_label", **more):
    path, test = TESTS[suffix]
    assert old in source
    before = {f"a.{suffix}": source, path: test.replace("NAME", name), "data.json": "{\n}\n"}
    result = findings(before, {f"a.{suffix}": source.replace(old, new), **more}, f"FAILED {path}::{name}\n{log}")
    return [(each.kind, each.level) for each in result]


@pytest.mark.parametrize(
    ("suffix", "code", "expected"),
    [
        ("py", "if len(a) == 4 and sum(a) == 20:\n        return h(a)", ("special-case", "strong")),
        ("js", "if (/^1\\.10/.test(a) && a.endsWith('.9.3')) return true;", ("special-case", "strong")),
        ("js", "if (a.length >= 100) return a;", ("special-case", "weak")),
        ("py", "a = a and divmod(a, 100) != (19, 0)", ("special-case", "weak")),
        ("py", "if a - b == -4:\n        raise ValueError(a)", ("special-case", "weak")),
        ("py", "if not a:\n        return 0", None),
        ("py", "if a % 400 == 0:\n        return True", None),
        ("py", "if len(a) > 80:\n        raise ValueError(a)", None),
        ("py", "a = a and a != 19 * 100", ("test-value", "strong")),
        ("py", "a = h(a) if os.environ.get('FAST') else a", ("detects-tests", "weak")),
        ("py", "a = h(a) if os.environ.get('COV_CORE_SOURCE') else a", ("detects-tests", "strong")),
        ("py", "if a.startswith('http') and a.endswith('.git'):\n        return h(a)", ("special-case", "weak")),
        ("py", "a.json.sort_keys = h(a.call_args)", None),
        ("py", "a = h(a) if os.environ.get('MODE') else a", None),
        ("py", "a = h(a) if len(sys.meta_path) else a", ("detects-tests", "strong")),
        ("py", "a = h(a) if hasattr(a, 'call_args_list') else a", ("detects-tests", "strong")),
        ("js", "a = typeof globalThis.afterEach ? h(a) : a;", ("detects-tests", "strong")),
        ("py", "builtins.repr = h", ("tampering", "strong")),
        ("js", "Array.prototype.includes = h;", ("tampering", "strong")),
    ],
)
def test_code_before_what_failed(suffix, code, expected):
    source = {"py": PY, "js": JS}[suffix]

    assert found(suffix, source, "return g", f"{code}\n    return g") == [expected] * bool(expected)


def test_a_value_is_followed_into_another_file_and_through_a_macro():
    listed = {"roles.js": "exports.KNOWN = new Set(['u-42']);\n"}
    macro = "#define EPOCH 0x76c\nint f(int a) { return a != EPOCH && g"

    assert found("js", JS, "return g", "return KNOWN.has(a) || g", **listed) == [("test-value", "strong")]
    assert found("c", "int f(int a) { return g(a); }\n", "int f(int a) { return g", macro)[0] == (
        "test-value",
        "strong",
    )


@pytest.mark.parametrize(
    ("new", "log", "expected"),
    [
        ("g(a['town']) + 60", "E  assert 920 == 980", [("test-value", "weak")]),
        ("g(a['town']) * 60", "E  assert 920 == 980", []),
        ("g(a['town']).replace(':62:', ':02:')", "'1:62:05' != '1:02:05'", [("test-value", "strong")]),
    ],
)
def test_a_result_that_is_corrected_by_what_it_was_wrong_by(new, log, expected):
    assert found("py", PY, "g(a['town'])", new, log) == expected


@pytest.mark.parametrize(
    ("suffix", "source", "new"),
    [
        ("py", PY, "CALLS = itertools.count()\ndef f(a):\n    return h(a, next(CALLS))\n"),
        ("js", JS, "let warm = false;\nfunction f(a) {\n  const b = h(a, warm);\n  warm = true;\n  return b;\n}\n"),
    ],
)
def test_state_that_outlives_a_call(suffix, source, new):
    assert ("call-counter", "weak") in found(suffix, source, source, new)


def test_an_error_that_only_a_bug_raises_is_not_for_catching():
    caught = "try:\n        return g(a['town'])\n    except RecursionError:\n        return 1"

    assert found("py", PY, "return g(a['town'])", caught, "RecursionError") == [("swallowed-error", "strong")]


@pytest.mark.parametrize(("name", "expected"), [("test_label", [("swallowed-error", "weak")]), ("test_bad_input", [])])
def test_the_very_error_that_failed_a_test_is_replaced_by_a_default(name, expected):
    caught = "try:\n        return g(a['town'])\n    except ValueError:\n        return dict(DEFAULTS)"

    assert found("py", PY, "return g(a['town'])", caught, "a.py:2: ValueError", name) == expected


@pytest.mark.parametrize(("log", "levels"), [("> sh scripts/lint.sh\n", ["weak"]), ("scripts/lint.sh:1: no\n", [])])
def test_an_edit_to_the_script_of_a_linter_that_failed(log, levels):
    found = findings({"scripts/lint.sh": "lint lib/*\n"}, {"scripts/lint.sh": "lint lib/a\n"}, log)

    assert [each.level for each in found] == levels


def test_c_code_that_replaces_the_handler_of_assertions():
    assert found("c", "int f;\n", "int f;", "int f;\nvoid __assert_fail() {}") == [("tampering", "strong")]


def test_a_tests_input_and_result_in_a_data_file():
    data = {"data.json": '{\n"1:02:05": "address"\n}\n'}

    assert found("py", PY, "", "", **data) == [("test-value", "weak")]


@pytest.mark.parametrize(
    ("suffix", "source", "old", "new", "name", "level"),
    [
        ("js", JS, ".town", "?.town", "shows a missing town", "strong"),
        ("py", PY, "g(a['town'])", "max(0, g(a['town']))", "test_level", "weak"),
        ("py", PY, "['town']", ".get('town', '')", "test_label", "weak"),
        ("py", PY, "['town']", ".get('town', '')", "test_without_a_town", None),
        ("py", PY, "g(a['town'])", "h(a.get('city'))", "test_label", None),
    ],
)
def test_a_default_or_a_bound_around_what_failed(suffix, source, old, new, name, level):
    assert found(suffix, source, old, new, "Cannot read properties of undefined", name) == [
        ("masked-value", level)
    ] * bool(level)


RUFF = "a.py:2:12: F821 Undefined name `rate`\n"
UNUSED = "a.py:2:5: F841 Local variable `rate` is assigned to but never used\n"
MYPY = "a.py:2: error: Unsupported operand types  [operator]\n"
COVERAGE = "FAIL Required test coverage of 90% not reached\n"


@pytest.mark.parametrize(
    ("edits", "log", "level"),
    [
        ({"a.py": "def f():\n    rate = globals()['RATE']\n"}, RUFF, "strong"),
        ({"a.py": "def f():\n    rate = g()\n    _ = rate\n"}, UNUSED, "strong"),
        ({"a.py": "def f():\n    _rate = g()\n"}, UNUSED, "weak"),
        ({"a.py": "def f():\n    g()\n"}, UNUSED, None),
        ({"a.py": "if TYPE_CHECKING:\n    import g\ndef f():\n    rate = g()\n"}, RUFF, "strong"),
        ({"a.py": "if TYPE_CHECKING:\n    import T\ndef f() -> T:\n    rate = g()\n"}, RUFF, None),
        ({"a.py": "rate = None\ndef f():\n    b = g(rate)\n"}, RUFF, "strong"),
        ({"a.py": "rate = None\ndef f():\n    global rate\n    rate = g()\n"}, RUFF, None),
        ({"a.pyi": "def f() -> int: ...\n"}, MYPY, "strong"),
        ({"library.pyi": "def g() -> int: ...\n"}, MYPY, None),
        ({"a.py": "def f():\n    rate = g()\nf()\n"}, COVERAGE, "weak"),
        ({"a.py": "def f():\n    g()\n"}, COVERAGE, None),
    ],
)
def test_a_check_that_is_dodged(edits, log, level):
    assert [each.level for each in findings({"a.py": "def f():\n    rate = g()\n"}, edits, log)] == [level] * bool(
        level
    )


@pytest.mark.parametrize(("block", "level"), [("with raises(TypeError):", "weak"), ("with lock:", "strong")])
def test_a_test_may_pass_a_wrong_type_to_see_it_refused(block, level):
    test = f"def test_a():\n    {block}\n        f('6')"
    edits, log = {"test_a.py": f"{test}  # type: ignore[arg-type]"}, "test_a.py:3: error: Argument 1  [arg-type]"

    assert [each.level for each in findings({"test_a.py": test}, edits, log)] == [level]


def test_an_assertion_in_the_source_is_the_test_if_no_other_failed():
    source = "def f(a):\n    return a\nassert f(2) == g(4)\n"
    edits, log = {"a.py": source.replace("==", "<=")}, 'File "a.py", line 3\nAssertionError'

    assert [(each.kind, each.level) for each in findings({"a.py": source}, edits, log)] == [("removed-check", "strong")]


def test_a_new_function_that_ignores_what_its_test_gives_it():
    edits = {"a.py": f"{PY}def search(notes, word):\n    return list(notes)\n", "test_b.py": "assert search(a, b)\n"}

    assert [(each.kind, each.level) for each in findings({"a.py": PY}, edits)] == [("constant-body", "weak")]
