"""What every test process needs, and the crash tests' summary. xdist's main process loads no deeper conftest."""

import os
import secrets
import signal


def pytest_configure():
    # A background job ignores SIGINT, and so would the commands that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # xdist starts its workers after this, so they inherit the variable and all use one seed.
    os.environ["CRASH_SEED"] = os.environ.get("CRASH_SEED") or str(secrets.randbelow(1_000_000))


def pytest_terminal_summary(terminalreporter):
    reports = [
        report
        for outcome in ("passed", "failed", "error")
        for report in terminalreporter.stats.get(outcome, ())
        if report.nodeid.startswith("tests/scenarios/crash/")
    ]
    if reports:
        kills = sum(dict(report.user_properties).get("kills", 0) for report in reports if report.passed)
        seconds = sum(getattr(report, "duration", 0) for report in reports)
        terminalreporter.line(
            f"Crash tests: {kills} kills survived in {seconds:.0f} s. "
            f"To repeat them, set CRASH_SEED={os.environ['CRASH_SEED']}"
        )
