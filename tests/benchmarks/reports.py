"""Reading a JUnit report of 100,000 tests: python -m tests.benchmarks.reports

Each report is read as the host reads it, in a process of its own. The figures include starting that process.
"""

import resource
import time
from functools import partial

from singular_engine.gates import reader_process
from singular_engine.gates.results import CommandRun, read_gate
from singular_engine.model.gate import GateCommand
from singular_engine.shim.job import CommandExit
from tests.benchmarks.measuring import measured, say, scratch

TESTS, FILES = 100_000, 1000
CASE = '<testcase classname="tests.test_m{file}.TestSums" name="test_adds[{number}]" time="0.001">{result}</testcase>'
FAILURE = (
    '<failure message="assert {number} == 0">    def test_adds(self, number):\n&gt;       assert add(number, 0) == 0\n'
    "E       assert {number} == 0\n\ntests/test_m{file}.py:12: AssertionError</failure>"
)


def read(folder, failing, report):
    for name in ("reports", "checkout/tests"):
        (folder / name).mkdir(parents=True)
    for file in range(FILES):
        (folder / f"checkout/tests/test_m{file}.py").touch()
    with (folder / report).open("w") as xml:
        xml.write("<testsuite>")
        for number in range(TESTS):
            names = {"file": number * FILES // TESTS, "number": number}
            xml.write(CASE.format(result=FAILURE.format(**names) if number < failing else "", **names))
        xml.write("</testsuite>")
    (folder / "log").write_text(f"{failing} failed\n")
    runs = [CommandRun(GateCommand(run="pytest"), CommandExit(1, 1), folder / "log", folder / "reports")]
    place = (runs, folder / "checkout", ["junit.xml"] if report.startswith("checkout") else [])
    options = {"baseline": None, "untouched": True, "has_services": False, "secrets": ("a secret value",)}
    assert reader_process.is_large(*place)
    own = time.process_time()
    with measured() as cost:
        result, inventory = reader_process.in_process(partial(read_gate, *place, **options))
    own = time.process_time() - own
    assert (len(inventory), result.counts.failed) == (TESTS, failing)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    size = (folder / report).stat().st_size >> 20
    figures = f"{cost.clock:.1f} s; CPU {cost.cpu:.1f} s, and {own:.2f} s in the server; at most {peak} MB"
    say(f"{failing:,} failing, {len(result.failures):,} listed, {size} MB in {report}", figures)
    assert cost.cpu + own < 3 and peak < 150, "the target is 3 s and 150 MB"


def main():
    for failing in (1, TESTS):
        for report in ("reports/pytest.xml", "checkout/junit.xml"):
            with scratch() as folder:
                read(folder, failing, report)


if __name__ == "__main__":
    main()
