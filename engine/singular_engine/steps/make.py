"""A maker's turn, and the host's snapshot of whatever it left in its worktree."""

import json
import marshal
import shutil
import subprocess
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from singular_engine.agents import prompts
from singular_engine.agents.providers import ADAPTERS
from singular_engine.agents.turn import Turn, TurnResult
from singular_engine.ecosystems.registry import collect
from singular_engine.errors import SingularError
from singular_engine.gates.manifests import is_manifest
from singular_engine.git import snapshot as snapshot_script
from singular_engine.git.program import GitError
from singular_engine.git.workspace import Checkout
from singular_engine.model.agent import Fault, Role
from singular_engine.model.events import Event, Interrupted, Made, Moved, Prepared, Redone
from singular_engine.model.gate import Gate
from singular_engine.model.step_requests import Make, Purpose, RunGate
from singular_engine.policy.facts import Facts
from singular_engine.policy.fixers import kept_work
from singular_engine.policy.history import History
from singular_engine.policy.questions import question_in
from singular_engine.policy.review_threads import current_threads, split_replies
from singular_engine.sandbox.host_programs import own_python
from singular_engine.shim.files import read_document
from singular_engine.shim.job import OWN_PYTHON, Command, JobExit, ShimJob
from singular_engine.steps import agent_turn, bisect, committing, documents, project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext
from singular_engine.text import shortened, spelt_out

_MAX_LOST_DIFF = 200_000

# The index stays at the starting commit, so that `git diff` shows the maker its whole change.
_RESUME = """
"$0" read-tree -u --reset "$1"
"$0" read-tree "$2"
"$0" update-index -q --refresh
"""


def plan(attempt: Attempt, request: Make) -> ShimJob | AttemptOutcome:
    context, turn = attempt.context, _turn(attempt)
    checkout = context.workspace.checkout("work")
    if fault := agent_turn.set_up(context, "make", lambda earlier: _worktree(earlier, attempt.history)):
        checkout.remove()  # it may be marked as ready, though it lacks a submodule
        return fault
    resumed = turn.conversation is not None
    tools = agent_turn.tools_for_maker(context, checkout, attempt.history.need(Prepared))
    facts = Facts(context.spec, attempt.history)
    diff = bisect.culprit_diff(attempt) if facts.first_round else ""
    prompt = prompts.for_maker(facts, request.rejection, resumed, _lost_work(attempt), tools.scripts, diff)
    store = snapshot(context, checkout, (committing.MAX_FILES, committing.MAX_BYTES))
    return agent_turn.job_for(context, turn, checkout, prompt, [store], tools)


def set_up_ahead(attempt: Attempt, request: RunGate) -> None:
    """Copies the install to the maker's checkout while a failure is confirmed, if a turn is what would come next."""
    history, checkout = attempt.history, attempt.context.workspace.checkout("work")
    before = history.since_retry.since_selection.gates(Purpose.BEFORE)
    if request.purpose is not Purpose.BEFORE or not before or history.candidate:
        return
    prepared, may_be_fixed = history.need(Prepared), before[0].fixable or attempt.context.spec.policy.config.fix_command
    if prepared.options or prepared.no_agent or may_be_fixed or not before[0].result.failures:
        return

    def only_a_copy(earlier: StepContext) -> list[Command]:
        commands = _worktree(earlier, history)
        return commands if commands and commands[0].name == project.COPY else []

    # The gate's own set-up has used the first earlier spool. Whatever goes wrong here, the turn sets up again.
    with suppress(SingularError, OSError):
        if agent_turn.set_up(attempt.context.earlier, "make", only_a_copy):
            checkout.remove()


def snapshot(context: StepContext, checkout: Checkout, limits: tuple[int, int] | None = None) -> Command:
    """The command that stores the checkout's files, and prints their tree. `limits` are on files and on bytes."""
    folder = context.spool.folder / "snapshot"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    of_agents = (pattern for adapter in ADAPTERS.values() for pattern in adapter.leftovers)
    patterns = (*collect(lambda each: each.build_output), *of_agents)
    plan = {"installed": str(checkout.excludes), "patterns": patterns, "limits": limits}
    (folder / snapshot_script.PLAN).write_text(json.dumps(plan))
    script = context.spool.throwaway / "snapshot.pyc"
    script.parent.mkdir(exist_ok=True)
    script.write_bytes(_compiled_snapshot_script())
    libraries = {name: value for name, value in context.workspace.git.env.items() if name == "LD_LIBRARY_PATH"}
    return project.git_in(
        context,
        "snapshot",
        checkout,
        str(folder),
        writable=(folder, context.workspace.objects.folder / "objects"),
        readable=(script, *map(Path, own_python())),
        env={"GIT_INDEX_FILE": str(folder / "index"), "LC_ALL": "C", **libraries},
        through=(*OWN_PYTHON, str(script)),
    )


@cache
def _compiled_snapshot_script() -> bytes:
    """Compiling it would take as long as running it."""
    code = compile(Path(snapshot_script.__file__).read_bytes(), "snapshot.py", "exec")
    return MAGIC_NUMBER + bytes(12) + marshal.dumps(code)


