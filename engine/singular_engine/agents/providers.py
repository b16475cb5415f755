"""Starts a turn, and says what came of it, in the same terms for every provider."""

from dataclasses import replace
from pathlib import Path

from singular_engine.agents import runner
from singular_engine.agents.output import excerpt
from singular_engine.agents.turn import Launch, Turn, TurnResult
from singular_engine.model.agent import Fault
from singular_engine.settings import Settings
from singular_engine.shim.job import Ended


def launch(turn: Turn, settings: Settings) -> Launch:
    """May write configuration into the turn's home and scratch folders."""
    return runner.launch(turn)


def conclude(turn: Turn, settings: Settings, stdout: Path, stderr: Path, ended: Ended | None) -> TurnResult:
    """`ended` is None when the worker was lost. A second call gives the same result."""
    result = runner.conclude(turn, stderr, ended)
    if ended is None:
        return replace(result, fault=Fault.LOST, problem="The worker was lost during the turn, which will be repeated.")
    if ended.problem:
        problem = f"{turn.agent} could not start: {excerpt(ended.problem, 600)}. Mend that, then retry."
        return TurnResult(conversation=turn.conversation, fault=Fault.INFRASTRUCTURE, problem=problem)
    if ended.timed_out and result.fault in (None, Fault.INFRASTRUCTURE):
        problem = f"{turn.agent} was stopped after {turn.timeout:.0f} seconds. Raise maxMinutes, or ask for less."
        return replace(result, fault=None, problem=problem, cut_short=True)
    return result
