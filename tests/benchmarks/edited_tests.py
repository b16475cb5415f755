"""How long it takes to review an edit of 10,000 lines of tests, and to find a file's role among 50,000 files."""

import os
import time

from singular_engine.gates.edited_tests import review_edits
from singular_engine.gates.originals import ClassifiedChange
from singular_engine.git.objects import Objects, Tree
from singular_engine.git.program import Git
from singular_engine.model.gate import Gate, GateCommand
from tests.benchmarks.measuring import say, scratch

GATE = Gate(commands=(GateCommand(run="pytest"),), origin="a benchmark")
FILES = 50_000
PROJECT = {
    **{f"src/p{n // 100}/m{n}.py": f"import os\n\n\ndef f{n}(a):\n    return a + {n}\n" for n in range(FILES)},
    "tests/test_poem.py": "from p0 import m1\n\n\ndef test_poem():\n    assert m1.f1(open('samples/poem.txt'))\n",
    "samples/poem.txt": "one\n",
}


def suite(name, operator):
    """5,000 lines, so that replacing them gives a diff of 10,000."""
    test = "def test_{0}_{1}():\n    a = f({1})\n    assert a {2} {1}\n    assert g(a) == 'x{1}'\n\n"
    return {
        f"tests/test_{file}.py": "".join(test.format(name, 100 * file + n, operator) for n in range(100))
        for file in range(10)
    }


class Repository(Objects):
    def __init__(self, folder):
        super().__init__(Git(os.environ), folder)
        self.run("init", "--quiet", "--bare")

    def commit(self, branch, files, parent=None):
        lines = [f"commit refs/heads/{branch}\ncommitter a <a@example.com> 0 +0000\ndata 0\n"]
        lines += [f"from refs/heads/{parent}^0\n"] * bool(parent)
        lines += [f"M 100644 inline {path}\ndata {len(text)}\n{text}\n" for path, text in files.items()]
        self.run("fast-import", "--quiet", stdin="".join(lines).encode())


def main():
    edits = {
        "a fix to the source": {"src/p0/m1.py": "def f1(a):\n    return a\n"},
        "an edit to test data": {"samples/poem.txt": "two\n"},
        "1,000 tests renamed": suite("new", "=="),
        "1,000 tests weakened": suite("old", ">="),
    }
    with scratch() as folder:
        repository = Repository(folder / "project.git")
        repository.commit("main", PROJECT | suite("old", "=="))
        for number, (name, files) in enumerate(edits.items()):
            repository.commit(f"edit{number}", files, "main")
            old, new = Tree(repository, "main"), Tree(repository, f"edit{number}")
            changes, started = old.changes_to(new), time.perf_counter()
            found = review_edits(ClassifiedChange(changes, old, new, GATE), None)
            say(
                f"Reviewing the tests: {name}", f"{time.perf_counter() - started:.2f} s, {len(found.findings)} findings"
            )


if __name__ == "__main__":
    main()
