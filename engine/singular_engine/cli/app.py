"""The command line: names, flags and exit statuses."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar

import typer

from singular_engine import cli
from singular_engine.errors import ConfigurationError, NotFoundError, RefusedError, SingularError

if TYPE_CHECKING:
    from singular_engine.cli.steering import AppControls
    from singular_engine.doctor.checks import DoctorCheck

app = typer.Typer(
    name="singular",
    help="Turns a goal or a failing check into a change that is proved by your tests and reviewed by a second agent.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
gate_app = typer.Typer(help="Run the repository's gate, or acknowledge its failures.", no_args_is_help=True)
app.add_typer(gate_app, name="gate")

RunId = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, as `singular runs` lists it.")]
Repo = Annotated[Path, typer.Option("--repo", metavar="PATH", help="The repository to work on.", show_default=False)]
App = Annotated[bool, typer.Option("--app", help="Work on the App's runs, in $SINGULAR_HOME.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value.")]
Kind = Annotated[str, typer.Option(metavar="KIND", help="The recipe whose gate to use.")]
Jobs = Annotated[
    list[str] | None,
    typer.Option("--job", metavar="NAME", help="A CI job to use as the gate, as `singular jobs` lists it. Repeatable."),
]
HERE = Path()
_SOURCE = "A checkout of Singular, its wheel, or its git URL with an optional @TAG."
_GRAPH = "Task graph"


class AppHooks:
    """What `--app` needs from the GitHub App, which the engine cannot import. `singular_bot.cli` sets these."""

    doctor: ClassVar[Callable[[str], Iterable["DoctorCheck"]]]
    controls: ClassVar["AppControls"]


def _app_controls(of_app: bool) -> "AppControls | None":
    return AppHooks.controls if of_app else None


@app.command()
def run(
    kind: Annotated[str, typer.Argument(metavar="KIND", help="A recipe, as `singular loops` lists it.")],
    goal: Annotated[str, typer.Option(metavar="TEXT", help="What to do, added to the recipe's goal.")] = "",
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="The new branch for the result.")] = None,
    jobs: Jobs = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Start a run on HEAD and follow it. The result is a new local branch."""
    raise typer.Exit(cli.steering.start(repo, kind, goal, branch, as_json, jobs or ()))


@app.command()
def runs(
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 100,
    repo: Repo = HERE,
    of_app: App = False,
    as_json: Json = False,
    search: Annotated[str, typer.Option(metavar="TEXT", help="Words of a title, an id, or an issue's number.")] = "",
) -> None:
    """List runs, newest first."""
    cli.run_view.list_runs(repo, of_app, limit, as_json, search)


@app.command()
def show(
    run_id: RunId,
    diff: Annotated[bool, typer.Option("--diff", help="Print the run's change instead, as a patch.")] = False,
    repo: Repo = HERE,
    of_app: App = False,
    as_json: Json = False,
) -> None:
    """Show a run's state, ledger and receipt."""
    if diff and as_json:
        raise ConfigurationError("--diff prints a patch, so it cannot be combined with --json.")
    if diff:
        cli.run_view.show_diff(repo, of_app, run_id)
    else:
        cli.run_view.show(repo, of_app, run_id, as_json)


@app.command()
def logs(
    run_id: RunId,
    repo: Repo = HERE,
    of_app: App = False,
    as_json: Json = False,
    raw: Annotated[bool, typer.Option("--raw", help="Print an agent CLI's own lines of JSON.")] = False,
) -> None:
    """Print the end of each log of a run, whichever host wrote it."""
    cli.run_view.show_logs(repo, of_app, run_id, as_json, raw)


@app.command()
def retry(
    run_id: RunId,
    guidance: Annotated[list[str] | None, typer.Argument(help="What the maker should do differently.")] = None,
    repo: Repo = HERE,
    of_app: App = False,
    as_json: Json = False,
) -> None:
    """Continue a stopped run from its saved work, with a new budget."""
    raise typer.Exit(cli.steering.retry(repo, _app_controls(of_app), run_id, " ".join(guidance or ()), as_json))


@app.command()
def approve(run_id: RunId, repo: Repo = HERE, of_app: App = False, as_json: Json = False) -> None:
    """Approve the plan or the change that a run or a task is waiting with."""
    raise typer.Exit(cli.steering.approve(repo, _app_controls(of_app), run_id, as_json))


@app.command()
def abort(run_id: RunId, repo: Repo = HERE, of_app: App = False, as_json: Json = False) -> None:
    """Stop a run and its processes. Its work is saved."""
    cli.steering.abort(repo, _app_controls(of_app), run_id, as_json)


@app.command()
def verify(run_id: RunId, repo: Repo = HERE, of_app: App = False, as_json: Json = False) -> None:
    """Replay a receipt's gate on its tree, from a fresh install."""
    raise typer.Exit(cli.gate.verify(repo, of_app, run_id, as_json))


