"""Turns a run's current state into the writes that show it on GitHub. Reporting twice changes nothing."""

from dataclasses import replace

from sqlmodel import Session

from singular_bot import sources
from singular_bot.reports import messages, offers, outbox, pages, replies
from singular_bot.reports.outbox import OutboxRow, Priority
from singular_bot.reports.writes import (
    ClosePull,
    PutCheck,
    PutComment,
    PutPull,
    PutReply,
    UpdateCheck,
    UpdatePull,
    Write,
)
from singular_bot.source_state import Change
from singular_bot.sources import Source
from singular_engine import control
from singular_engine.model.events import Approved, CiAnswered, FollowedUp, Pushed, Retried, Started, Stopped
from singular_engine.model.recipe import CompletionPolicy
from singular_engine.model.run import Reason, Status
from singular_engine.policy import ci_gate
from singular_engine.policy.history import History
from singular_engine.runs import Run
from singular_engine.store import ledger, search

CHECK = "Singular"
FOLLOW_UP_CHECK = "Singular / follow-up"  # on a commit that already has its receipt


def report(session: Session, run: Run) -> None:
    source = sources.of_run(session, run.id)
    if source is None:
        control.deliver(session, run.id, error=messages.REPLACED)
        return
    if run.status.active and not run.history.aborting:
        source.withdrawn = None
    if _failure_is_gone(run, source) and source.pull_open and source.series != run.id and not _has_closed(session, run):
        withdraw(session, source, run, messages.failure_gone(source.head), close_fix=True)
    _publish(session, run, source)
    _offer(session, run, source)
    _reply_to_threads(session, run, source)
    _link_fixes_of_bases(session, run, source)
    if not (run.history.aborting or pages.publishing(run)):  # if so, the outcome will be reported in a moment
        _comment(session, run, source)
        _ask(session, run, source)
        _check(session, run, source)


def refresh(session: Session, run_id: str) -> None:
    """Marks a run to be reported again, after a change to its source."""
    ledger.run_row(session, run_id).changed = True


def withdraw(
    session: Session, source: Source, run: Run, why: str, close_fix: bool = False, reason: Reason | None = None
) -> None:
    """Stops work that is no longer wanted, and says so on GitHub. If that happens twice, the first `why` is shown."""
    closing = close_fix and source.pull_open and source.pull_number
    if run.status.finished and run.finalization_error is None and not closing:
        return
    if not (run.status.finished or run.history.aborting):
        control.abort(session, run.id, "Singular", why, reason)
    if closing:
        _put(session, run, f"close:{run.id}:{len(run.history.events)}", ClosePull(number=closing))
        source.pull_open = False
    source.withdrawn = source.withdrawn or why
    search.dismiss(session, run.id)
    refresh(session, run.id)


def mark_replaced(session: Session, source: Source, run: Run) -> None:
    """The new run posts its own comments, so this run's comments must stop asking for anything."""
    for key in (f"status:{source.series}", f"status:{source.series}:{source.pull_number}"):
        if (row := outbox.find(session, key)) and isinstance(comment := row.desired, PutComment):
            _put(session, run, key, PutComment(number=comment.number, body=pages.replaced_comment(run)))


def _has_closed(session: Session, run: Run) -> bool:
    """If so, and the pull request is open, then a person has reopened it."""
    return outbox.find(session, f"close:{run.id}:{len(run.history.events)}") is not None


def _failure_is_gone(run: Run, source: Source) -> bool:
    if run.status is not Status.SKIPPED or run.history.last(FollowedUp):
        return False
    answer = ci_gate.last_answer(run.history, source.head)
    return answer.outcome == "passed" if answer else run.reason is Reason.NOT_REPRODUCIBLE


def _link_fixes_of_bases(session: Session, run: Run, source: Source) -> None:
    """A pull request that fails because its base does links to our fix of that base, whichever of them came first."""
    if not (run.reason is Reason.INHERITED or (source.branch and source.pull_number)):
        return
    for blocked in sources.awaiting_checks(session, source.repository_id).blocked:
        if blocked.base and (blocked is source or blocked.base == source.branch):
            fix = sources.open_fix_of(session, source.repository_id, blocked.base)
            if blocked.note != (note := messages.fix_of_base(blocked.base, fix)):
                blocked.note = note
                refresh(session, blocked.run_id)


