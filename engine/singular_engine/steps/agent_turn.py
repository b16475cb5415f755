"""What the steps that call an agent have in common."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import replace

from singular_engine.agents import providers
from singular_engine.agents.turn import COMMAND_NAME, Turn, TurnResult
from singular_engine.git.checkout import Checkout
from singular_engine.model.agent import Agent, Conversation, Fault, Role
from singular_engine.model.events import Event, Interrupted
from singular_engine.policy.budget import seconds_left
from singular_engine.policy.facts import Facts
from singular_engine.shim.job import Command, Exit, Job
from singular_engine.steps import furnish, project
from singular_engine.steps.maker_tools import MakerTools
from singular_engine.steps.site import Attempt, Outcome, Site

LONGEST_TURN = 2 * 3600
_KILLED = 128 + signal.SIGKILL


def turn_of(
    attempt: Attempt, agent: Agent, role: Role, checkout: Checkout, conversation: Conversation | None = None
) -> Turn:
    site = attempt.site
    return Turn(
        agent=agent,
        role=role,
        run_id=site.run_id,
        task_id=site.task_id,
        workspace=checkout.tree,
        home=site.workspace.agent_home(role),
        scratch=site.spool.folder / "scratch",
        prompt=site.spool.folder / "prompt.md",
        timeout=min(LONGEST_TURN, seconds_left(Facts(site.spec, attempt.history))),
        budget_usd=attempt.budget_usd,
        conversation=conversation,
        node_id=site.spec.node.id if site.spec.node else None,
    )


def set_up(site: Site, step: str, commands: Callable[[Site], Sequence[Command]]) -> Outcome | None:
    """Puts the checkout in place, as a job of its own, since a provider looks there for files that it must hide."""
    earlier = site.earlier
    if not earlier.spool.started:
        if not (planned := commands(earlier)):
            return None
        earlier.spool.launch(earlier.job(planned))
    fault = earlier.mishap(step, earlier.spool.wait(), furnish.INSTALL, furnish.OPTIONAL)
    return Outcome(fault) if fault else None


def job_for(
    site: Site,
    turn: Turn,
    checkout: Checkout,
    prompt: str,
    after: Sequence[Command] = (),
    tools: MakerTools | None = None,
) -> Job:
    """Only the maker can write its checkout: it is the mount that makes the others read-only, not their CLI."""
    for folder in (turn.home, turn.scratch):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    turn.prompt.write_text(site.clean(prompt), encoding="utf-8")
    launch = providers.launch(turn, site.settings)
    access, making = tools.access if tools else project.project_access(site, checkout), turn.role is Role.MAKER
    listed = access.network if isinstance(access.network, tuple) else ()
    access = replace(
        access,
        writable=(turn.scratch, *((*access.writable, checkout.home) if making else ())),
        readable=(checkout.tree, *access.readable, turn.prompt, *launch.readable),
        hidden=launch.hidden,
        home=turn.home,
        network=(*listed, *launch.hosts) if launch.hosts and access.network != "public" else access.network,
        cache=access.cache if making else None,
    )
    command = replace(launch.command, keep_going=True)
    agent = tools.confine(site, command, access) if tools else site.sandbox.confine(command, access, site.spool)
    return site.job([agent, *after], *launch.secrets)


def set_up_review(site: Site, step: str, commit: str) -> Outcome | None:
    """A checkout that holds the commit and nothing else."""

    def commands(earlier: Site) -> list[Command]:
        checkout = site.workspace.checkout("review")
        checkout.start_afresh()
        checkout.point_at(commit)
        return [furnish.check_out(earlier, "checkout", checkout, commit)]

    return set_up(site, step, commands)


def result_of(site: Site, step: str, turn: Turn, ending: Exit | None) -> TurnResult | Outcome:
    """An outcome when the turn says nothing about the work. It is charged all the same."""
    stdout, ended = site.spool.stdout(COMMAND_NAME), ending.commands.get(COMMAND_NAME) if ending else None
    result = TurnResult(conversation=turn.conversation)
    if ended or (ending is None and stdout.exists()):
        result = providers.conclude(turn, site.settings, stdout, site.spool.stderr(COMMAND_NAME), ended)
    fault = site.mishap(step, ending, COMMAND_NAME)
    if result.fault and (fault is None or fault.fault is Fault.INFRASTRUCTURE):
        message = site.clean(result.problem)
        fault = Interrupted(step=step, fault=result.fault, message=message, retry_after=result.retry_after)
    if fault and result.fault is fault.fault is Fault.INFRASTRUCTURE and ended and ended.exit_code == _KILLED:
        message = f"The agent was killed during the {step} step, perhaps for lack of memory."
        fault = Interrupted(step=step, fault=Fault.LOST, message=message)
    if fault is None:
        return replace(result, text=site.clean(result.text), structured=_cleaned(site, result.structured))
    return Outcome(charged(fault.model_copy(update={"conversation": result.conversation}), result))


def charged(event: Event, result: TurnResult) -> Event:
    return event.model_copy(update={"cost_usd": result.cost_usd, "cost_estimated": result.estimated})


def _cleaned(site: Site, answer: object, depth: int = 5) -> object:
    """Redacted before any of it is cut or stored. No answer has text that lies deeper than `depth`."""
    if isinstance(answer, dict):
        return {key: _cleaned(site, value, depth - 1) for key, value in answer.items()} if depth else None
    if isinstance(answer, list):
        return [_cleaned(site, value, depth - 1) for value in answer] if depth else None
    return site.clean(answer) if isinstance(answer, str) else answer