def conclude(attempt: Attempt, request: Make, ending: JobExit | None) -> AttemptOutcome:
    context = attempt.context
    result = agent_turn.result_of(context, "make", _turn(attempt), ending)
    if isinstance(result, AttemptOutcome):
        return result
    try:
        event = agent_turn.charged(_made(attempt, result), result)
    except (GitError, OSError, subprocess.TimeoutExpired) as error:  # the work is lost, but the turn was paid for
        message = context.clean(f"The maker's work could not be committed: {error}")
        fault = Interrupted(step="make", fault=Fault.INFRASTRUCTURE, message=message, conversation=result.conversation)
        event = agent_turn.charged(fault, result)
    records = documents.of_turn(context, attempt.history.need(Prepared), event) if isinstance(event, Made) else {}
    return AttemptOutcome(event, records)


def _turn(attempt: Attempt) -> Turn:
    turns = [
        event
        for event in attempt.history.since(lambda event: isinstance(event, Moved))
        if (isinstance(event, Made) and not event.fix) or (isinstance(event, Interrupted) and event.step == "make")
    ]
    checkout, maker = attempt.context.workspace.checkout("work"), attempt.history.need(Prepared).maker
    return agent_turn.turn_of(attempt, maker, Role.MAKER, checkout, turns[-1].conversation if turns else None)


def _lost_work(attempt: Attempt) -> str:
    """The diff that a task had made on its old base, if the task is being redone."""
    made = attempt.history.last(Made)
    if made is None or attempt.history.candidate or not isinstance(attempt.history.round.events[0], Redone):
        return ""
    diff = attempt.context.workspace.objects.diff(f"{made.commit}^", made.commit)
    return shortened(attempt.context.clean(spelt_out(diff)), _MAX_LOST_DIFF)


def _worktree(context: StepContext, history: History) -> list[Command]:
    """Commands that check out the starting commit, install, and restore earlier work. Empty if that is done."""
    checkout, prepared = context.workspace.checkout("work"), history.need(Prepared)
    kept = next(reversed(kept_work(history)), None)
    ready = checkout.admin / "ready"
    if ready.exists() and checkout.root.exists():
        # Fixers work in another checkout. Their result is brought over once, or an interrupted turn would be undone.
        behind = kept and kept.fix and ready.read_text().strip() != kept.commit
        return [_resume(context, checkout, prepared.commit, kept)] if behind else []
    checkout.remove()
    start, setup = prepared.commit, agent_turn.maker_setup(prepared.gate)
    project.install_toolchains(context, prepared.gate)
    untouched = start == context.spec.untouched or bool(prepared.merged)
    if kept and kept.fix and any(is_manifest(each.path, project.install_script(setup) or "") for each in kept.changes):
        # The install may work only with the lock file that a fixer has updated.
        commands = project.prepare_checkout(context, checkout, kept.commit, setup, untouched=False)
        checkout.point_at(start)
    else:
        commands = project.prepare_checkout(context, checkout, start, setup, untouched=untouched)
    if isinstance(setup, Gate) and not setup.prewarm and project.own_tools(context, checkout, setup.tools):
        # There is nothing to install, but the toolchains are set up only when a command runs.
        no_op = Command(project.INSTALL, (":",), str(checkout.tree), project.longest_command(context))
        access = project.project_access(context, checkout)
        commands.append(project.project_command(context, no_op, checkout, access, setup.tools))
    # An install that fails may be exactly what the maker must fix.
    commands = [replace(each, keep_going=True) if each.name == project.INSTALL else each for each in commands]
    return [*commands, _resume(context, checkout, start, kept)]


def _resume(context: StepContext, checkout: Checkout, start: str, kept: Made | None) -> Command:
    script = project.in_bash(context, f'{_RESUME if kept else ""}echo "$1" > "$GIT_DIR/ready"')
    arguments = (kept.commit if kept else start, start)
    writable = (checkout.tree, checkout.admin)
    return project.git_in(context, "ready", checkout, *arguments, writable=writable, through=script)


def _made(attempt: Attempt, result: TurnResult) -> Event:
    context = attempt.context
    report = read_document(context.spool.folder / "snapshot" / snapshot_script.REPORT)
    in_install = snapshot_script.capped(context.workspace.checkout("work").added_to_install())
    left_out = committing.listed(context, (*in_install, *report.get("left_out", ())))
    refused = committing.listed(context, report.get("refused", ()))
    kept = kept_work(attempt.history) if refused else []  # nothing of this turn is stored, so the earlier work stands
    tree = kept[-1].tree if kept else context.spool.stdout("snapshot").read_text().strip()
    text, replies = split_replies(context.clean(result.text), current_threads(context.spec, attempt.history))
    made = committing.commit(attempt, tree, f"{text}\n\n{result.problem}")
    if not isinstance(made, Made):
        return made
    question = "" if refused else question_in(text, made, attempt.history)
    if question and not made.changes:  # its title describes no change, so a later turn must not inherit it
        made = made.model_copy(update={"title": ""})
    of_turn = {"conversation": result.conversation, "replies": replies, "question": question}
    return made.model_copy(update=of_turn | {"left_out": left_out, "refused": refused, "cut_short": result.cut_short})