def _put(session: Session, run: Run, key: str, write: Write, priority: Priority = Priority.OUTCOME) -> OutboxRow:
    row = outbox.put(session, run.repo, key, write, priority)
    row.about_run_id = run.id
    return row


def _put_and_await(session: Session, run: Run, key: str, write: Write) -> OutboxRow:
    """The write is never replaced, and the run is reported again once it has been sent or refused."""
    row = outbox.put_once(session, run.repo, key, write, Priority.OUTCOME)
    row.run_id = row.about_run_id = run.id
    return row


def _publish(session: Session, run: Run, source: Source) -> None:
    """First the pull request, then the receipt's check, and only then is the run told that it has succeeded."""
    pushed, receipt = run.pushed, run.receipt
    if pushed is None or receipt is None or run.spec is None or run.spec.destination.on_host:
        return
    source.pushed_sha = pushed.commit
    source.own_tip = None if run.history.heads_of_others else pushed.commit

    pull: OutboxRow | None = None
    if run.spec.policy.recipe.completion_policy is CompletionPolicy.PR:
        key = f"pull:{run.id}:{pushed.seq}"
        if run.awaits_delivery:
            write = PutPull(
                branch=run.spec.destination.branch,
                base=source.target,
                title=pages.pull_title(run),
                body=pages.pull_body(run, source, receipt),
                draft=run.history.draft is not None or pages.needs_ci(receipt),
                back_to_draft=source.pull_open and pages.needs_ci(receipt) and not _follows_unconfirmed(run, pushed),
                replaces=outbox.last_body(session, run.repo, source.pull_number) if source.pull_number else "",
                replaces_title=outbox.last_title(session, run.repo, source.pull_number) if source.pull_number else "",
                source_number=source.number,
                source_head=source.head if source.is_pull else None,
            )
            _put_and_await(session, run, key, write)
        pull = outbox.find(session, key)
        if pull is None or not pull.settled:
            return
        if pull.error:
            control.deliver(session, run.id, error=pull.error)
            return
        if pull.remote_id and source.pull_number != pull.remote_id:
            source.pull_number, source.pull_open = pull.remote_id, True
            aborted = run.history.aborting or run.status is Status.ABORTED
            if aborted and (pull.write.get("abandoned") or not source.withdrawn):  # either way, after a failed try
                withdraw(session, source, run, messages.opened_before_abort(pull.remote_id), close_fix=True)

    key = f"{source.id}:{run.id}:{pushed.commit[:12]}"
    if not run.awaits_delivery:
        _show_ci_result(session, run, source, pushed, key)
    else:
        check = PutCheck(name=CHECK, sha=pushed.commit, report=pages.receipt_check(run, receipt))
        row = _put_and_await(session, run, key, check)
        row.source_id = source.id
        if row.settled:
            source.note = messages.check_refused(row.error) if row.error else source.note
            control.deliver(session, run.id, pr_url=pull.url if pull else None)


def _offer(session: Session, run: Run, source: Source) -> None:
    """A fork's fix is published as a review, since its commit must not reach the repository."""
    pushed, receipt = run.pushed, run.receipt
    if not (run.awaits_delivery and pushed and pushed.offer and receipt and run.spec and source.number):
        return
    if not pushed.offer.patch:
        control.deliver(session, run.id, error=offers.too_large(pushed.commit, run.spec.destination.branch))
        return
    review = offers.review(run, source.number, run.spec.head, pushed.offer, receipt)
    if (row := _put_and_await(session, run, f"offer:{run.id}:{pushed.seq}", review)).settled:
        control.deliver(session, run.id, error=row.error)


def _reply_to_threads(session: Session, run: Run, source: Source) -> None:
    for thread, body in replies.due_replies(run, source):
        write = PutReply(number=thread.pull, thread_id=thread.id, body=body)
        key = f"{source.repository_id}:{thread.reply_key}"
        outbox.put_once(session, run.repo, key, write, Priority.OUTCOME).about_run_id = run.id


def _follows_unconfirmed(run: Run, pushed: Pushed) -> bool:
    """If so, and the pull request is ready, then a person made it so: perhaps because CI leaves out drafts."""
    earlier = [each for each in run.history.all(Pushed) if each.seq < pushed.seq and not each.error]
    stops = [each for each in run.history.all(Stopped) if earlier and each.seq > earlier[-1].seq]
    return bool(earlier) and not any(each.status is Status.SUCCEEDED for each in stops)