@app.command()
def backtest(
    last: Annotated[int | None, typer.Option(metavar="N", min=1, max=1000, help="How many fixes. Default: 5.")] = None,
    commit: Annotated[list[str] | None, typer.Option(metavar="SHA", help="Replay this commit. Repeatable.")] = None,
    oracle: Annotated[bool, typer.Option("--oracle", help="Apply the real commit in place of an agent.")] = False,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Replay the repository's own past fixes, to see how many are repaired. Publishes nothing."""
    raise typer.Exit(cli.backtest.run(repo, last, commit or (), oracle, as_json))


@app.command()
def loops(repo: Repo = HERE, as_json: Json = False) -> None:
    """List and validate the recipes."""
    raise typer.Exit(cli.jobs.show_loops(repo, as_json))


@app.command("jobs")
def list_jobs(repo: Repo = HERE, as_json: Json = False) -> None:
    """List the repository's CI jobs, what each needs, and whether it can run here. Runs nothing."""
    raise typer.Exit(cli.jobs.show_jobs(repo, as_json))


@gate_app.command("run")
def gate_run(kind: Kind = "ci-autorepair", jobs: Jobs = None, repo: Repo = HERE, as_json: Json = False) -> None:
    """Run the gate on a copy of the working tree, and show which failures are known, new and fixed."""
    raise typer.Exit(cli.gate.run(repo, kind, as_json, jobs or ()))


@gate_app.command("baseline")
def gate_baseline(kind: Kind = "ci-autorepair", repo: Repo = HERE, as_json: Json = False) -> None:
    """Acknowledge today's failures, so that only new ones fail a run."""
    raise typer.Exit(cli.gate.baseline(repo, kind, as_json))


@app.command(rich_help_panel=_GRAPH)
def reconcile(
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would happen. The default.")] = False,
    apply: Annotated[bool, typer.Option("--apply", help="Import tasks, and recover what was in flight.")] = False,
    actuate: Annotated[bool, typer.Option("--actuate", help="Also integrate, dispatch and snapshot.")] = False,
    drain: Annotated[bool, typer.Option("--drain", help="Wait for whatever is in flight.")] = False,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Run one cycle over the task files, and return at once."""
    from singular_engine.graph.task_file_run import Depth

    if dry_run + apply + actuate > 1:
        raise ConfigurationError("Give only one of --dry-run, --apply and --actuate.")
    cli.task_files.reconcile(
        repo, Depth.ACTUATE if actuate else Depth.IMPORT if apply else Depth.REPORT, drain, as_json
    )


@app.command(rich_help_panel=_GRAPH)
def auto(
    max_usd: Annotated[float | None, typer.Option(min=0, metavar="N", help="Start no turn past this spend.")] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Run the task files until no task can advance."""
    raise typer.Exit(cli.task_files.auto(repo, max_usd, as_json))


@app.command(rich_help_panel=_GRAPH)
def status(repo: Repo = HERE, as_json: Json = False) -> None:
    """Show each task, and why it is not moving."""
    cli.task_files.status(repo, as_json)


@app.command(rich_help_panel=_GRAPH)
def stop(repo: Repo = HERE, as_json: Json = False) -> None:
    """Dispatch nothing more, and begin no turn. Turns in flight end as usual."""
    cli.task_files.set_stopped(repo, True, as_json)


@app.command(rich_help_panel=_GRAPH)
def resume(repo: Repo = HERE, as_json: Json = False) -> None:
    """Undo `stop`, and reset the circuit breaker."""
    cli.task_files.set_stopped(repo, False, as_json)


@app.command(rich_help_panel=_GRAPH)
def unpark(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A parked task or node.")],
    guidance: Annotated[list[str] | None, typer.Argument(help="What its agent should do differently.")] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Make a parked task ready again, with its saved work and a new budget."""
    cli.task_files.unpark(repo, task, " ".join(guidance or ()), as_json)


@app.command(rich_help_panel=_GRAPH)
def gc(repo: Repo = HERE, of_app: App = False, as_json: Json = False) -> None:
    """Free the worktrees and logs of finished work. Ledgers and commits stay."""
    cli.task_files.collect_garbage(repo, of_app, as_json)


@app.command()
def setup(
    source: Annotated[
        str | None, typer.Option("--source", metavar="SOURCE", help=f"Where to get the pinned version. {_SOURCE}")
    ] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Check the machine, pin a version, scaffold and run the gate. The repository is left stopped."""
    raise typer.Exit(cli.setup.setup(repo, source, as_json))


@app.command()
def init(repo: Repo = HERE, as_json: Json = False) -> None:
    """Write singular.config.json and a template for tasks. No file is overwritten."""
    cli.setup.init(repo, as_json)


@app.command()
def doctor(
    name: Annotated[
        str | None,
        typer.Option("--app", metavar="OWNER/NAME", help="Check that the App can work there, with no model call."),
    ] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Check the machine and the repository, and say how to fix what is wrong."""
    from singular_engine.doctor import checks

    found = checks.check_everything(repo) if name is None else AppHooks.doctor(name)
    raise typer.Exit(checks.report(found, as_json))


@app.command()
def install(
    source: Annotated[str | None, typer.Argument(help=f"{_SOURCE} By default, where this one came from.")] = None,
    as_json: Json = False,
) -> None:
    """Install a version beside the others, and make it the current one."""
    cli.setup.install_version(source, as_json)


@app.command()
def update(
    version: Annotated[str | None, typer.Argument(help="An installed version. By default, the current one.")] = None,
    repo: Repo = HERE,
    as_json: Json = False,
) -> None:
    """Move the repository's pin, if no work is in flight and that version can open the state."""
    cli.setup.update(repo, version, as_json)


@app.command()
def version(repo: Repo = HERE, as_json: Json = False) -> None:
    """Print the version, and the repository's pin."""
    cli.pins.show_version(repo, as_json)


def invoke(arguments: Sequence[str]) -> int:
    """The exit status. An error that the user can act on is a sentence, never a traceback."""
    try:
        app(list(arguments), prog_name="singular")
    except SystemExit as stop:
        return stop.code if isinstance(stop.code, int) else 1
    except (SingularError, OSError) as error:
        print(f"singular: {error}", file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": str(error)}))
        return 2 if isinstance(error, ConfigurationError | NotFoundError | RefusedError) else 1
    return 0
