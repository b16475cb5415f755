"""Looks at the base branch before a push, and merges it into a published branch. See `policy/base_branch.py`."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from singular_engine.ecosystems.base import text_of
from singular_engine.git import transfer
from singular_engine.git.conflicts import with_their_side
from singular_engine.git.objects import Tree
from singular_engine.git.transfer import Endpoint
from singular_engine.model.change import Finding
from singular_engine.model.events import BaseMerge, BaseMoved, Blocked, Interrupted, Made, Moved, Prepared, Pushed
from singular_engine.model.run import Reason
from singular_engine.policy import commit_message
from singular_engine.policy.base_branch import base_branch, kept_head, last_move, must_merge, new_base, only_updates
from singular_engine.policy.facts import Facts
from singular_engine.policy.scope import protected
from singular_engine.shim.job import Command
from singular_engine.steps import agent_turn, describing, project
from singular_engine.steps.context import Attempt, AttemptOutcome, StepContext
from singular_engine.text import inert_line, some

_BASE, _OURS = "base", "destination"


def look_before_push(attempt: Attempt) -> AttemptOutcome | None:
    """`BaseMoved` or a fault, or None if the push can go ahead."""
    context, history, facts = attempt.context, attempt.history, Facts(attempt.context.spec, attempt.history)
    if (branch := base_branch(facts)) is None or last_move(history):
        return None
    made, objects = history.need(Made), context.workspace.objects
    if any(pushed.tree == made.tree and not pushed.error for pushed in history.round.all(Pushed)):
        return None
    earlier = context.earlier
    if not earlier.spool.started:
        source = context.remote.source()
        commands = [_fetch(context, source, branch, _BASE)]
        if history.round.last(Moved) or any(each.step == "publish" for each in history.round.all(Interrupted)):
            commands.append(_fetch(context, source, context.spec.destination.branch, _OURS))
        earlier.spool.launch(earlier.job(commands, *transfer.secrets_of(source)))
    if fault := earlier.infrastructure_error("publish", earlier.spool.wait(), project.OPTIONAL):
        return AttemptOutcome(fault)

    # An earlier push may have arrived though its answer was lost. Another commit could then never be pushed.
    if (ours := _fetched(context, _OURS)) and objects.tree_of(ours) == made.tree:
        return None
    tip, published = _fetched(context, _BASE), kept_head(facts) is not None
    if tip is None or (objects.holds(made.commit, tip) if published else tip == history.need(Prepared).commit):
        return None
    tree, conflicts = objects.merge(made.commit, tip) if published else objects.carry(made.commit, tip)
    read_only = _read_only(context, tree, conflicts)
    names = tuple(map(context.clean, read_only or conflicts))
    return AttemptOutcome(BaseMoved(branch=branch, tip=tip, conflicts=names, read_only=bool(read_only)))


def fetch_base(attempt: Attempt, source: Endpoint) -> list[Command]:
    """The command that `merge_base_branch` needs, if any."""
    facts = Facts(attempt.context.spec, attempt.history)
    branch = base_branch(facts)
    # The rest of a plan is first added to the branch as it is. The look before the push then finds any conflict.
    if branch and (only_updates(facts) or not facts.first_round) and not new_base(attempt.history):
        return [_fetch(attempt.context, source, branch, _BASE)]
    return []


def merge_base_branch(attempt: Attempt, head: str) -> tuple[str, BaseMerge | None] | Blocked:
    """The commit that a round on a published branch starts from, and the merge, if the branch needs one."""
    context, facts = attempt.context, Facts(attempt.context.spec, attempt.history)
    objects, branch, redone = context.workspace.objects, base_branch(facts), new_base(attempt.history)
    tip, asked = redone.head if redone else _fetched(context, _BASE), only_updates(facts) or redone is not None
    if tip is None and asked:
        message = f"The base branch `{branch}` could not be fetched. Check that it still exists, and retry the run."
        return Blocked(reason=Reason.NOT_DELIVERABLE, message=message)
    if branch is None or tip is None or objects.holds(head, tip):
        return head, None
    tree, conflicts = objects.merge(head, tip)
    read_only = _read_only(context, tree, conflicts)
    if read_only and asked:
        files = inert_line(context.clean(some(read_only, 5)), 600)
        message = f"The branch conflicts with `{branch}` in files that agents may not edit: {files}. Merge it by hand."
        return Blocked(reason=Reason.NOT_DELIVERABLE, message=message)
    if read_only or not must_merge(facts, bool(conflicts)):
        return head, None
    merge = BaseMerge(branch=branch, head=head, tip=tip, conflicts=tuple(map(context.clean, conflicts)))
    # The gate must be able to run on the starting commit, so it has no conflict markers.
    start = with_their_side(objects, tree, conflicts, tip) if conflicts else tree
    return commit_merge(attempt, start, merge), merge


def commit_merge(attempt: Attempt, tree: str, merge: BaseMerge, when: float | None = None) -> str:
    context, when = attempt.context, attempt.created_at if when is None else when
    message = commit_message.message(merge_subject(context, merge), [], context.run_id, describing.signer(attempt))
    return context.workspace.objects.commit(tree, merge.head, message, context.spec.author, when, merging=merge.tip)


def merge_subject(context: StepContext, merge: BaseMerge) -> str:
    """In git's own form, which commitlint and similar checks accept in any repository."""
    return inert_line(f"Merge {merge.branch} into {context.spec.destination.branch}", 200)


