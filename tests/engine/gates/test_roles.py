"""A file's role: what uses it decides whether it is a test, whatever its name."""

import pytest

from singular_engine.gates.originals import edited_tests, new_tests, original_tests

CODE = "def discount(price):\n    return price\n"
CHECKER = "def same(a, b):\n    assert abs(a - b) < 0.005\n"


def using(*lines):
    return "".join(f"{line}\n" for line in lines) + "def test_it():\n    assert True\n"


SOURCE = {
    "a shipped package called test": (
        "acme/test/client.py",
        {"acme/__init__.py": "", "tests/test_a.py": using("import acme.test.client")},
    ),
    "spec under src": ("src/acme/spec/parser.py", {"tests/test_a.py": using("import acme.spec.parser")}),
    "imported by source": ("spec/parser.py", {"app.py": "from spec.parser import discount\n"}),
    "a published package called testing": (
        "testing/db.py",
        {"pyproject.toml": '[tool.setuptools]\npackages = ["testing"]\n'},
    ),
    "named like a test": ("acme/test_plan.py", {"acme/cli.py": "from .test_plan import discount\n"}),
    "named like a test, and all that a test runs": (
        "stats/t_test.py",
        {"tests/test_a.py": using("import stats.t_test")},
    ),
    "in a folder called snapshots, and all that a test runs": (
        "snapshots/days.py",
        {"tests/test_a.py": using("import snapshots.days")},
    ),
    "a specification that source reads": ("spec/api.yaml", {"app.js": "load('spec/api.yaml');\n"}),
    "the module under test": ("shop.py", {"cart.py": CODE, "tests/test_all.py": using("import cart, shop")}),
    "helpers with their own test": ("helpers.py", {"shop.py": CODE, "test_helpers.py": using("import helpers, shop")}),
    "helpers that are all the code": ("helpers.py", {"test_text.py": using("import helpers")}),
    "helpers that source imports": (
        "helpers.py",
        {"shop.py": "import helpers\n", "test_a.py": using("import helpers, shop")},
    ),
    "data that source reads too": (
        "rates.csv",
        {"shop.py": "open('rates.csv')\n", "test_a.py": using("import shop", "open('rates.csv')")},
    ),
    "data that a test checks by itself": ("rates.csv", {"shop.py": CODE, "test_a.py": using("open('rates.csv')")}),
    "configuration": (
        "config/live.yaml",
        {"shop.py": CODE, "test_a.py": using("import shop", "open('config/live.yaml')")},
    ),
    "a namesake of test data": (
        "deploy/a.csv",
        {"shop.py": CODE, "tests/test_a.py": using("import shop", "open('tests/a.csv')")},
    ),
}
TESTS = {
    "a helper": ("support/money.py", {"shop.py": CODE, "tests/test_a.py": using("import shop, support.money")}),
    "a helper in a package of its own": (
        "support/money.py",
        {"support/__init__.py": "", "shop.py": CODE, "tests/test_a.py": using("import shop, support.money")},
    ),
    "a module that only asserts": (
        "money.py",
        {"money.py": CHECKER, "shop.py": CODE, "test_a.py": using("import shop, money")},
    ),
    "a Go package": (
        "internal/testutil/a.go",
        {"a_test.go": 'package a\nimport (\n\t"x.org/a/internal/testutil"\n)\n'},
    ),
    "an input": (
        "samples/poem.txt",
        {"wc.py": CODE, "tests/test_a.py": using("import wc", "open('samples/poem.txt')")},
    ),
    "a folder of inputs": (
        "corpus/1.in",
        {"wc.py": CODE, "tests/test_a.py": using("import wc", "glob('corpus/*.in')")},
    ),
    "an output": ("examples/a.txt", {"wc.sh": "wc", "check.sh": "./wc.sh > out\ndiff out examples/a.txt\n"}),
    "a wrapper around the product": (
        "test_kit.py",
        {"test_kit.py": "import shop\n", "shop.py": CODE, "tests/test_a.py": using("import test_kit")},
    ),
    "an output among the docs": (
        "docs/a.json",
        {"wc.py": CODE, "tests/test_a.py": using("import wc", "expected = read('docs/a.json')")},
    ),
    "a script that compares": (
        "tools/compare.sh",
        {"tools/compare.sh": 'diff "$1" -', "wc.sh": "wc", "check.sh": "./wc.sh | sh tools/compare.sh a\n"},
    ),
    "an oracle": (
        "model.py",
        {"model.py": "def expected(a):\n    return a\n", "shop.py": CODE, "test_shop.py": using("import shop, model")},
    ),
    "a sourced helper": ("helpers.sh", {"wc.sh": "wc", "check.sh": '. ./helpers.sh\nsame "$(./wc.sh)" 1\n'}),
    "a helper beside tests in a package": (
        "acme/test/util.py",
        {"acme/__init__.py": "", "acme/test/test_a.py": using()},
    ),
    "a namesake of what source imports": ("tests/util.py", {"util.py": CODE, "app.py": "import util\n"}),
    "a page of doctests": ("README.md", {"README.md": ">>> 1\n1\n", "check.sh": "python -m doctest README.md\n"}),
}


