"""The whole App in one process: web server, inbox, bot and host."""

from contextlib import ExitStack, closing
from typing import Self

from singular_bot.bot import Bot
from singular_bot.credentials import Credentials, load_credentials
from singular_bot.database import APP
from singular_bot.github.app import GitHubApp
from singular_bot.github.payloads import RepositoryEvent
from singular_bot.github.remote import GitHubRemote
from singular_bot.intake.catch_up import CatchUp
from singular_bot.intake.delivery import Delivery, Effect, Handler
from singular_bot.intake.inbox import Inbox
from singular_bot.intake.recorder import Recorder
from singular_bot.intake.webhook import Webhook
from singular_bot.settings import AppSettings
from singular_bot.web.listener import bind, listening, url_of
from singular_bot.web.routes import application
from singular_bot.web.setup import Setup
from singular_engine.errors import ConfigurationError
from singular_engine.host.host import Host
from singular_engine.host.state import State
from singular_engine.model.run import RunSpec
from singular_engine.remote import Remote


class Server:
    """Runs for the length of a `with` block. Port 0 takes any free port, which `url` then names."""

    def __init__(self, settings: AppSettings, host: str = "127.0.0.1", port: int = 0) -> None:
        self._settings = settings
        self._address = host, port
        self._credentials: Credentials | None = None
        self._app: GitHubApp | None = None
        self._bot: Bot | None = None
        self._inbox: Inbox | None = None
        self._live = ExitStack()  # what runs only once there is an App

    def __enter__(self) -> Self:
        settings, state = self._settings, State.of_app(self._settings.home)
        credentials = load_credentials(settings)
        with ExitStack() as stack:
            bound = stack.enter_context(bind(*self._address))
            self.url = url_of(bound)
            self.database = stack.enter_context(closing(state.open(APP)))
            stack.callback(self._disconnect)
            if credentials:
                self._connect(credentials)  # before the host starts, since it may have a push to resume

            self._host = Host(
                state,
                self.database,
                settings,
                self._remote,
                on_change=self._wake_bot,
                private=(settings.private_key_file,) if settings.private_key_file else (),
                secrets=lambda: self._credentials.secrets if self._credentials else (),
                migrations=(APP,),
            )
            self._host.start()
            stack.callback(self._host.stop)
            self._recorder = Recorder(self.database, self._wake_inbox)
            self._recorder.start()
            stack.callback(self._recorder.stop)
            stack.enter_context(self._live)
            if self._app:
                self._go_live(self._app)

            webhook = Webhook(self._recorder, lambda: self._credentials.webhook_secret if self._credentials else None)
            self._setup = Setup(settings, credentials is not None, lambda new: self._go_live(self._connect(new)))
            stack.enter_context(listening(application(webhook, self._setup), bound))
            self._running = stack.pop_all()
        return self

    def __exit__(self, *_error: object) -> None:
        self._running.close()

    @property
    def setup_url(self) -> str | None:
        """The one-time link for registering the App, until there is one."""
        return self._setup.key and f"{self._settings.public_url or self.url}/setup?key={self._setup.key}"

    def _connect(self, credentials: Credentials) -> GitHubApp:
        self._app = GitHubApp(self._settings, credentials)
        self._credentials = credentials
        return self._app

    def _disconnect(self) -> None:
        if self._app:
            self._app.close()

    def _go_live(self, app: GitHubApp) -> None:
        settings = self._settings
        self._bot = Bot(app, self.database, settings, self._host.wake)
        self._inbox = Inbox(
            self.database, _minding_moves(app, self._bot.handle), self._after_effect, settings.backoff_seconds
        )
        parts: list[Bot | Inbox | CatchUp] = [self._bot, self._inbox]
        if settings.catch_up_seconds:
            parts.append(CatchUp(app, self.database, self._recorder, settings.catch_up_seconds))
        for part in parts:
            part.start()
            self._live.callback(part.stop)

    def _remote(self, spec: RunSpec) -> Remote:
        if self._app is None:
            raise ConfigurationError("No App is registered. Open the link that `singular serve` printed.")
        return GitHubRemote(self._app, self._settings, spec)

    def _after_effect(self) -> None:
        self._host.wake()
        self._wake_bot()

    def _wake_bot(self) -> None:
        if self._bot:
            self._bot.wake()

    def _wake_inbox(self) -> None:
        if self._inbox:
            self._inbox.wake()


def _minding_moves(app: GitHubApp, handler: Handler) -> Handler:
    """GitHub redirects a repository's old name only until another takes it, so we stop using it as soon as we hear."""

    def handle(delivery: Delivery) -> Effect:
        if delivery.name == "repository" and isinstance(delivery.event, RepositoryEvent):
            app.repository_of(delivery.event).forget()
        return handler(delivery)

    return handle
