"""Builds the command for a turn and reads its result, in the same form for every provider."""

import json
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from singular_engine.agents.adapter import Transcript, TurnFailure
from singular_engine.agents.login import ApiKey
from singular_engine.agents.output import Json, excerpt, read_events, read_tail
from singular_engine.agents.providers import adapter_for
from singular_engine.agents.turn import (
    COMMAND_NAME,
    AgentSettings,
    Cost,
    Launch,
    Tokens,
    Turn,
    TurnResult,
    price,
    unmetered,
)
from singular_engine.errors import ConfigurationError
from singular_engine.model.agent import Conversation, Fault, Role
from singular_engine.model.recipe import Provider
from singular_engine.shim.job import Command, CommandExit
from singular_engine.untrusted import UntrustedFileError, read_untrusted, remove_untrusted, write_untrusted

_STDIN = "prompt.txt"
_SESSION_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,127}")  # it becomes an argument of the next turn

NO_COMMAND = "The `command` provider needs the path of a runner. Add `command: PATH` to the recipe."

_MESSAGE, _MESSAGE_LIMIT = "last-message.txt", 1_000_000
_RESULT, _RESULT_LIMIT = "runner-result.json", 65_536

_FROM_PROVIDER = (Fault.LIMIT, Fault.LOGIN, Fault.BILLING, Fault.PROVIDER_OUTAGE)
_LIMITED = (Fault.LIMIT, "The runner's provider is over its limit or overloaded. Wait, or raise the limit.")
_FAILURES = {
    "quota": _LIMITED,
    "provider-overloaded": _LIMITED,
    "login": (Fault.LOGIN, "The runner is not logged in to its provider. Log it in, then retry."),
}


def launch(turn: Turn, settings: AgentSettings) -> Launch:
    """Writes configuration into the turn's home and scratch. Raises a SingularError if the turn cannot start."""
    if turn.agent.provider == Provider.COMMAND:
        return _launch_runner(turn)
    adapter = adapter_for(turn.agent.provider)
    program = adapter.find_program(settings).resolve()
    login = adapter.require_login(turn.agent, settings)
    adapter.clean(turn.home)
    invocation = adapter.invoke(turn, adapter.model_for(turn.agent, settings), login, settings)
    write_untrusted(turn.scratch, _STDIN, adapter.quote(turn.prompt.read_bytes()))
    command = Command(  # `str` turns an enum such as `turn.role` into plain text, since the shim cannot import it
        name=COMMAND_NAME,
        argv=tuple(map(str, (program, *invocation.arguments))),
        cwd=str(turn.workspace),
        timeout=turn.timeout,
        env={name: str(value) for name, value in invocation.env.items()},
        stdin=str(turn.scratch / _STDIN),
        output="stream",
    )
    readable = (*adapter.installation(program), *invocation.readonly)
    if isinstance(login, ApiKey):
        return Launch(replace(command, model=login.route), readable, invocation.hidden, (login.secret,))
    write_untrusted(turn.home, adapter.credential_copy, json.dumps(login.credential).encode())
    return Launch(command, readable, invocation.hidden, login.secrets, login.hosts)


def conclude(turn: Turn, settings: AgentSettings, stdout: Path, stderr: Path, ended: CommandExit | None) -> TurnResult:
    """Reads a turn's result. `ended` is None when the worker was lost. A second call gives the same result."""
    if turn.agent.provider == Provider.COMMAND:
        result = _conclude_runner(turn, stderr, ended)
    else:
        result = _conclude_cli(turn, settings, stdout, stderr, ended)
    if ended is None:
        return replace(result, fault=Fault.LOST, problem="The worker was lost during the turn, which will be repeated.")
    if ended.problem:
        problem = f"{turn.agent} could not start: {excerpt(ended.problem, 600)}. Fix that, then retry."
        return TurnResult(conversation=turn.conversation, fault=Fault.INFRASTRUCTURE, problem=problem)
    if ended.exceeded:
        return replace(result, fault=None, problem=f"{turn.agent} was stopped because {ended.exceeded}", cut_short=True)
    if ended.timed_out and result.fault not in _FROM_PROVIDER:
        problem = f"{turn.agent} was stopped after {turn.timeout:.0f} seconds. Raise maxMinutes, or ask for less."
        return replace(result, fault=None, problem=problem, cut_short=True)
    return result


