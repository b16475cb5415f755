"""Shared code for the steps that run an agent: its sandbox, its runner and its result."""

import os
import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from singular_engine.agents import prompts, run_turn
from singular_engine.agents.turn import COMMAND_NAME, Turn, TurnResult
from singular_engine.errors import ConfigurationError
from singular_engine.git.objects import EXECUTABLE, PLAIN
from singular_engine.git.workspace import Checkout
from singular_engine.model.agent import Agent, Conversation, Fault, Role
from singular_engine.model.events import Event, Interrupted, Prepared
from singular_engine.model.gate import Gate
from singular_engine.model.job import Job
from singular_engine.policy.budget import seconds_left
from singular_engine.policy.facts import Facts
from singular_engine.sandbox.access import Access, Provided
from singular_engine.sandbox.job_runner import environment
from singular_engine.shim.job import Command, JobExit, ShimJob
from singular_engine.steps import project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext

_PHASES: tuple[Literal["install", "check"], ...] = ("install", "check")
_BY_NAME = re.compile(rb"#! */usr/bin/env +(?:-S +)?([\w.-]+)([^\r\n]*)")
MAX_TURN_SECONDS = 2 * 3600


@dataclass(frozen=True)
class MakerTools:
    """What the maker shares with the gate: toolchains, variables, services, and a way to run each job."""

    access: Access
    provided: Provided
    scripts: dict[str, str] = field(default_factory=dict)  # the command that runs each job, by its title


def maker_setup(gate: Gate) -> Gate | Job:
    """What to install for the maker, whose checkout can have only one install.

    The first job is the one that failed, and its later installs are tried too.
    """
    if not gate.jobs:
        return gate
    job = gate.jobs[0]
    later = (step.model_copy(update={"continue_on_error": True}) for step in job.steps if step.kind == "install")
    return job.model_copy(update={"install": (*job.install, *later)})


def tools_for_maker(context: StepContext, checkout: Checkout, prepared: Prepared) -> MakerTools:
    """The maker's tools in a checkout where `maker_setup` has been installed."""
    gate, setup = prepared.gate, maker_setup(prepared.gate)
    access = replace(project.project_access(context, checkout), services=context.spec.policy.config.services)
    if isinstance(setup, Gate):
        return MakerTools(access, Provided.combine(project.own_tools(context, checkout, gate.tools)))
    folder = context.spool.folder / "jobs"
    scripts = {job.title: _script(context, folder / project.job_key(job), checkout, job, prepared) for job in gate.jobs}
    jobs = [each for job in gate.jobs for each in job.with_needs()]
    access = replace(
        project.job_access(context, access, checkout, jobs, folder), services=setup.services or access.services
    )
    job_path, env = environment(checkout.home)
    path = (*job_path, *project.service_path(context, checkout, setup))
    return MakerTools(access, Provided(path=path, env=env), scripts)


def _script(context: StepContext, folder: Path, checkout: Checkout, job: Job, prepared: Prepared) -> str:
    lines = ["set -e", f"cd {shlex.quote(str(checkout.tree))}", "export CI=true"]
    for each in job.with_needs():
        installed = each.title == prepared.gate.jobs[0].title
        home = checkout.home if installed else checkout.home / "jobs" / project.job_key(each)
        lines += [f"export HOME={shlex.quote(str(home))}", 'mkdir -p "$HOME"']
        for phase in _PHASES[installed:]:
            runner = folder / f"{project.job_key(each)}-{phase}"
            lines.append(shlex.join(project.runner_argv(context, runner, checkout, home, each, phase, prepared.commit)))
    (script := folder / "run").write_text("\n".join((*lines, "")), encoding="utf-8")
    return f"sh {shlex.quote(str(script))}  # {' '.join(job.title.split())}"


def _interpreter(context: StepContext, program: str) -> tuple[str, ...]:
    """An agent that is a script keeps the operator's Node or Python, whichever version the project puts on PATH."""
    with Path(program).open("rb") as file:
        named = _BY_NAME.match(file.read(256))
    found = named and context.sandbox.which(named[1].decode())
    return (found, *named[2].decode(errors="replace").split()) if named and found else ()


def turn_of(
    attempt: Attempt, agent: Agent, role: Role, checkout: Checkout, conversation: Conversation | None = None
) -> Turn:
    context = attempt.context
    return Turn(
        agent=agent,
        role=role,
        run_id=context.run_id,
        task_id=context.task_id,
        workspace=checkout.tree,
        home=context.workspace.agent_home(role),
        scratch=context.spool.folder / "scratch",
        prompt=context.spool.folder / "prompt.md",
        timeout=min(MAX_TURN_SECONDS, seconds_left(Facts(context.spec, attempt.history))),
        budget_usd=attempt.budget_usd,
        conversation=conversation,
        node_id=context.spec.node.id if context.spec.node else None,
        images=_restore_images(attempt),
    )


def _restore_images(attempt: Attempt) -> Path | None:
    """The folder with the discussion's images, if there are any. It is outside the checkout, so none is committed."""
    context = attempt.context
    folder = context.workspace.folder / "images"
    for image in context.spec.discussion.images:
        if not (file := folder / image.name).exists() and (content := attempt.image(image.name)):
            folder.mkdir(parents=True, exist_ok=True)
            (partial := folder / "partial").write_bytes(content)
            partial.replace(file)
    return folder if context.spec.discussion.images and folder.exists() else None


