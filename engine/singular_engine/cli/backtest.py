"""`singular backtest`: says what it may cost, replays the cases on a host of its own, and prints the table."""

import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from shlex import quote
from textwrap import indent

from singular_engine import control, logs
from singular_engine.agents.choice import NoProviderError, choose, obstacle
from singular_engine.backtest import cases
from singular_engine.backtest.cases import Case
from singular_engine.backtest.running import Backtest, Result, is_configured
from singular_engine.backtest.scratch import Scratch
from singular_engine.cli.steering import follow
from singular_engine.config.policy import load_policy
from singular_engine.errors import ConfigurationError, RefusedError
from singular_engine.gates.detection import resolve_gate
from singular_engine.git.user_repository import UserRepository, WorkingTree
from singular_engine.host.context import CommandContext
from singular_engine.host.daemon import Host
from singular_engine.model.config import Policy
from singular_engine.model.gate import Gate
from singular_engine.model.run import RunSpec, Status
from singular_engine.runs import Run
from singular_engine.store import ledger
from singular_engine.text import abridged, counted, visible
from singular_engine.views import terminal

DEFAULT_CASES = 5
_CAPS = ("max_run_usd", "max_repo_daily_usd", "max_daily_usd")


def run(path: Path, last: int | None, commits: Sequence[str], oracle: bool, as_json: bool) -> int:
    if last and commits:
        raise ConfigurationError("--commit names the cases, so it cannot be combined with --last.")
    context = CommandContext.find(path)
    assert context.repository
    root = context.repository.root
    policy = load_policy(WorkingTree(root), "ci-autorepair")
    terminal.warn(policy.warnings)
    context.require_sandbox()
    if not oracle:
        _require_agents(context, policy, root)

    scratch, results = Scratch(context.settings, root), list[Result]()
    try:
        scratch.create()
        chosen = _choose(scratch, context.repository, policy, last or DEFAULT_CASES, commits)
        each = math.inf if oracle else min(policy.recipe.max_cost_usd, context.settings.max_run_usd)
        ceiling = 0 if oracle else min(each * len(chosen), _left_today(context))
        terminal.progress(_announcement(len(chosen), oracle, each, ceiling), "bold")
        with _own_host(context, scratch, oracle) as own, suppress(KeyboardInterrupt):
            start, say = partial(_run, own, context.user), lambda text: terminal.progress(f"  {text}", "dim")
            backtest = Backtest(own.settings, scratch, policy, context.repository.trigger, oracle, start, say)
            for result in _replay(backtest, context, chosen, ceiling):
                results.append(result)  # one by one, so that those before a Ctrl-C are printed
    finally:
        scratch.remove(keep=any(result.keep_files for result in results))

    kept = scratch.folder if scratch.folder.exists() else None
    not_run = [case.commit for case in chosen[len(results) :]]
    if as_json:
        shown = {"cases": [result.model_dump(mode="json") for result in results], "totals": _totals(results)}
        terminal.say_json(
            {"oracle": oracle, "ceilingUsd": ceiling, **shown, "notRun": not_run, "kept": kept and str(kept)}
        )
    else:
        _print_results(results, len(not_run), kept)
    return 1 if not_run or results[-1].reason == Status.ABORTED else 0


def _require_agents(context: CommandContext, policy: Policy, root: Path) -> None:
    """Checks the agents now. Each run would do so too, but only after trying its gate."""
    try:
        for agent in filter(None, choose(policy.recipe, policy.config, context.settings)):
            placed = agent.model_copy(update={"command": agent.command and str(root / agent.command)})
            if problem := obstacle(placed, context.settings):
                raise NoProviderError(problem)
    except NoProviderError as error:
        raise ConfigurationError(f"{error} `singular backtest --oracle` needs no agent.") from None
    if min(_left_today(context), context.settings.max_run_usd) <= 0:
        raise RefusedError("The spending caps leave nothing for today. `singular backtest --oracle` costs nothing.")


def _choose(
    scratch: Scratch, repository: UserRepository, policy: Policy, last: int, commits: Sequence[str]
) -> list[Case]:
    gate = Gate(commands=(), origin="")
    if is_configured(policy):
        gate = resolve_gate(policy.recipe.verify, policy.config, WorkingTree(repository.root))
    if commits:
        return cases.named_cases(scratch.objects, list(map(scratch.resolve, commits)), gate)
    found = cases.last_cases(scratch.objects, repository.head, gate, last)
    advice = " The clone is shallow: `git fetch --unshallow` brings more history." if scratch.shallow else ""
    if not found:
        raise RefusedError(f"No recent commit changes both source and tests, so there is nothing to replay.{advice}")
    if len(found) < last:
        terminal.progress(f"Found only {counted(len(found), 'commit')} with changes to source and tests.{advice}")
    return found