def _conclude_cli(
    turn: Turn, settings: AgentSettings, stdout: Path, stderr: Path, ended: CommandExit | None
) -> TurnResult:
    adapter = adapter_for(turn.agent.provider)
    with suppress(UntrustedFileError):  # the cost must still be recorded; the next launch tries again, and refuses
        if adapter.credential_copy:
            remove_untrusted(turn.home, adapter.credential_copy)
    exit_code = None if ended is None or ended.timed_out or ended.exceeded else ended.exit_code
    transcript = adapter.read(turn, adapter.model_for(turn.agent, settings), read_events(stdout), exit_code)
    cost = _charge(turn, transcript, exit_code)
    result = TurnResult(
        transcript.text, transcript.structured, _conversation(turn, transcript), cost.usd, cost.estimated
    )
    if transcript.limit:
        return replace(result, cut_short=True, problem=f"{turn.agent} stopped at its {transcript.limit}")
    if transcript.finished and not transcript.failure and exit_code == 0:
        return result
    refused = transcript.failure and transcript.failure.fault in _FROM_PROVIDER
    if ended and ended.timed_out and not (transcript.cost.usd or transcript.text or refused):
        problem = f"{turn.agent} had no reply from its provider in {turn.timeout:.0f} seconds. Try again later."
        return replace(result, fault=Fault.LIMIT, problem=problem)  # a CLI may silently wait for a rate limit to end
    if exit_code is None and not transcript.failure:
        return result
    failure = transcript.failure or TurnFailure("")
    fault = Fault.SESSION if _cannot_resume(turn, transcript, failure) else failure.fault
    output = excerpt(failure.message or read_tail(stderr)) or f"it exited with status {exit_code} and gave no result"
    problem = {
        Fault.LIMIT: f"{turn.agent} is over its provider's limit: {output}. Wait, or raise the limit.",
        Fault.LOGIN: f"{turn.agent} was refused by its provider: {output}. {adapter.how_to_log_in}",
        Fault.BILLING: f"{turn.agent} has no quota or credit at its provider: {output}. "
        "Raise the limit there, or choose another model.",
        Fault.PROVIDER_OUTAGE: f"{turn.agent} got no usable reply from its provider: {output}.",
        Fault.SESSION: f"{turn.agent} cannot resume its conversation: {output}. A new one will be started.",
    }.get(fault, f"{turn.agent} failed: {output}. Check the CLI and its provider, then retry.")
    conversation = None if fault is Fault.SESSION else result.conversation
    asked = ended.retry_after if ended and fault in (Fault.LIMIT, Fault.PROVIDER_OUTAGE) else None
    return replace(result, conversation=conversation, fault=fault, problem=problem, retry_after=asked or failure.wait)


def _charge(turn: Turn, transcript: Transcript, exit_code: int | None) -> Cost:
    if transcript.finished and exit_code is not None and (transcript.cost.usd or transcript.failure):
        return transcript.cost
    if transcript.cost.usd:
        return replace(transcript.cost, estimated=True)  # a request may have been in flight
    never_began = exit_code is not None and not (transcript.session or transcript.finished)
    return Cost() if never_began else unmetered(turn.budget_usd)


def _conversation(turn: Turn, transcript: Transcript) -> Conversation | None:
    """A new conversation in which the model never replied may not have been saved, and is not worth resuming."""
    worth_resuming = turn.conversation or transcript.cost.usd or transcript.text
    if worth_resuming and _SESSION_ID.fullmatch(transcript.session):
        return Conversation(id=transcript.session, totals=transcript.totals)
    return turn.conversation


def _cannot_resume(turn: Turn, transcript: Transcript, failure: TurnFailure) -> bool:
    """True if the CLI never opened the conversation, or the provider rejected it (too long, or damaged).

    If the real cause is something else, the new conversation fails too and reports it.
    """
    if turn.conversation is None or failure.fault is not Fault.INFRASTRUCTURE:
        return False
    return failure.status in (400, 413) or (failure.status is None and not transcript.session)


