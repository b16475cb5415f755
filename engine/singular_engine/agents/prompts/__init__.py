"""The prompts. Text from a user, a log or another agent appears only inside a code fence, as data."""

import shlex
import threading
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from singular_engine.model.change import Rejection
from singular_engine.model.discussion import Image, Post
from singular_engine.model.events import Checked, CiGateChosen, Decided, FollowedUp, Made, Prepared, Proposed, Retried
from singular_engine.model.step_requests import Purpose
from singular_engine.policy.bisect import culprit
from singular_engine.policy.budget import turns_left
from singular_engine.policy.commit_message import conventions_of
from singular_engine.policy.facts import Facts
from singular_engine.policy.fixers import kept_work, tools_used
from singular_engine.policy.history import History
from singular_engine.policy.receipt import receipt
from singular_engine.policy.review_threads import current_threads, latest_replies
from singular_engine.policy.scope import POLICY_FILES
from singular_engine.policy.triage import targets
from singular_engine.text import as_rendered, fenced

if TYPE_CHECKING:
    from jinja2 import Environment


def _not_repeated_in(posts: Sequence[Post], guidance: Sequence[str]) -> list[Post]:
    """A maintainer's newest comments are guidance too, and are shown only as that."""
    paragraphs = "\n\n".join(("", *guidance, ""))
    return [post for post in posts if not (post.can_write and f"\n\n{post.text}\n\n" in paragraphs)]


_rendering = threading.Lock()  # or tasks that start together would each compile the same templates


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader(Path(__file__).parent)
    templates = Environment(loader=loader, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    templates.optimized = False  # that would take longer than all the rendering
    templates.filters |= {"fenced": fenced, "as_rendered": as_rendered, "quoted": shlex.quote}
    templates.filters["not_repeated_in"] = _not_repeated_in
    return templates


def compile_templates(*names: str) -> None:
    """Optional, since the first prompt would do it too."""
    for name in names:
        _templates().get_template(name)


def for_maker(
    facts: Facts,
    rejection: Rejection | None,
    resumed: bool,
    lost_work: str = "",
    job_scripts: Mapping[str, str] = {},
    culprit_diff: str = "",
) -> str:
    """A resumed conversation gets a short prompt, without the task, unless a person has added to the task since."""
    history = facts.history
    before = history.since_retry.gates(Purpose.BEFORE)
    return _render(
        "maker.md",
        facts,
        brief=resumed and rejection is not None and history.since_retry.turns > 0,
        rejection=rejection,
        lost_work=lost_work,
        question=history.candidate.question if history.candidate else "",
        job_scripts=job_scripts,
        kept=next(reversed(kept_work(history)), None),
        fixers=tools_used(history),
        first_turn=history.candidate is not None and history.candidate.by_tools_alone,
        before=before[0].result if before else None,
        failing=targets(facts),
        culprit=culprit(facts) if facts.first_round else None,
        culprit_diff=culprit_diff,
        readonly=(*facts.recipe.readonly, *POLICY_FILES),
        conventions=conventions_of(history),
        turns_left=turns_left(facts),
    )


def for_checker(facts: Facts, diff: str, diff_file: str | None) -> str:
    earlier = facts.history.round.last(Checked)
    return _render(
        "checker.md",
        facts,
        made=facts.history.need(Made),
        receipt=receipt(facts.spec, facts.history),
        asked=earlier.review.required_fixes + earlier.review.findings if earlier else (),
        diff=diff,
        diff_file=diff_file,
        replies=latest_replies(facts.history),
    )


def for_decider(facts: Facts, rejection: Rejection) -> str:
    return _render(
        "decider.md",
        facts,
        rejection=rejection,
        made=facts.history.need(Made),
        earlier=[each.rejection for each in facts.history.since_retry.all(Decided) if each.rejection],
        turns_left=turns_left(facts),
    )


def for_planning(facts: Facts, complaint: str, first_id: str) -> str:
    """Each turn starts a new conversation, so the prompt includes the previous answer."""
    last = facts.history.last(Proposed) or Proposed()
    earlier = [
        *(f"{node.id} (after: {', '.join(node.depends_on) or 'nothing'}): {node.description}" for node in last.nodes),
        *(definition.text for definition in last.definitions),
    ]
    return _render(
        "planner.md" if facts.spec.node else "architect.md",
        facts,
        earlier="\n\n".join(earlier),
        complaint=complaint,
        first_id=first_id,
    )


def for_images(images: Sequence[Image], folder: Path) -> str:
    """The last section of any role's prompt."""
    return f"\n{_templates().get_template('images.md').render(images=images, folder=folder).strip()}\n"


def _guidance(history: History) -> Iterator[str]:
    """An answer such as "the second" means nothing to the checker, or to a new conversation, without its question."""
    question = ""
    for event in history:
        if isinstance(event, Made) and not event.assembled:
            question = event.question
        elif isinstance(event, Retried) and event.guidance:
            yield f"The maker asked: {question}\n\nThe reply:\n\n{event.guidance}" if question else event.guidance


def _render(name: str, facts: Facts, **values: object) -> str:
    history = facts.history
    with _rendering:
        text = (
            _templates()
            .get_template(name)
            .render(
                spec=facts.spec,
                recipe=facts.recipe,
                first_round=facts.first_round,
                gate=history.need(Prepared).gate,
                ci_is_gate=history.last(CiGateChosen) is not None,
                follow_up=history.last(FollowedUp),
                threads=current_threads(facts.spec, history),
                guidance=list(_guidance(history.request)),
                merge=history.need(Prepared).merge,
                **values,
            )
        )
    return f"{text.strip()}\n"
