"""The `singular` program: the engine's commands, and the App's."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from singular_engine.cli import graph_commands, setup_commands  # noqa: F401 - importing adds their commands
from singular_engine.cli.app import app, invoke

if TYPE_CHECKING:
    from singular_engine.cli.checks import Check


def _rehearse(name: str) -> Iterable["Check"]:
    from singular_bot.rehearsal import rehearse

    return rehearse(name)


setup_commands.add_doctor(_rehearse)


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 8080,
) -> None:
    """Run the GitHub App. With no App configured, print the link that registers one."""
    from singular_bot import serve_command

    serve_command.serve(host, port)


@app.command()
def demo(
    leave: Annotated[bool, typer.Option("--exit", help="End once the story is told.")] = False,
) -> None:
    """Watch the whole product work, offline, against a simulated GitHub and a scripted agent."""
    from singular_bot.demo import story

    story.tell(leave)


def main() -> NoReturn:
    status = invoke(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):  # the reader, such as `head`, has gone
            stream.flush()
    os._exit(status)  # a normal exit would wait for the threads that watch attempts in flight


if __name__ == "__main__":
    main()
