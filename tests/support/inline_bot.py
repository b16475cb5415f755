"""The bot in this process, with no server and no host, so a run that is started stays queued."""

import time
from contextlib import closing

import pytest
from sqlmodel import col, select

from singular_bot.app.bot import Bot
from singular_bot.app.database import APP
from singular_bot.github.payloads import EVENTS
from singular_bot.intake.delivery import Delivery, Later
from singular_bot.reports.outbox import OutboxRow
from singular_bot.reports.sender import Claim
from singular_engine import runs
from singular_engine.store.state_folder import StateFolder


@pytest.fixture
def database(settings):
    with closing(StateFolder.of_app(settings.home).open(APP)) as opened:
        yield opened


class InlineBot:
    def __init__(self, github, app, database, settings):
        self.github, self._database = github, database
        self._bot = Bot(app, database, settings.model_copy(update={"write_interval_seconds": 0}), lambda: None)
        self._delivered = len(github.deliveries)
        self.postponed, self.sender = [], self._bot.sender

    def deliver_events(self, waited=0):
        """Hands the bot each new event, and each that it postponed, as if received `waited` seconds ago."""
        self.github.drain()
        new = self.github.deliveries[self._delivered :]
        self._delivered += len(new)
        deliveries, self.postponed = [*self.postponed, *(each for each in new if each.event in EVENTS)], []
        for each in deliveries:
            event = EVENTS[each.event].model_validate(each.payload)
            try:
                effect = self._bot.handle(Delivery(each.guid, each.event, event, time.time() - waited))
                with self._database.write() as session:
                    effect(session)
            except Later:
                self.postponed.append(each)
        return self.runs

    def said(self, issue):
        """Delivers events, sends the bot's writes, and gives its comments without their markers."""
        self.deliver_events()
        self.flush()
        return [each.body.rpartition("\n\n<!--")[0] for each in issue.comments_by(self.github.app.login)]

    def flush(self):
        def sent():
            with self._database.read() as session:
                return session.exec(select(OutboxRow).where(col(OutboxRow.due_at).is_not(None))).first() is None

        def step():
            if self._bot.step():
                return False
            if isinstance(found := self._bot.sender.claim(), Claim):
                self._bot.sender.send(found)
                return False
            return found != 0 and sent()

        self.github.wait_for(step)

    @property
    def runs(self):
        with self._database.read() as session:
            return runs.newest(session, 100)[::-1]


@pytest.fixture
def inline_bot(github, app, database, settings, repo):
    github.drain()
    return InlineBot(github, app, database, settings)
