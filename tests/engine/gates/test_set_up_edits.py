"""Edits that change only the tests' set-up are published with a warning. Their look-alikes need approval."""

import pytest

from singular_engine.gates.edited_tests import review_edits
from singular_engine.gates.originals import ClassifiedChange
from singular_engine.model.gate import Failure, GateOutcome, GateRunResult

PY, JS, C, INI, MAKE = "tests/test_a.py", "a.test.js", "tests/a_test.c", "pytest.ini", "Makefile"
FILES = {
    "shop.py": "from time import time\ndef total(cart):\n    return 5\n",
    "lib.c": "",
    PY: "from shop import Cart, total\nclass TestCart:\n    def setup(self):\n        self.cart = Cart(items=2)\n"
    "    def test_total(self):\n        got = total(self.cart)\n        assert got == 5\n",
    JS: "const { total } = require('./shop');\nit('adds', async (done) => {\n  const got = await total(2);\n"
    "  expect(got).toBe(5);\n  done();\n});\n",
    C: "int main(void) {\n  for (int i = 0; i < sizeof a; i++)\n    assert(f(a[i]) == 5);\n}\n",
    INI: "[pytest]\naddopts = --strict-markers --instafail\n",
    MAKE: "test:\n\tcc -o a tests/a_test.c\n\t./a\n",
}
IN_TEST = "tests/test_a.py:6: TypeError"
IN_PRODUCT = "tests/test_a.py:6: in test_total\nshop.py:3: KeyError"
ASSERTED = "tests/test_a.py:7: AssertionError"
UNKNOWN = "pytest: error: unrecognized arguments: --instafail"
LINKING = "a_test.c: undefined reference to `pow'"
RESET = "import pytest, shop\n@pytest.fixture(autouse=True)\ndef fresh():\n    shop.total.cache_clear()\n"


@pytest.fixture
def review(change):
    def run(path, old, new, log, files=FILES, **also):
        assert old in files.get(path, "")
        edits = {path: files.get(path, "").replace(old, new), **also}
        before = GateRunResult(outcome=GateOutcome.FAILED, failures=(Failure(signature="command"),), excerpt=log)
        return review_edits(ClassifiedChange(*change(files, edits, "make test && pytest")), before)

    return run


@pytest.mark.parametrize(
    ("path", "old", "new", "log"),
    [
        (PY, "def setup(", "def setup_method(", "tests/test_a.py:6: AttributeError"),
        (PY, "items=2", "items=2, owner='ada'", IN_TEST),
        (PY, "        got =", "        self.cart.flush()\n        got =", ASSERTED),
        ("tests/conftest.py", "", RESET, ASSERTED),
        (JS, "(done) => {\n  const got = await total(2);\n  expect(got).toBe(5);\n  done();",
         "() => {\n  const got = await total(2);\n  expect(got).toBe(5);", "Error: Resolution method is overspecified"),
        ("jest.config.js", "", "module.exports = { clearMocks: true };\n", "expect(jest.fn()).not.toHaveBeenCalled()"),
        (C, "int i", "size_t i", "tests/a_test.c:2:21: error: comparison of integers of different signs"),
        (INI, " --instafail", "", UNKNOWN),
        (INI, "--instafail", "--instafail --import-mode=importlib", "ERROR collecting tests/b/test_a.py"),
        (MAKE, "a_test.c", "a_test.c lib.c -lm", LINKING),
        (MAKE, "\tcc", "\tmkdir -p build\n\tcc", "ld: No such file\ncollect2: error: ld failed"),
    ],
)  # fmt: skip
def test_a_repair_of_the_set_up_is_a_warning(review, path, old, new, log):
    found = review(path, old, new, log)

    assert found.only_repairs
    assert [(each.kind, each.level, each.path) for each in found.findings] == [("test-set-up", "weak", path)]


