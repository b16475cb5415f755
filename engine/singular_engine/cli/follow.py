"""Shows a run's progress until it stops. The work is the host's, so a closed terminal does not end it."""

import subprocess
import sys
import time
from contextlib import suppress

from singular_engine import control
from singular_engine.cli import terminal
from singular_engine.cli.ledger_lines import describe
from singular_engine.cli.place import Place
from singular_engine.errors import RefusedError, SingularError
from singular_engine.model.events import Aborted, Stopped
from singular_engine.model.run import Reason
from singular_engine.store import runs
from singular_engine.store.runs import Run

_LOOK_SECONDS = 0.05
_HOST_STARTS = 3
_CAP_ADVICE = (
    "  To go on sooner: press Ctrl-C, raise SINGULAR_MAX_DAILY_USD and SINGULAR_MAX_REPO_DAILY_USD, "
    "and run `singular retry {}`."
)


def follow(place: Place, run_id: str, seen: int) -> Run:
    """`seen` is how many ledger entries need not be shown. Ctrl-C aborts the run."""
    follower = _Follower(place, run_id, seen)
    try:
        return follower.until_stopped()
    except KeyboardInterrupt:
        terminal.progress("Aborting. Press Ctrl-C again to stop waiting for that.", "yellow")
        by = place.user
        with suppress(RefusedError), place.database.write() as session:
            control.abort(session, run_id, by)
        return follower.until_stopped()


class _Follower:
    def __init__(self, place: Place, run_id: str, seen: int) -> None:
        self._place, self._run_id, self._seen = place, run_id, seen
        self._host: subprocess.Popen[bytes] | None = None
        self._starts = 0

    def until_stopped(self) -> Run:
        place, shown, message = self._place, None, ""
        place.state.wake()
        while True:
            with place.database.read() as session:
                updated = runs.row(session, self._run_id).updated_at
            if updated != shown:
                run, shown = place.load(self._run_id), updated
                for event in run.history.events[self._seen :]:
                    if not isinstance(event, Stopped):
                        terminal.progress(f"  {describe(event)}")
                self._seen = len(run.history.events)
                if not run.status.active:
                    return run
                if run.message != message and not isinstance(run.history.events[-1], Aborted):
                    terminal.progress(f"  {(message := run.message)}", "dim")
                    if run.reason is Reason.DAILY_CAP and place.repository:
                        terminal.progress(_CAP_ADVICE.format(run.id), "yellow")
            if (self._host is None or self._host.poll() is not None) and not place.state.hosted():
                if place.repository is None:
                    terminal.progress("The App is not running. The run goes on when `singular serve` starts.", "yellow")
                    return place.load(self._run_id)
                self._start_host()
            time.sleep(_LOOK_SECONDS)

    def _start_host(self) -> None:
        assert self._place.repository
        log = self._place.state.folder / "host.log"
        if not self._place.load(self._run_id).status.active:  # the last host left because it had finished
            return
        if self._starts == _HOST_STARTS:
            raise SingularError(f"The host keeps stopping; {log} says why. `singular retry {self._run_id}` goes on.")
        self._starts += 1
        with log.open("ab") as output:
            # From our own folder, with -P, so that no module of the user's stands in for one of ours.
            self._host = subprocess.Popen(
                (sys.executable, "-P", "-m", "singular_engine.host.local", self._place.repository.root),
                cwd="/",
                env={**self._place.settings.environ, "SINGULAR_HOME": str(self._place.settings.home)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
