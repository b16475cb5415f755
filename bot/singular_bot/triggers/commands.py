"""`/singular` commands in a new comment: authorised by the sender's permission, acknowledged, and acted on once."""

from sqlmodel import Session

from singular_bot.github.resources import Comment, Issue
from singular_bot.intake.delivery import Effect
from singular_bot.reports import outbox, pages, words
from singular_bot.reports.outbox import Priority
from singular_bot.reports.writes import React
from singular_bot.triggers.labels import PREFIX
from singular_bot.triggers.occasion import Occasion, Work, ignored
from singular_bot.triggers.starting import Ask, start
from singular_bot.triggers.steering import Steering
from singular_bot.triggers.syntax import Command, find_command
from singular_engine.errors import ConfigurationError
from singular_engine.recipes.catalogue import built_in_kinds, kinds
from singular_engine.text import as_rendered

VERBS = ("run", "retry", "approve", "abort", "status", "help")


def on_comment(occasion: Occasion, issue: Issue, comment: Comment) -> Effect:
    command, key = find_command(comment.body), f"reaction:{comment.id}"
    if command is None:
        return ignored("no command")
    if occasion.has_sent(key):
        return ignored("already acted on")
    if not occasion.repository.can_write(occasion.sender):
        if occasion.event.sender.is_bot:  # two bots could answer each other for ever
            return ignored("a bot with no write access")
        once = f"command-refused:{issue.number}:{occasion.event.sender.id}"
        return occasion.reply(issue.number, words.command_refused(occasion.sender), "refused: no write access", once)
    act = _decide(occasion, issue, command)

    def effect(session: Session) -> str:
        reaction = React(comment_id=comment.id, content="eyes" if command.verb in VERBS else "confused")
        outbox.put_once(session, occasion.repository.repo, occasion.key(key), reaction, Priority.REPLY)
        return act(session)

    return effect


def _decide(occasion: Occasion, issue: Issue, command: Command) -> Effect:
    number = issue.number
    if command.verb not in VERBS:
        return occasion.reply(number, words.unknown_command(command.verb), "refused: no such command")
    if command.verb == "help":
        return occasion.reply(number, words.help_text(_kinds(occasion)), "helped")
    work = occasion.work(number)
    if command.verb != "status" and occasion.overtaken(work):
        return occasion.reply(number, words.overtaken(command.verb), "refused: overtaken by a later request")
    if command.verb == "run":
        return _run(occasion, issue, command.argument, work)
    if work is None:
        return occasion.reply(number, words.NO_RUN, "refused: no run")
    if command.verb == "status":
        return occasion.reply(number, pages.status_comment(work.run, work.source), "told the status")
    steering = Steering(occasion, work, number)
    if command.verb == "retry":
        return steering.retry(occasion.clean(command.argument))
    return steering.approve() if command.verb == "approve" else steering.abort()


def _run(occasion: Occasion, issue: Issue, argument: str, work: Work | None) -> Effect:
    number, repository = issue.number, occasion.repository
    if not argument:
        return occasion.reply(number, words.missing_kind(_kinds(occasion)), "refused: no loop named")
    if work and work.source.number != number:
        return occasion.reply(number, words.OWN_PULL, "refused: our own pull request")
    if work and work.under_way:
        return occasion.reply(number, words.busy(work.run.id), "refused: still working")
    pull = repository.pull(number) if issue.is_pull else None
    if not (pull or repository.issue(number)).is_open:
        return occasion.reply(number, words.closed_source(number), "refused: closed")
    name, *goal = argument.split(maxsplit=1)
    kind = occasion.clean(name).strip("`").lower().removeprefix(PREFIX)
    request = "\n\n".join(filter(None, (*goal, as_rendered(issue.body))))
    return start(occasion, Ask(kind, occasion.sender, number, issue.title, request, pull), work)


def _kinds(occasion: Occasion) -> list[str]:
    try:
        return kinds(occasion.trusted.files) if occasion.trusted else built_in_kinds()
    except ConfigurationError:  # asking for any of them shows the error
        return built_in_kinds()