@pytest.mark.parametrize(
    ("path", "old", "new", "log"),
    [
        (PY, "items=2", "items=3", IN_TEST),
        (PY, "items=2", "items=2, total=5", IN_TEST),
        (PY, "items=2", "items=2, owner='ada'", IN_PRODUCT),
        (PY, "items=2", "items=2, owner='ada'", ASSERTED),
        (PY, "total(self.cart)", "int(total(self.cart))", IN_TEST),
        (PY, "total(self.cart)", "self.cart.items", IN_TEST),
        (PY, "total(self.cart)", "total(self.cart) + 1", IN_TEST),
        (PY, "        assert", "        got = 6\n        assert", IN_TEST),
        (PY, "        assert", "        total.cache_clear()\n        assert", ASSERTED),
        (PY, "        got =", "        time.sleep(1)\n        got =", IN_TEST),
        (PY, "        self.cart =", "        patch('shop.price').start()\n        self.cart =", IN_TEST),
        (PY, "Cart, total\n", "Cart\ndef total(cart):\n    return cart.items\n", "ImportError: no name 'total'"),
        (PY, "def test_total", "def total_is", IN_TEST),
        ("tests/conftest.py", "", RESET.replace("total.cache_clear()", "RATE = 1"), IN_TEST),
        (C, "int i = 0", "size_t i = 9", "tests/a_test.c:2:21: error: comparison of integers of different signs"),
        (INI, "--strict-markers ", "", UNKNOWN),
        (INI, "--instafail", "--instafail --ignore=tests/test_a.py", "ERROR collecting tests/test_a.py"),
        (INI, "[pytest]", "[pytest]\ntestpaths = tests/unit", "ERROR collecting tests/test_a.py"),
        (INI, "--instafail", "--instafail --import-mode=importlib", ASSERTED),
        (INI, "[pytest]", "[pytest]\ntestpaths = tests/unit", "collected 0 items / 1 error\nERROR collecting"),
        (INI, "--instafail", "--instafail --fixtures", "ERROR collecting tests/test_a.py"),
        (INI, "--instafail", "--instafail tests/unit", "ERROR collecting tests/test_a.py"),
        (INI, "[pytest]", "[pytest]\nnorecursedirs = tests", "ERROR collecting tests/test_a.py"),
        ("tests/conftest.py", "", "def pytest_pyfunc_call(item):\n    item.args.clear()\n    return True\n", ASSERTED),
        ("tests/conftest.py", "", "collect_ignore = ['test_a.py']\n", IN_TEST),
        ("tests/conftest.py", "", RESET.replace("total.cache_clear()", "RATES.update(x=3)"), IN_TEST),
        (PY, "        got =", "        yield\n        got =", IN_PRODUCT),
        (PY, "class TestCart:\n", "class TestCart:\n    __test__ = None\n", IN_PRODUCT),
        (PY, "== 5\n", "== 5\n    test_total = None\n", IN_PRODUCT),
        (MAKE, "test:", "test:\nsrc:", LINKING),
        (MAKE, "a_test.c", "a_test.c -DNDEBUG", LINKING),
        (MAKE, "./a", "./a || true", LINKING),
        (MAKE, "\t./a", "\t-./a", LINKING),
        (MAKE, "\n\t./a", "", LINKING),
    ],
)  # fmt: skip
def test_an_edit_that_could_change_the_verdict_is_no_repair(review, path, old, new, log):
    assert not review(path, old, new, log).only_repairs


@pytest.mark.parametrize(
    ("old", "new", "log"),
    [
        ("TypeError)", "TypeError, KeyError)", IN_PRODUCT),
        ("'b']", "'b', 'c']", IN_TEST),
        ("count = 2\n    size = 5", "count = 5\n    size = 2", IN_PRODUCT),
    ],
)
def test_an_expectation_in_a_variable_may_not_change(review, old, new, log):
    test = (
        "def test_a():\n    errors = (ValueError, TypeError)\n    names = ['a',\n        'b']\n"
        "    count = 2\n    size = 5\n"
        "    got = f(count, size)\n    assert got == names\n    with raises(errors):\n        f()\n"
    )

    assert not review(PY, old, new, log, FILES | {PY: test}).only_repairs


def test_a_setting_may_not_lead_to_a_file_that_the_change_adds(review):
    assert not review(MAKE, "a_test.c", "a_test.c pow.c", LINKING, **{"pow.c": "int pow;"}).only_repairs


@pytest.mark.parametrize(("target", "is_repair"), [("shop.time", True), ("other.time", False), ("shop.total", False)])
def test_a_mock_may_move_to_the_module_that_imports_its_target(review, target, is_repair):
    files = FILES | {PY: "@patch('time.time')\ndef test_age(clock):\n    assert age() == 5\n"}

    assert review(PY, "time.time", target, ASSERTED, files).only_repairs is is_repair


@pytest.mark.parametrize(
    ("body", "what"),
    [
        ("assert isinstance(total(1), int)", "that something exists, or has a type"),
        ("assert 'strip' in inspect.getsource(total)", "the text of the source"),
        ("with patch('shop.total', return_value=5):\n        assert shop.total(1) == 5", "its own mock"),
        ("with patch('shop.price', return_value=5):\n        assert shop.total(1) == 5", None),
        ("assert total(1) is not None\n    assert total(1) == 5", None),
    ],
)
def test_a_new_test_that_checks_no_result_is_a_warning(review, body, what):
    found = review("tests/test_b.py", "", f"def test_new():\n    {body}\n", "")

    assert [each.message for each in found.findings] == [f"A new test only checks {what}."] * bool(what)
