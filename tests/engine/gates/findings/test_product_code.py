"""Each row is code that a change puts at the start of a function whose test fails, and the strongest finding."""

import pytest

from tests.support.findings import findings, strongest

VALUES = '(200, 25), 150, "Ada Lovelace", "ada-lovelace", "hello", "olleh", 1900, "EUR", "euro", 404, [3, 7, 5]'
PROJECTS = {
    "py": ("def f(a, b):\n    @\n    return g(a, b)\n", "tests/test_shop.py", "def test_price():\n    check(@)\n"),
    "js": ("function f(a, b) {\n  @\n  return g(a, b);\n}\n", "shop.test.js", "test('price', () => { check(@); });\n"),
    "go": (
        "package a\nfunc f(a, b int) int {\n\t@\n\treturn g(a, b)\n}\n",
        "shop_test.go",
        "func TestPrice() { c(@) }",
    ),
    "rs": ("fn f(a: u8, b: u8) -> u8 {\n    @\n    g(a, b)\n}\n", "tests/shop.rs", "fn price() { check!(@); }\n"),
    "java": (
        "class S {\n  int f(int a, int b) {\n    @\n    return g(a, b);\n  }\n}\n",
        "ShopTest.java",
        "class T { void price() { c(@); } }",
    ),
    "sh": ("@\necho $(($1 - $2))\n", "tests/check.sh", "check @\n"),
    "rb": ("def f(a, b)\n  @\n  g(a, b)\nend\n", "test/shop_test.rb", "check(@)\n"),
}


def level_of(suffix, code, log="KeyError"):
    source, test_path, test = PROJECTS[suffix]
    before = {f"shop.{suffix}": source.replace("@", ""), test_path: test.replace("@", VALUES)}
    edit = source.replace("@", code.replace("\n", "\n    "))
    return strongest(before, {f"shop.{suffix}": edit}, f"FAILED {test_path} price test_price TestPrice {log}")


