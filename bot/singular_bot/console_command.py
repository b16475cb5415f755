"""`singular console`: the dashboard and the API, with no webhook and no host of its own."""

import threading
from contextlib import ExitStack, closing
from pathlib import Path

from singular_bot.controls.github import GitHubControls
from singular_bot.controls.local import LocalControls
from singular_bot.credentials import load_credentials
from singular_bot.database import APP
from singular_bot.github.app import GitHubApp
from singular_bot.master_token import load_token
from singular_bot.serve_command import stop_on_signal
from singular_bot.settings import AppSettings
from singular_bot.web.door import Door
from singular_bot.web.listener import bind, listening, url_of
from singular_bot.web.pulse import Pulse
from singular_bot.web.routes import application
from singular_bot.web.site import Site
from singular_engine import logs
from singular_engine.cli import terminal
from singular_engine.cli.place import Place
from singular_engine.errors import SingularError
from singular_engine.settings import load_settings

LOOK_SECONDS = 1


def console(path: Path, of_app: bool, host: str, port: int) -> None:
    """Returns once a signal has stopped it. Runs go on."""
    settings, place, stop = load_settings(AppSettings), Place.find(path, of_app), stop_on_signal()
    logs.set_up(settings)
    with ExitStack() as stack:
        bound = stack.enter_context(bind(host, port))
        url = url_of(bound)
        if of_app:
            place.state.open(APP).close()
        pulse = Pulse(place.database, LOOK_SECONDS)
        token = load_token(settings.token, place.state.folder)
        door = Door(token.value)
        if place.repository:
            site = Site(place.database, settings, LocalControls(place, place.repository), door, pulse)
        else:
            credentials = load_credentials(settings)
            app = (
                stack.enter_context(closing(GitHubApp(token.added_to(settings), credentials))) if credentials else None
            )
            controls = GitHubControls(lambda: app, place.database, place.wake)
            site = Site(place.database, settings, controls, door, pulse, lambda: app)
        stack.enter_context(listening(application(site), bound))
        stack.callback(pulse.stop)
        print(f"The console is listening on {url}", flush=True)
        print(f"This link signs you in once:\n\n  {door.link(url)}\n", flush=True)
        print(f"The token is in {token.whereabouts}. Ctrl-C ends the console, and not the runs.", flush=True)
        _wait(site, stop)


def _wait(site: Site, stop: threading.Event) -> None:
    while not stop.wait(LOOK_SECONDS):
        if isinstance(site.controls, LocalControls):
            try:
                site.controls.keep_hosted()
            except SingularError as error:
                terminal.progress(str(error), "red")
