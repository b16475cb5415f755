"""What a sandboxed command is given: paths, network, cache and toolchains. Everything else is denied."""

import hashlib
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Literal

from singular_engine.ecosystems.registry import merge
from singular_engine.model.config import Service
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Layer

_overlays_work_on: dict[tuple[str, int], bool] = {}  # by bubblewrap and file system


@dataclass(frozen=True)
class PackageCache:
    folder: Path  # the repository's
    writable: bool = False  # otherwise writes go to a throwaway layer, which the commands of one job share


@dataclass(frozen=True)
class Provided:
    """What a command needs in order to use one or more toolchains."""

    mounts: tuple[Path, ...] = ()  # read-only
    path: tuple[str, ...] = ()  # to put first on PATH
    env: dict[str, str] = field(default_factory=dict)
    setup: str = ""  # bash, to run inside the sandbox with `path` and `env` applied. The second time it does nothing

    @classmethod
    def combine(cls, parts: Iterable["Provided"]) -> "Provided":
        """A later toolchain wins over an earlier one."""
        total = cls()
        for each in parts:
            setup = total.setup + (each.setup and f"({each.setup}\n)\n")
            total = cls(total.mounts + each.mounts, each.path + total.path, total.env | each.env, setup)
        return total


@dataclass(frozen=True)
class Access:
    """Paths appear inside the sandbox where they are outside. A deeper path wins over the one above it."""

    writable: tuple[Path, ...] = ()
    readable: tuple[Path, ...] = ()
    hidden: tuple[Path, ...] = ()  # existing files or folders inside the others that must look empty
    scratch: tuple[Path, ...] = ()  # folders that start empty, can be written, and are removed with the command
    home: Path | None = None  # kept between commands; None for a temporary one
    network: Literal["public", "none"] | tuple[str, ...] = "none"
    toolchains: bool = False  # the operator's PATH, mounts and variables; otherwise the system's programs alone
    cache: PackageCache | None = None
    services: tuple[Service, ...] = ()
    hosts: tuple[str, ...] = ()  # more names for localhost


def cache_variables(folder: str) -> dict[str, str]:
    parts, settings = merge(lambda each: each.cache_folders), merge(lambda each: each.cache_settings)
    return {name: f"{folder}/{part}" for name, part in parts.items()} | settings


def has_option(bwrap: str, option: str) -> bool:
    """Ubuntu 22.04's bubblewrap has no --size, and only 0.11 and later have --overlay."""
    return option.encode() in _help(bwrap)


@cache
def _help(bwrap: str) -> bytes:
    return subprocess.run((bwrap, "--help"), env={}, capture_output=True).stdout


def throwaway_layer(base: Path, throwaway: Path, bwrap: str | None) -> Layer:
    """The same for every command of one spool, so that they share it."""
    folder = throwaway / f"cache-{hashlib.sha256(bytes(base)).hexdigest()[:12]}"
    return Layer(str(base), str(folder), overlay=bwrap is not None and _overlays_work(bwrap, throwaway.parent))


def _overlays_work(bwrap: str, parent: Path) -> bool:
    parent.mkdir(parents=True, exist_ok=True)
    if (key := (bwrap, parent.stat().st_dev)) not in _overlays_work_on:
        _overlays_work_on[key] = has_option(bwrap, "--overlay") and _try_overlay(bwrap, parent)
    return _overlays_work_on[key]


def _try_overlay(bwrap: str, parent: Path) -> bool:
    """It needs bubblewrap 0.11, Linux 5.11, and a file system at `parent` that is not itself an overlay."""
    probe = Path(tempfile.mkdtemp(prefix=".overlay-", dir=parent))
    lower, upper, work = (probe / name for name in ("lower", "upper", "work"))
    for folder in (lower / "folder", upper, work):
        folder.mkdir(parents=True)
    mounts = ("--ro-bind", "/", "/", "--overlay-src", lower, "--overlay", upper, work, lower)
    # Replacing a folder needs extended attributes, which some file systems lack.
    script = ("/bin/sh", "-c", 'rmdir "$0" && mkdir "$0"', lower / "folder")
    try:
        return not subprocess.run((bwrap, "--unshare-user", *mounts, *script), env={}, capture_output=True).returncode
    finally:
        remove_tree(probe)
