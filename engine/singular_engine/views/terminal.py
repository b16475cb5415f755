"""Writes to the terminal. Text from a log or an agent is never read as markup, and cannot send escape sequences."""

import json
import sys
from collections.abc import Iterable
from typing import TextIO

from singular_engine.text import visible


def say(text: str = "", style: str = "") -> None:
    _print(sys.stdout, text, style)


def progress(text: str, style: str = "") -> None:
    _print(sys.stderr, text, style)


def _print(stream: TextIO, text: str, style: str) -> None:
    from rich.console import Console  # a server never needs it
    from rich.text import Text

    Console(file=stream, soft_wrap=True).print(Text(visible(text), style))


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        progress(f"Warning: {warning}", "yellow")


def say_json(value: object) -> None:
    print(json.dumps(value, indent=2 if sys.stdout.isatty() else None))


def say_either(as_json: bool, value: object, text: str, style: str = "") -> None:
    if as_json:
        say_json(value)
    else:
        say(text, style)


def say_table(rows: list[tuple[str, ...]]) -> None:
    """The first row is the heading, and the last column may be of any length."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    say(heading, "bold")
    say("\n".join(lines))