def _announcement(count: int, oracle: bool, each: float, ceiling: float) -> str:
    what = f"Replaying {counted(count, 'past commit')}"
    if oracle:
        return f"{what}, with the real commit in place of an agent. The cost is $0.00. Nothing is published."
    capped = ", which is what today's spending caps leave" if ceiling < each * count else ""
    limits = f"${each:.2f} for each, and ${ceiling:.2f} in all{capped}"
    return f"{what}. The cost ceiling is {limits}. Nothing is published. Ctrl-C stops."


@contextmanager
def _own_host(context: CommandContext, scratch: Scratch, oracle: bool) -> Iterator[CommandContext]:
    """Runs a host in this process, so that no case keeps spending after the command has exited."""
    # A cap that is used up would block every turn, although the oracle's turns are free.
    settings = context.settings.model_copy(update=dict.fromkeys(_CAPS, math.inf) if oracle else {})
    own = CommandContext(settings, scratch.state, UserRepository(scratch.folder))
    logs.set_up(settings, (scratch.state.folder / "host.log").open("a"))
    with ExitStack() as stack:
        for stop in (signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(stop) is not signal.SIG_IGN:  # as under nohup
                stack.callback(signal.signal, stop, signal.signal(stop, signal.default_int_handler))
        host = Host(own.state, stack.enter_context(closing(own.database)), settings, lambda spec: scratch.remote)
        host.start()
        stack.callback(host.cancel_attempts)  # a second Ctrl-C leaves them running, and no other host will start
        stack.callback(host.stop)
        yield own


def _run(own: CommandContext, by: str, spec: RunSpec) -> Run:
    run_id = control.new_run_id()
    with own.database.write() as session:
        control.start(session, run_id, spec, by)
    return follow(own, run_id, seen=1, dry_run=True)


def _replay(backtest: Backtest, context: CommandContext, chosen: Sequence[Case], ceiling: float) -> Iterator[Result]:
    spent = 0.0
    for number, case in enumerate(chosen, 1):
        left = 1 if backtest.oracle else round(min(ceiling - spent, _left_today(context)), 6)
        if left <= 0:
            terminal.progress("The cost ceiling is reached.", "yellow")
            return
        terminal.progress(f"Case {number} of {len(chosen)}: {case.commit[:12]} {case.subject}", "bold")
        result = backtest.replay(case, left if backtest.oracle else min(left, backtest.policy.recipe.max_cost_usd))
        spent += result.cost_usd
        yield result
        _charge(context, result.cost_usd)
        if result.reason == Status.ABORTED:
            return


def _left_today(context: CommandContext) -> float:
    spent = 0.0
    if context.has_runs:
        with context.database.read() as session:
            spent = sum(ledger.spent_on(session, time.time()).values())
    return min(context.settings.max_daily_usd, context.settings.max_repo_daily_usd) - spent


def _charge(context: CommandContext, usd: float) -> None:
    """The day's caps count a backtest's spend together with that of the repository's own runs."""
    if usd and context.repository:
        with context.database.write() as session:
            ledger.spend(session, context.repository.repo.key, usd, time.time())


def _totals(results: Sequence[Result]) -> dict[str, float]:
    shown = [result.model_dump() for result in results]
    summed = ("reproduced", "fixed", "waited", "turns", "costUsd", "seconds")
    return {"cases": len(results), **{name: round(sum(each[name] for each in shown), 6) for name in summed}}


def _print_results(results: Sequence[Result], not_run: int, kept: Path | None) -> None:
    rows: list[tuple[str, ...]] = [("COMMIT", "REPRODUCED", "FIXED", "WAITED", "TURNS", "COST", "TIME", "SUBJECT")]
    for each in results:
        answers = ("yes" if answer else "no" for answer in (each.reproduced, each.fixed, each.waited))
        spent = (str(each.turns), f"${each.cost_usd:.2f}", _minutes(each.seconds))
        rows.append((each.commit[:12], *answers, *spent, abridged(visible(each.subject), 60)))
    total = _totals(results)
    counts = [f"{total['reproduced']} of {total['cases']}", *(str(total[it]) for it in ("fixed", "waited", "turns"))]
    terminal.say_table([*rows, ("total", *counts, f"${total['costUsd']:.2f}", _minutes(total["seconds"]), "")])
    for each in (result for result in results if not result.fixed):
        terminal.say(f"\n{each.commit[:12]}: {each.reason}", "bold")
        details = [f"singular show {each.run} --repo {quote(str(kept))}"] if each.run else []
        terminal.say(indent("\n".join((each.message, *details, *(f"Log: {log}" for log in each.logs))), "  "))
    if not_run:
        terminal.say(f"\nNot run: {counted(not_run, 'case')}.", "yellow")
    if kept:
        terminal.say(
            f"\nThose runs and logs are in {kept}. They are for reading, not for a retry. Delete it afterwards."
        )


def _minutes(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))
