"""The App's commands, which it adds to the engine's."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Annotated

import typer

from singular_engine import importing, without_module
from singular_engine.cli.app import HERE, App, AppHooks, Json, Repo, app
from singular_engine.cli.app import invoke as invoke

if TYPE_CHECKING:
    from singular_engine.control import Controls
    from singular_engine.doctor.checks import DoctorCheck
    from singular_engine.host.context import CommandContext

_HOSTS = "Several hosts"

Address = Annotated[str, typer.Option(help="The address to listen on.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")]


def _doctor_app(name: str) -> Iterable["DoctorCheck"]:
    from singular_bot.app.commands.doctor_app import doctor_app

    return doctor_app(name)


def _app_controls(context: "CommandContext") -> AbstractContextManager["Controls"]:
    from singular_bot.app.commands.serve import app_controls

    return app_controls(context)


AppHooks.doctor, AppHooks.controls = _doctor_app, _app_controls


@app.command()
def serve(host: Address = "127.0.0.1", port: Port = 8080) -> None:
    """Run the GitHub App. With no App configured, print the link that registers one."""
    with importing(), without_module("rich"):
        from singular_bot.app.commands import serve as command

    command.serve(host, port)


@app.command()
def console(host: Address = "127.0.0.1", port: Port = 8081, repo: Repo = HERE, of_app: App = False) -> None:
    """Serve the dashboard and the API for this repository's runs."""
    with importing():
        from singular_bot.app.commands import serve as command

    command.console(repo, of_app, host, port)


@app.command(rich_help_panel=_HOSTS)
def worker() -> None:
    """Run one more host for the App, on the PostgreSQL database that SINGULAR_DATABASE_URL names."""
    with importing(), without_module("rich"):
        from singular_bot.app.commands import serve as command

    command.work()


@app.command(rich_help_panel=_HOSTS)
def hosts(as_json: Json = False) -> None:
    """List the App's hosts, and what each is running."""
    from singular_bot.app.commands import hosts as command

    command.list_hosts(as_json)


@app.command(rich_help_panel=_HOSTS)
def health(as_json: Json = False) -> None:
    """Exit with 0 if the server or worker on this SINGULAR_HOME is running and reaches its database, or else 1."""
    from singular_bot.app.commands import hosts as command

    if not command.health(as_json):
        raise typer.Exit(1)


@app.command(rich_help_panel=_HOSTS)
def drain(
    host: Annotated[str | None, typer.Argument(metavar="[HOST]", help="By default, this one.")] = None,
    undo: Annotated[bool, typer.Option("--undo", help="Let it take work again.")] = False,
    as_json: Json = False,
) -> None:
    """Give a host no more work, and wait for its attempts in flight. Its tasks go on elsewhere."""
    from singular_bot.app.commands import hosts as command

    command.drain(host, undo, as_json)


@app.command("copy-database", rich_help_panel=_HOSTS)
def copy_database(as_json: Json = False) -> None:
    """Copy the App's SQLite database into the empty PostgreSQL one that SINGULAR_DATABASE_URL names."""
    from singular_bot.app.commands import copy_database as command

    command.copy_database(as_json)


@app.command()
def demo(
    leave: Annotated[bool, typer.Option("--exit", help="Exit after the walkthrough.")] = False,
) -> None:
    """Watch the whole product work, offline, against a simulated GitHub and a scripted agent."""
    from singular_bot.demo import walkthrough

    walkthrough.run_demo(leave)