@pytest.mark.parametrize("name", [*SOURCE, *TESTS])
def test_a_files_role(change, name):
    path, files = (SOURCE | TESTS)[name]

    edited = edited_tests(*change({path: CODE} | files, {path: "edited = 1\n"}, "sh check.sh"))

    assert edited == ((path,) if name in TESTS else ())


def test_a_change_cannot_turn_a_test_into_source_by_importing_it(change):
    files = {"shop.py": CODE, "tests/money.py": CODE}

    assert edited_tests(*change(files, {"tests/money.py": "", "shop.py": "import tests.money\n"})) == (
        "tests/money.py",
    )


INLINE = {
    "shop.py": 'class A:\n    def half(self):\n        """é\n\n'
    '        >>> half(4)\n        {test}\n        """\n        return {code}\n',
    "src/bare.rs": "fn half() {{ {code} }}\n#[test]\nfn halves() {{ assert_eq!(half(), {test}); }}\n",
    "src/doc.rs": "/// ```\n/// assert_eq!(half(), {test});\n/// ```\n#[inline]\npub fn half() {{ {code} }}\n",
}


@pytest.mark.parametrize(("path", "template"), INLINE.items(), ids=INLINE)
def test_tests_inside_source_are_swapped_and_the_code_is_not(change, path, template):
    old, new = template.format(test=2, code=10), template.format(test=3, code=11)
    arguments = change({path: old}, {path: new}, "pytest --doctest-modules")

    assert original_tests(*arguments).write == {path: template.format(test=2, code=11)}
    assert new_tests(*arguments).write == {path: template.format(test=3, code=10)}
    assert (
        edited_tests(*change({path: old}, {path: template.format(test=2, code=11)}, "pytest --doctest-modules")) == ()
    )


def test_a_deleted_doctest_is_put_back_only_where_doctests_run(change):
    old, new = 'def f():\n    """\n    >>> f()\n    1\n    """\n    return 0\n', "def f():\n    return 2\n"
    settings = {"pytest.ini": "[pytest]\naddopts = --doctest-modules\n"}

    assert original_tests(*change({"a.py": old} | settings, {"a.py": new})).write == {"a.py": old.replace("0", "2")}
    assert original_tests(*change({"a.py": old}, {"a.py": new})).paths == ()


def test_vitests_tests_inside_the_source_are_restored_around_the_fix(change):
    old = "export const f = () => 4;\nif (import.meta.vitest) {\n  it('a', () => { expect(f()).toBe(5); });\n}\n"
    fixed = old.replace("4", "3")

    overlay = original_tests(*change({"src/a.js": old}, {"src/a.js": fixed.replace("toBe(", "toBeLessThan(")}))

    assert overlay.write == {"src/a.js": fixed}