def before_change(context: StepContext, prepared: Prepared) -> str:
    """What a reviewer compares a change with. After conflicts, that is the tree with both sides of each."""
    merge = prepared.merge
    return context.workspace.objects.merge(merge.head, merge.tip)[0] if merge and merge.conflicts else prepared.commit


def dropped_tests(
    attempt: Attempt, changed: Sequence[str], result: Tree, is_test: Callable[[str], bool]
) -> tuple[Finding, ...]:
    """The other proofs start from the base's side of each conflict, so they cannot miss what only the branch had."""
    from singular_engine.gates.edited_tests import lost_in_merge  # large, and `singular gate run` does not need it

    objects, merge = attempt.context.workspace.objects, attempt.history.need(Prepared).merge
    if not (merge and merge.conflicts and (fork_point := objects.fork_point(merge.head, merge.tip))):
        return ()
    tree, conflicts = objects.merge(merge.tip, merge.head)
    branch, common = objects.files(with_their_side(objects, tree, conflicts, merge.head)), objects.files(fork_point)
    earlier = [text_of(common, each.path) for each in common.changes_to(objects.files(merge.head))]
    texts = {path: (text_of(branch, path), text_of(result, path)) for path in (*conflicts, *changed)}
    return lost_in_merge(texts, "\n".join(earlier), is_test)


def _read_only(context: StepContext, tree: str, conflicts: Sequence[str]) -> tuple[str, ...]:
    """The conflicts that no maker may resolve. They include submodules, and names that are not UTF-8."""
    if not conflicts:
        return ()
    files = context.workspace.objects.files(tree)
    fixed = (*agent_turn.runners_in_repository(context), *files.submodules, *(p for p in conflicts if "\\x" in p))
    return protected(conflicts, context.spec.policy.recipe.readonly, fixed, files.links)


def _fetch(context: StepContext, source: Endpoint, branch: str, name: str) -> Command:
    """Optional, because the branch may not exist."""
    refs = {branch: _ref(context, name)}
    command = transfer.fetch(f"{project.OPTIONAL}fetch-{name}", context.workspace.mirror, source, (), refs)
    return replace(command, keep_going=True)


def _fetched(context: StepContext, name: str) -> str | None:
    found = context.workspace.mirror.run("rev-parse", "--quiet", "--verify", _ref(context, name), allow=1)
    return found.decode().strip() or None


def _ref(context: StepContext, name: str) -> str:
    return f"refs/fetched/{context.spool.folder.name}/latest-{name}"