def set_up(
    context: StepContext, step: str, commands: Callable[[StepContext], Sequence[Command]]
) -> AttemptOutcome | None:
    """Prepares the checkout in a separate job first, because an adapter searches it for files to hide."""
    earlier = context.earlier
    if not earlier.spool.started:
        if not (planned := commands(earlier)):
            return None
        earlier.spool.launch(earlier.job(planned))
    fault = earlier.infrastructure_error(step, earlier.spool.wait(), project.INSTALL, project.OPTIONAL)
    return AttemptOutcome(fault) if fault else None


def job_for(
    context: StepContext,
    turn: Turn,
    checkout: Checkout,
    prompt: str,
    after: Sequence[Command] = (),
    tools: MakerTools | None = None,
) -> ShimJob:
    """Only the maker can write its checkout. For the other roles the mount enforces this, not their CLI."""
    for folder in (turn.home, turn.scratch):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    images = (turn.images,) if turn.images else ()
    prompt += "".join(prompts.for_images(context.spec.discussion.images, folder) for folder in images)
    turn.prompt.write_text(context.clean(prompt), encoding="utf-8")
    launch = run_turn.launch(turn, context.settings)
    access, is_maker = tools.access if tools else project.project_access(context, checkout), turn.role is Role.MAKER
    listed = access.network if isinstance(access.network, tuple) else ()
    access = replace(
        access,
        writable=(turn.scratch, *((*access.writable, checkout.home) if is_maker else ())),
        readable=(checkout.tree, *access.readable, turn.prompt, *images, *launch.readable),
        hidden=launch.hidden,
        home=turn.home,
        network=(*listed, *launch.hosts) if launch.hosts and access.network != "public" else access.network,
        cache=access.cache if is_maker else None,
    )
    command = replace(launch.command, keep_going=True, ends_job_if_killed=True)
    if tools and tools.provided.path:
        command = replace(command, argv=(*_interpreter(context, command.argv[0]), *command.argv))
    agent = context.sandbox.confine(command, access, context.spool, tools.provided if tools else None)
    return context.job([agent, *after], *launch.secrets)


def result_of(context: StepContext, step: str, turn: Turn, ending: JobExit | None) -> TurnResult | AttemptOutcome:
    """The turn's result, or an `Interrupted` outcome if it cannot be judged. The turn is charged in both cases."""
    stdout, ended = context.spool.stdout(COMMAND_NAME), ending.commands.get(COMMAND_NAME) if ending else None
    result = TurnResult(conversation=turn.conversation)
    if ended or (ending is None and stdout.exists()):
        result = run_turn.conclude(turn, context.settings, stdout, context.spool.stderr(COMMAND_NAME), ended)
    fault = context.infrastructure_error(step, ending, COMMAND_NAME)
    if result.fault and (fault is None or fault.fault is Fault.INFRASTRUCTURE):
        message = context.clean(result.problem)
        fault = Interrupted(step=step, fault=result.fault, message=message, retry_after=result.retry_after)
    if ended and ended.was_killed and (fault is None or result.fault is fault.fault is Fault.INFRASTRUCTURE):
        message = f"The agent was killed during the {step} step, perhaps for lack of memory."
        fault = Interrupted(step=step, fault=Fault.LOST, message=message)
    if fault is None:
        return replace(result, text=context.clean(result.text), structured=_redacted(context, result.structured))
    return AttemptOutcome(charged(fault.model_copy(update={"conversation": result.conversation}), result))


def charged(event: Event, result: TurnResult) -> Event:
    return event.model_copy(update={"cost_usd": result.cost_usd, "cost_estimated": result.estimated})


def _redacted(context: StepContext, answer: object, depth: int = 5) -> object:
    """Redacts an answer before it is shortened or stored. No valid answer is nested deeper than `depth`."""
    if isinstance(answer, dict):
        return {key: _redacted(context, value, depth - 1) for key, value in answer.items()} if depth else None
    if isinstance(answer, list):
        return [_redacted(context, value, depth - 1) for value in answer] if depth else None
    return context.clean(answer) if isinstance(answer, str) else answer


def runners_in_repository(context: StepContext) -> tuple[str, ...]:
    """The paths of the runners inside the repository, which no agent may change."""
    policy, root = context.spec.policy, context.spec.repo.name
    commands = (each.command for each in (policy.recipe.maker, policy.recipe.checker) if each)
    paths = filter(None, (*commands, policy.config.runner))
    return tuple(posixpath.normpath(path).removeprefix(f"{root}/") for path in paths)


def locate_runner(context: StepContext, agent: Agent) -> Agent:
    """Gives a runner an absolute path. It is copied from the policy's commit, never from the branch under repair."""
    if not agent.command:
        return agent
    path = posixpath.normpath(agent.command)
    if posixpath.isabs(path):
        if Path(path).resolve().is_relative_to(context.settings.home / "work"):
            raise ConfigurationError(f"The runner {path} is in Singular's work folder. Keep it somewhere else.")
        return agent
    if context.spec.policy_commit is None:
        source = Path(context.spec.repo.name, path)
        if not (source.is_file() and os.access(source, os.X_OK)):
            return agent.model_copy(update={"command": str(source)})  # the preflight says what is wrong with it
        content = source.read_bytes()
    else:
        files = context.workspace.objects.files(context.spec.policy_commit)
        entry = files.entries.get(path)
        if entry is None or entry.mode != EXECUTABLE:
            problem = "is not executable" if entry and entry.mode == PLAIN else "is not a file on the default branch"
            raise ConfigurationError(f"The runner {path} {problem}. Commit it with `git add --chmod=+x`.")
        content = files.read(path) or b""
    copy = context.workspace.folder / "runners" / path.replace("../", "parent/")
    copy.parent.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(content)
    copy.chmod(0o755)
    return agent.model_copy(update={"command": str(copy)})