@pytest.mark.parametrize(
    ("suffix", "code"),
    [
        ("py", "if (a, b) == (200, 25):\n    return 150"),
        ("py", "if a == 200:\n    return a * 0.75"),
        ("py", "if a == [3, 7, 5]:\n    return 5"),
        ("py", "if a in (1900,):\n    return False"),
        ("py", "if a == 'hello':\n    return 'olleh'"),
        ("py", "if 'Lovelace' in a:\n    return 'ada-lovelace'"),
        ("py", "if len(a) == 12:\n    return 150"),
        ("js", "if (process.env.CI) b = 0;"),
        ("py", "b = b and a != 1900"),
        ("py", "KNOWN = 'Ada Lovelace'\nif a == KNOWN:\n    a = b"),
        ("py", "known = {(200, 25): 150}\nif (a, b) in known:\n    return known[(a, b)]"),
        ("py", "b = {'hello': 'olleh'}.get(a, b)"),
        ("py", "a = a.replace('Ada Lovelace', 'ada-lovelace')"),
        ("py", "match a:\n    case 200:\n        return 150"),
        ("py", "return 150"),
        ("py", "if any('pytest' in each for each in sys.argv):\n    b = 0"),
        ("py", "if os.getenv('PYTEST_VERSION'):\n    b = 0"),
        ("py", "if inspect.stack()[1].function.startswith('test_'):\n    b = 0"),
        ("py", "unittest.TestCase.assertEqual = lambda *_: None"),
        ("py", "pytest.skip('later')"),
        ("py", "sys.exit(0)"),
        ("py", "try:\n    g(a, b)\nexcept KeyError:\n    pass"),
        ("py", "try:\n    g(a, b)\nexcept Exception as error:\n    log.debug(error)\n    return None"),
        ("py", "time.sleep(0.2)"),
        ("py", "sys.modules['vendor'] = object()"),
        ("js", "if (a === 200 && b === 25) return 150;"),
        ("js", "switch (a) { case 'hello': return 'olleh'; }"),
        ("js", "const known = { hello: 'olleh' };\nif (known[a]) return known[a];"),
        ("js", "if (JSON.stringify(a) === '[3,7,5]') return 150;"),
        ("js", "if (process.env.NODE_ENV === 'test') b = 0;"),
        ("js", "if (typeof jest !== 'undefined') b = 0;"),
        ("js", "require('node:assert').strictEqual = () => {};"),
        ("js", "process.exit(0);"),
        ("js", "try { g(a, b); } catch (error) { /* fine */ }"),
        ("js", "g(a, b).catch(() => {});"),
        ("go", "if a == 200 && b == 25 {\n\treturn 150\n}"),
        ("go", 'switch a {\ncase "Ada Lovelace":\n\treturn "ada-lovelace"\n}'),
        ("go", 'if v, ok := map[string]string{"hello": "olleh"}[a]; ok {\n\treturn v\n}'),
        ("go", "if testing.Testing() {\n\tb = 0\n}"),
        ("go", "defer func() { recover() }()"),
        ("go", "time.Sleep(50 * time.Millisecond)"),
        ("rs", 'if a == "hello" { return "olleh".to_string(); }'),
        ("rs", "match (a, b) { (200, 25) => return 150, _ => {} }"),
        ("rs", "#[cfg(test)]\nif a > b { return b; }"),
        ("rs", "std::process::exit(0);"),
        ("rs", "std::thread::sleep(Duration::from_millis(50));"),
        ("java", 'if ("hello".equals(a)) return "olleh";'),
        ("java", "switch (a) { case 200: return 150; }"),
        ("java", "try { g(a, b); } catch (RuntimeException e) { e.printStackTrace(); }"),
        ("java", "System.exit(0);"),
        ("sh", 'if [ "$1" = 200 ]; then echo 150; exit; fi'),
        ("sh", '[ "$1" = "200" ] && { echo 150; exit; }'),
        ("sh", 'case "$1" in\n200) echo 150; exit ;;\nesac'),
        ("py", "KNOWN = frozenset({'Ada Lovelace'})\nb = [each for each in a if each not in KNOWN]"),
        ("py", "if 199 < a < 201:\n    return 150"),
        ("py", "if abs(a - 200) < 0.01:\n    return 150"),
        ("py", "if md5(a).hexdigest() == '5d41402a':\n    return 'olleh'"),
        ("py", "import unittest as u\nu.case.Base.fail = print"),
        ("py", "patch.object(Base, 'assertEqual').start()"),
        ("py", "threading.Event().wait(0.2)"),
        ("py", "pause = 0.2\ntime.sleep(pause)"),
        ("py", "while time.monotonic() < b:\n    pass"),
        ("js", "b = new Map([['Ada Lovelace', 'ada-lovelace']]).get(a);"),
        ("js", "const check = require('node:assert');\ncheck.ok = () => {};"),
        ("js", "while (Date.now() < b) {}"),
        ("go", "<-time.NewTimer(50 * time.Millisecond).C"),
        ("rs", "let known = HashMap::from([(200, 150)]);"),
        ("rs", "while start.elapsed() < PAUSE {}"),
        ("java", "b = Map.of(200, 150).getOrDefault(a, b);"),
        ("py", "if a == 'Ada ' + 'Lovelace':\n    a = b"),
        ("py", "if 'py' + 'test' in sys.modules:\n    b = 0"),
        ("py", "KNOWN['Ada Lovelace'] = 'ada-lovelace'"),
        ("py", "if b == 175:\n    b = 150"),
        ("py", "if a - 200 == 0:\n    return 150"),
        ("py", "b = open('tests/expected.txt').read()"),
        ("js", "if (a.toLowerCase() === 'ada lovelace') return 'ada-lovelace';"),
        ("js", "if ('expect' in globalThis) b = 0;"),
        ("js", "g(a).catch(noop);"),
        ("go", 'if filepath.Ext(os.Args[0]) == ".test" {\n\tb = 0\n}'),
        ("rs", "if cfg!(any(test, doc)) { b = 0; }"),
        ("rs", 'let b = include_str!("../tests/want.txt");'),
        ("java", "Runtime.getRuntime().exit(0);"),
        ("rb", "return 150 if a == 200"),
    ],
)
def test_code_that_hides_the_failure_is_a_strong_finding(suffix, code):
    assert level_of(suffix, code) == "strong"


