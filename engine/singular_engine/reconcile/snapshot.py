"""Writes the graph's state where a person can read it without running anything."""

import os
from datetime import UTC, datetime
from pathlib import Path

from singular_engine.reconcile.standing import Cycle
from singular_engine.text import visible

SNAPSHOT = "STATUS.md"


def write_snapshot(state: Path, cycle: Cycle) -> None:
    board = cycle.board
    lines = [
        "# Status",
        "",
        f"As of the cycle at {datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC. Spent so far: ${cycle.cost_usd:.2f}.",
        *(["", "The engine is stopped."] if board.stopped else []),
        *(f"\n{_text(problem)}" for problem in board.problems),
    ]
    if board.nodes:
        lines += ["", "| Node | Status | Why |", "|---|---|---|"]
        lines += (_row(node.id, node.status, node.message) for node in board.nodes)
    lines += ["", "| Task | Status | Title | Why |", "|---|---|---|---|"]
    lines += (_row(task.id, task.status, task.title, task.message) for task in board.tasks)
    draft = state / f"{SNAPSHOT}.{os.getpid()}"
    draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
    draft.replace(state / SNAPSHOT)


def _row(*cells: str) -> str:
    return f"| {' | '.join(map(_text, cells))} |"


def _text(cell: str) -> str:
    return " ".join(visible(cell).split()).translate({ord(mark): f"\\{mark}" for mark in "\\|<["})
