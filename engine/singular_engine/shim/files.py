"""A spool's files. A newer version may read them, so each JSON file has a version `v` and only gains fields."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from singular_engine.shim.job import CommandExit, JobExit

VERSION = 1
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_SMALL_TREE = 24


def _file(name: str) -> "cached_property[Path]":
    """Most spools are only asked whether they have started, so a path is made when it is first used."""
    return cached_property(lambda files: files.folder / name)


class SpoolFiles:
    lock = _file("lock")  # held for as long as the shim lives
    launch_lock = _file("launch.lock")
    started = _file("started")  # the attempt's process mark, and the folders and cgroups to remove at its end
    process = _file("process.json")  # the root of the running command's processes
    cancel = _file("cancel")
    wake = _file("wake")  # a FIFO, since a signal could reach a process that has reused the shim's id
    exit = _file("exit.json")
    shim_log = _file("shim.log")
    throwaway = _file(".throwaway")

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def output(self, name: str, stream: str) -> Path:
        return self.folder / f"{name}.{stream}"

    def write_exit(self, ending: JobExit) -> None:
        write_document(self.exit, asdict(ending))

    def read_exit(self) -> JobExit | None:
        if not (document := read_document(self.exit)):
            return None
        commands = {
            name: CommandExit(
                each["exit_code"],
                each["seconds"],
                each["timed_out"],
                each["problem"],
                tuple(each["refused"]),
                each.get("exceeded"),
                each.get("retry_after"),
            )
            for name, each in document["commands"].items()
        }
        return JobExit(commands, document["seconds"], document["cancelled"])

    def remove_throwaways(self) -> None:
        for folder in (self.throwaway, *read_document(self.started).get("temps", ())):
            remove_tree(Path(folder))


def write_document(path: Path, fields: dict[str, Any]) -> None:
    draft = path.with_name(f"{path.name}.new")
    draft.write_text(json.dumps({"v": VERSION, **fields}))
    draft.replace(path)


def read_document(path: Path) -> dict[str, Any]:
    """A JSON file's fields. Empty if the file is missing, or was cut short by a power failure."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def remove_tree(folder: Path) -> None:
    """Removes a folder, even one that is read-only or nested too deep for `shutil.rmtree`."""
    if folder.is_symlink():
        folder.unlink(missing_ok=True)
    size = sum(1 + len(files) for _, _, files in islice(os.walk(folder), _SMALL_TREE))
    if size < _SMALL_TREE:  # faster than starting `rm`
        with suppress(RecursionError):  # the count stops at a path that is too long to name
            shutil.rmtree(folder, ignore_errors=True)
    for argv in (("rm", "-rf"), ("chmod", "-R", "u+rwX"), ("rm", "-rf")):
        if folder.exists():
            subprocess.run((*argv, folder), env={"PATH": SYSTEM_PATH}, stderr=subprocess.DEVNULL, check=False)