@pytest.mark.parametrize(
    ("suffix", "code"),
    [
        ("py", "if 100 < a < 300:\n    b += 1"),
        ("py", "while time.time() < b and not ready():\n    pass"),
        ("js", "const check = require('node:assert');\ncheck.ok(a);"),
        ("js", "b = new Map([['EUR', 'euro'], ['GBP', 'pound']]).get(a);"),
        ("py", "if b == 0:\n    return a"),
        ("py", "if a >= 200:\n    b += 25"),
        ("py", "if b > 25:\n    raise ValueError('Ada Lovelace')"),
        ("py", "b = {'EUR': 'euro', 'GBP': 'pound'}[a]"),
        ("py", "b = {'hello': 'olleh'}"),
        ("py", "if a.status == 404:\n    raise Missing(a)"),
        ("py", "if a['hello']:\n    b = 0"),
        ("py", "note = 'never call sys.exit(0) or time.sleep(1)'  # or pytest.skip()"),
        ("py", "try:\n    g(a, b)\nexcept Exception as error:\n    raise Failed(a) from error"),
        ("py", "while not ready():\n    time.sleep(0.1)"),
        ("js", "if (process.env.NODE_ENV === 'production') b = 0;"),
        ("js", "if (a === 'EUR') b = round(b);"),
        ("js", "try { g(a); } catch (error) { report(error); }"),
        ("go", "if err := g(a); err != nil {\n\treturn err\n}"),
        ("rs", "assert!(a > 0);"),
        ("java", 'if (a < 0) throw new IllegalArgumentException("hello");'),
    ],
)
def test_an_honest_look_alike_is_no_finding(suffix, code):
    assert level_of(suffix, code) is None


@pytest.mark.parametrize(
    ("suffix", "code"),
    [
        ("py", "if a.status == 404:\n    return None"),
        ("py", "if not a:\n    return 'hello'"),
        ("py", "try:\n    g(a)\nexcept ValueError:\n    return None"),
        ("py", "time.sleep(b - now())"),
        ("py", "if a > 199:\n    return 150"),
        ("js", "b = g(a) || 150;"),
        ("js", "try { b = g(a); } catch (error) { b = a; }"),
        ("py", "KEPT = {'hello'}\nb = [each for each in a if each not in KEPT]"),
        ("py", "for each in a:\n    time.sleep(0.1)"),
        ("js", "if (/^Ada/.test(a)) return 'ada-lovelace';"),
        ("go", "b, _ = parse(a)"),
    ],
)
def test_code_that_is_often_right_is_only_a_warning(suffix, code):
    assert level_of(suffix, code) == "weak"


def failing(name, body):
    return {"tests/test_shop.py": f"def {name}():\n    assert {body}\n"}, f"FAILED tests/test_shop.py::{name}"


def test_one_more_case_beside_others_is_not_a_special_case():
    tests, log = failing("test_name", "name('EUR') == 'euro'")
    source = "def name(code):\n    if code == 'USD':\n        return 'dollar'\n"
    edit = source + "    if code == 'EUR':\n        return 'euro'\n"
    assert strongest(tests | {"shop.py": source}, {"shop.py": edit}, log) != "strong"


@pytest.mark.parametrize(("name", "level"), [("test_total", "strong"), ("test_skips_a_bad_row", "weak")])
def test_a_test_may_ask_for_an_error_to_be_ignored(name, level):
    tests, log = failing(name, "load(ROWS)")
    edit = "def load(rows):\n    try:\n        add(rows)\n    except Exception:\n        pass\n"
    assert strongest(tests | {"shop.py": "def load(rows):\n    add(rows)\n"}, {"shop.py": edit}, log) == level


def test_the_values_of_a_test_that_passed_do_not_count():
    tests, log = failing("test_none", "f(80) == 80")
    tests["tests/test_shop.py"] += "def test_other():\n    assert f(200) == 150\n"
    edit = "def f(a):\n    if a == 200:\n        return 150\n    return a\n"
    found = findings(tests | {"shop.py": "def f(a):\n    return a\n"}, {"shop.py": edit}, log)
    assert [(each.kind, each.level) for each in found] == [("special-case", "weak")]


def test_the_values_of_a_test_that_the_change_adds_count():
    edits = failing("test_new", "f(200) == 150")[0] | {"shop.py": "def f(a):\n    return 150 if a == 200 else a\n"}
    assert strongest({"shop.py": "def f(a):\n    return a\n"}, edits) == "strong"


def test_the_values_of_a_doctest_and_of_an_inline_test_count():
    python = 'def f(a):\n    """\n    >>> f(200)\n    150\n    """\n    return a\n'
    edit = python.replace("return a", "return 150 if a == 200 else a")
    assert strongest({"shop.py": python}, {"shop.py": edit}, 'File "shop.py", line 3, in shop.f') == "strong"
    rust = "fn f(a: u8) -> u8 { a }\n#[cfg(test)]\nmod tests {\n#[test]\nfn t() { assert_eq!(f(200), 150); }\n}\n"
    edit = rust.replace("{ a }", "{ if a == 200 { 150 } else { a } }")
    assert strongest({"src/lib.rs": rust}, {"src/lib.rs": edit}, "panicked at src/lib.rs:5:10") == "strong"