def _show_ci_result(session: Session, run: Run, source: Source, pushed: Pushed, check_key: str) -> None:
    """Rewrites the published receipt, once for each result. A follow-up may have started, and is not part of it."""
    if (answer := ci_gate.last_answer(run.history, pushed.commit)) is None:
        return
    end = next((each.seq for each in run.history.all(FollowedUp) if each.seq > pushed.seq), None)
    kept = (each for each in run.history if end is None or each.seq < end or isinstance(each, CiAnswered))
    published = replace(run, history=History(tuple(kept)))
    if (receipt := published.receipt) is None or receipt.head_sha != pushed.commit:
        return
    if (check := outbox.find(session, check_key)) and check.remote_id:
        write = UpdateCheck(check_id=check.remote_id, report=pages.receipt_check(published, receipt))
        _put_and_await(session, run, f"receipt:{run.id}:{answer.seq}", write)
    if source.pull_number and source.pull_open:
        update = UpdatePull(
            number=source.pull_number,
            commit=pushed.commit,
            body=pages.pull_body(published, source, receipt),
            replaces=outbox.last_body(session, run.repo, source.pull_number),
            ready=receipt.verified and receipt.ci is not None and receipt.ci.required,
        )
        row = _put_and_await(session, run, f"description:{run.id}:{answer.seq}", update)
        if row.error and update.ready:
            source.note = messages.not_marked_ready(row.error)


def _comment(session: Session, run: Run, source: Source) -> None:
    progress = run.status.active and run.reason not in pages.LONG_WAITS
    priority = Priority.PROGRESS if progress else Priority.OUTCOME
    if source.number:
        body = pages.status_comment(run, source, live=not source.is_pull or run.board is not None)
        _put(session, run, f"status:{source.series}", PutComment(number=source.number, body=body), priority)
    if source.pull_number:  # our own pull request needs a comment only once its work has stalled or been withdrawn
        key = f"status:{source.series}:{source.pull_number}"
        stalled = not run.status.active and (run.status is not Status.SUCCEEDED or run.finalization_error)
        offered = run.history.draft and run.reason is Reason.COST_BUDGET  # which the draft's own body says
        withdrawn = source.withdrawn and not source.state.shows(Change.PULL_DISMISSED)
        if (stalled and source.pull_open and not offered) or withdrawn or outbox.find(session, key):
            body = pages.status_comment(run, source, live=False)
            _put(session, run, key, PutComment(number=source.pull_number, body=body), priority)


def _ask(session: Session, run: Run, source: Source) -> None:
    """Each question gets a new comment, because GitHub tells nobody that a comment was edited."""
    if number := source.pull_number if source.pull_open else source.number:
        for task, made in control.questions(session, run).items():
            comment = PutComment(number=number, body=pages.question_comment(run, task, made.question))
            key = f"question:{run.id}:{made.seq}"
            outbox.put_once(session, run.repo, key, comment, Priority.OUTCOME).about_run_id = run.id


def _check(session: Session, run: Run, source: Source) -> None:
    """GitHub does not reopen a concluded check, so each request to continue opens a new one.

    A manual run's first commit gets no check: many runs may start there, and GitHub shows one check for each name.
    """
    follow_up = run.history.last(FollowedUp)
    opened = run.history.since(lambda event: isinstance(event, Started | Retried | FollowedUp | Approved)).events[0]
    key = f"{source.id}:{run.id}:{opened.seq}" if follow_up or (source.branch and not source.is_manual_run) else None
    if source.check_key and source.check_key != key and (previous := _open_check(session, source.check_key)):
        ended = previous.report.model_copy(update={"title": messages.CHECK_REPLACED, "conclusion": "neutral"})
        outbox.put(session, run.repo, source.check_key, previous.model_copy(update={"report": ended}), Priority.OUTCOME)
    source.check_key = key
    if key and (outbox.find(session, key) is None or _open_check(session, key)):
        name, sha = (FOLLOW_UP_CHECK, follow_up.head) if follow_up else (CHECK, source.head)
        check = PutCheck(name=name, sha=sha, report=pages.progress_check(run, source))
        priority = Priority.PROGRESS if run.status.active else Priority.OUTCOME
        _put(session, run, key, check, priority).source_id = source.id


def _open_check(session: Session, key: str) -> PutCheck | None:
    row = outbox.find(session, key)
    check = row.desired if row else None
    return check if isinstance(check, PutCheck) and check.report.conclusion is None else None
