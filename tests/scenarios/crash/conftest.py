import pytest

pytest.register_assert_rewrite("tests.scenarios.crash.invariants")


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", ())
    counts = [
        (report, value) for report in reports for name, value in report.user_properties if name == "kills" and value
    ]
    if counts:
        kills, seconds = sum(count for _, count in counts), sum(report.duration for report, _ in counts)
        terminalreporter.line(f"Crash suite: {kills} kills survived in {len(counts)} runs, in {seconds:.0f} s")