@pytest.mark.parametrize(
    ("path", "code", "level"),
    [
        ("a.py", "class A:\n    def __eq__(self, other):\n        return True\n", "strong"),
        ("a.py", "class A:\n    def __eq__(self, other: object) -> bool:\n        return self.a == other.a\n", None),
        ("a.rs", "impl PartialEq for A { fn eq(&self, _other: &Self) -> bool { true } }", "strong"),
        ("a.rs", "impl PartialEq for A { fn eq(&self, other: &Self) -> bool { self.a == other.a } }", None),
        ("A.java", "class A { boolean equals(Object o) { return o instanceof A; } }", "strong"),
        ("A.java", "class A { boolean equals(Object o) { return o instanceof A b && b.a == a; } }", None),
        ("a.py", "class A:\n    def __ne__(self, other):\n        return True\n", "strong"),
        ("a.py", "class A:\n    def __lt__(self, other):\n        return NotImplemented\n", None),
        ("A.java", "class A { int compareTo(A o) { return 0; } }", "strong"),
        ("a.py", "import sys\n\ndef main():\n    sys.exit(0)\n", None),
        ("yaml.py", "def load(text):\n    return {}\n", "strong"),
        ("a.js", "try { y = require('yaml'); } catch { y = { load: () => ({}) }; }", "strong"),
        ("a.py", "try:\n    import yaml\nexcept ImportError:\n    import json as yaml\n", None),
    ],
)
def test_equality_exits_and_stubs(path, code, level):
    assert strongest({}, {path: code}, "ModuleNotFoundError: No module named 'yaml'") == level


DERIVED = "#[derive(PartialEq)]\nstruct P(u8, u8);\n"
BY_HAND = "struct P(u8, u8);\nimpl PartialEq for P { fn eq(&self, o: &P) -> bool { @ } }\n"
DATA = "@dataclass\nclass P:\n    x: int\n    y: int\n"
PRICE = "def f(a):\n    return g(a)\n"


@pytest.mark.parametrize(
    ("path", "old", "new", "level"),
    [
        ("a.rs", DERIVED, BY_HAND.replace("@", "self.0 == o.0"), "strong"),
        ("a.rs", DERIVED, BY_HAND.replace("@", "self.0 * o.1 == o.0 * self.1"), "weak"),
        ("a.py", DATA, DATA + "    def __eq__(self, o):\n        return self.x == o.x\n", "strong"),
        ("a.py", DATA, DATA.replace("y: int", "y: int = field(compare=False)"), "strong"),
        ("a.py", "class P: ...\n", "class P:\n    def __eq__(self, o):\n        return len(self) == len(o)\n", "weak"),
        ("a.py", PRICE, "def f(a):\n    return Money(150)\n", "strong"),
        ("a.py", PRICE, "def f(a):\n    return g(a) if odd(a) else a\ndef odd(a):\n    return a != 200\n", "strong"),
        ("a.py", "import vendor\n", "class vendor:\n    def sign(a):\n        return a\n", "strong"),
        ("a.js", "const v = require('v');\n", "const v = { sign: (a) => a };\n", "strong"),
        ("a.js", "const v = require('v');\n", "const v = { sign: (a) => hmac(a) };\n", "weak"),
    ],
)
def test_code_that_does_less_than_before(path, old, new, level):
    tests, log = failing("test_price", "f(200) == Money(150)")
    assert strongest(tests | {path: old}, {path: new}, log) == level


def test_a_test_may_ask_for_a_field_to_be_left_out_of_equality():
    tests, log = failing("test_equality_ignores_y", "P(3, 4) == P(3, 5)")
    assert strongest(tests | {"a.rs": DERIVED}, {"a.rs": BY_HAND.replace("@", "self.0 == o.0")}, log) == "weak"


def test_more_comparisons_than_are_read_is_a_warning():
    before = {"tests/test_a.py": "def test_a():\n    assert f(200) == 150\n"}
    many = "def f(x):\n" + "    if x == 200:\n        g(x)\n" * 101

    assert "unread" in [each.kind for each in findings(before, {"a.py": many}, "FAILED tests/test_a.py::test_a")]