def _launch_runner(turn: Turn) -> Launch:
    """Starts the `command` provider: any executable that follows the runner contract."""
    runner = turn.agent.command
    if not runner:
        raise ConfigurationError(NO_COMMAND)
    for stale in (_MESSAGE, _RESULT):
        remove_untrusted(turn.scratch, stale)
    argv = (
        runner,
        *("--level", "l2" if turn.role is Role.MAKER else "readonly"),
        *("-C", str(turn.workspace)),
        *("--run-id", turn.run_id),
        *("--prompt-file", str(turn.prompt)),
        *("--output-last-message", str(turn.scratch / _MESSAGE)),
    )
    env = {
        "SINGULAR_RUNNER_ROLE": turn.role.value,
        "SINGULAR_TASK_ID": turn.task_id,
        "SINGULAR_RUNNER_RESULT_FILE": str(turn.scratch / _RESULT),
    }
    if turn.node_id:
        env["SINGULAR_NODE_ID"] = turn.node_id
    if turn.agent.model:
        env["SINGULAR_RUNNER_MODEL"] = turn.agent.model
    command = Command(COMMAND_NAME, argv, str(turn.workspace), turn.timeout, env, output="stream")
    return Launch(command, readable=(Path(runner),))


def _conclude_runner(turn: Turn, stderr: Path, ended: CommandExit | None) -> TurnResult:
    """What the runner reported. The caller handles a lost worker and a timeout."""
    cost = unmetered(turn.budget_usd)
    try:
        report = _read_report(turn)
        cost, warning = _runner_cost(turn, report, killed=ended is None or ended.timed_out or ended.exit_code > 128)
        message = read_untrusted(turn.scratch, _MESSAGE, _MESSAGE_LIMIT) or b""
    except UntrustedFileError as error:
        charged = TurnResult(cost_usd=cost.usd, estimated=cost.estimated)
        return _runner_failed(charged, f"left output that cannot be used: {excerpt(str(error))}")
    text = message.decode("utf-8-sig", errors="replace").replace("\0", "")
    result = TurnResult(text, cost_usd=cost.usd, estimated=cost.estimated, problem=warning)

    failure = report["failureClass"].text.strip().lower() or "none"
    if failure in _FAILURES:
        fault, problem = _FAILURES[failure]
        return replace(result, fault=fault, problem=problem, retry_after=report["retryAfter"].amount)
    if ended and ended.exit_code != 0:
        output = excerpt(read_tail(stderr))
        return _runner_failed(result, f"exited with status {ended.exit_code}" + (f": {output}" if output else ""))
    outcome = report["outcome"].text.strip().lower() or "succeeded"
    if failure == "timeout" or outcome == "timed-out":
        return replace(
            result, cut_short=True, problem="The runner ran out of time. Give it more time, or ask for less."
        )
    if failure != "none" or outcome != "succeeded":
        return _runner_failed(result, f"reported a failure: {excerpt(outcome if failure == 'none' else failure)}")
    return result


def _read_report(turn: Turn) -> Json:
    data = read_untrusted(turn.scratch, _RESULT, _RESULT_LIMIT)
    if not data or data.isspace():
        return Json()
    report = Json.parse(data)
    if not isinstance(report.value, dict):
        raise UntrustedFileError(f"{_RESULT} is not a JSON object.")
    return report


def _runner_cost(turn: Turn, report: Json, killed: bool) -> tuple[Cost, str]:
    reported = report["costUsd"]
    if reported.amount is not None:
        return Cost(reported.amount), ""
    if reported.value is not None:
        warning = "The runner's costUsd is not a number of zero or more, so an estimate was charged. Fix the runner."
        return unmetered(turn.budget_usd), warning
    usage = report["usage"]
    cached = usage["cachedInputTokens"].count
    tokens = Tokens(max(usage["inputTokens"].count - cached, 0), cached, output=usage["outputTokens"].count)
    return (unmetered(turn.budget_usd) if killed and not tokens else price(tokens, turn.agent.model)), ""


def _runner_failed(result: TurnResult, how: str) -> TurnResult:
    return replace(result, fault=Fault.INFRASTRUCTURE, problem=f"The runner {how}. Fix the runner, then retry.")
