"""`singular serve`, `singular worker`, and `singular console`, which has no webhook and no host of its own."""

import ctypes
import platform
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from pathlib import Path

from singular_bot.app.commands.doctor_app import check_app
from singular_bot.app.database import APP
from singular_bot.app.server import Server, Worker
from singular_bot.github.app import GitHubApp
from singular_bot.github.credentials import load_credentials
from singular_bot.settings import AppSettings
from singular_bot.triggers.operator import GitHubControls
from singular_bot.web.auth import Auth, load_token
from singular_bot.web.context import LongPoll, WebContext
from singular_bot.web.listener import bind, listening, url_of
from singular_bot.web.readiness import Readiness
from singular_bot.web.routes import application
from singular_engine import logs
from singular_engine.config.settings import load_settings
from singular_engine.errors import ConfigurationError, SingularError
from singular_engine.host.context import CommandContext
from singular_engine.host.local_controls import HostOnDemand, LocalControls
from singular_engine.sandbox.bubblewrap import Sandbox
from singular_engine.views import terminal

MIN_SAFE_TOKEN_LENGTH = 16
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_M_ARENA_MAX = -8
LOOK_SECONDS = 1


def serve(host: str, port: int) -> None:
    """Returns once a signal has stopped the server. Running attempts continue, and the next start resumes them."""
    settings, stop = _set_up()
    with Server(settings, host, port) as server:
        print(f"Singular is listening on {server.url}", flush=True)
        print(_sign_in_message(server, settings.public_url or server.url), flush=True)
        if server.setup_url:
            print(f"No GitHub App is registered yet. Register one here:\n\n  {server.setup_url}\n", flush=True)
        _run(settings, server.worker, stop)
    print("Singular has stopped.", flush=True)


def work() -> None:
    settings, stop = _set_up()
    with Worker(settings) as worker:
        print(f"Singular is working as the host {worker.host.id}", flush=True)
        _run(settings, worker, stop)
    print("Singular has stopped.", flush=True)


def _sign_in_message(server: Server, url: str) -> str:
    """Output that is not a terminal ends up in a log, so it gets no link that signs in."""
    message = f"The dashboard is at {url}/loops, and its token is in {server.token.location}."
    if len(server.token.value) < MIN_SAFE_TOKEN_LENGTH:
        message += " That token is short enough to guess: use one from `openssl rand -hex 24`."
    return f"{message} This link signs you in once:\n\n  {server.auth.link(url)}\n" if sys.stdout.isatty() else message


def _set_up() -> tuple[AppSettings, threading.Event]:
    _share_heaps()
    settings = load_settings(AppSettings)
    if problem := Sandbox(settings).problem():
        raise ConfigurationError(problem)
    logs.set_up(settings)
    return settings, stop_on_signal()


def _share_heaps() -> None:
    """glibc gives threads heaps of their own, so that they need not wait for each other. Python's wait anyway."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 2)


def _run(settings: AppSettings, worker: Worker, stop: threading.Event) -> None:
    if settings.sandbox == "none":
        print("SINGULAR_SANDBOX=none: agents and gates can read the App's key and all your files.", flush=True)
    while not stop.wait(1):
        if worker.host.fatal:
            raise worker.host.fatal


def stop_on_signal() -> threading.Event:
    stop = threading.Event()

    def handle(_number: int, _frame: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once, which loses nothing
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
    return stop


def console(path: Path, of_app: bool, host: str, port: int) -> None:
    """Returns once a signal has stopped it. Runs go on."""
    settings, context, stop = load_settings(AppSettings), CommandContext.find(path, of_app), stop_on_signal()
    logs.set_up(settings)
    with ExitStack() as stack:
        bound = stack.enter_context(bind(host, port))
        url = url_of(bound)
        if of_app:
            context.state.open(APP).close()
        long_poll = LongPoll(context.database, LOOK_SECONDS)
        token = load_token(settings.token, context.state.folder)
        auth = Auth(token.value)
        local_host = HostOnDemand(context)
        if context.repository:
            local = LocalControls(context, context.repository, local_host.wake)
            web = WebContext(context.database, settings, local, auth, long_poll)
        else:
            app = _open_app(token.added_to(settings), stack)
            controls = GitHubControls(lambda: app, context.database, context.wake)
            readiness = Readiness(controls.app, settings, check_app, long_poll.notify)
            web = WebContext(context.database, settings, controls, auth, long_poll, lambda: app, readiness=readiness)
        stack.enter_context(listening(application(web), bound))
        stack.callback(long_poll.stop)
        print(f"The console is listening on {url}", flush=True)
        print(f"This link signs you in once:\n\n  {auth.link(url)}\n", flush=True)
        print(f"The token is in {token.location}. Ctrl-C ends the console, and not the runs.", flush=True)
        while not stop.wait(LOOK_SECONDS):
            try:
                local_host.ensure()
            except SingularError as error:
                terminal.progress(str(error), "red")


@contextmanager
def app_controls(context: CommandContext) -> Iterator[GitHubControls]:
    """The same controls for `retry`, `approve` and `abort` with `--app`. Only a retry loads the App's credentials."""
    context.state.open(APP).close()
    with ExitStack() as stack:
        app = cache(lambda: _open_app(load_settings(AppSettings), stack))
        yield GitHubControls(app, context.database, context.wake, context.user)


def _open_app(settings: AppSettings, stack: ExitStack) -> GitHubApp | None:
    credentials = load_credentials(settings)
    return stack.enter_context(closing(GitHubApp(settings, credentials))) if credentials else None
