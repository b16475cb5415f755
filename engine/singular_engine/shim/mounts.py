"""Turns a sandbox's `Mounts` into bubblewrap's arguments. Every mount is made at its real path."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from singular_engine.shim.job import Layer, Mounts

HOME = "/home/singular"
UID = 1000

_ISOLATION = (
    *("--unshare-all", "--unshare-user", "--uid", str(UID), "--gid", str(UID), "--hostname", "sandbox"),
    *("--cap-drop", "ALL", "--die-with-parent", "--new-session"),
)
_MAX_LINKS = 40
_TEMPORARY = ("/tmp", "/var/tmp", "/dev/shm", HOME)


def beneath(path: str, folders: Iterable[str]) -> bool:
    """Whether `path` is one of `folders` or lies in one."""
    return f"{path}/".startswith(tuple(f"{folder.rstrip('/')}/" for folder in folders))


def resolve_links(path: str) -> tuple[str, dict[str, str]]:
    """The real path, and each symbolic link that is followed on the way to it."""
    links: dict[str, str] = {}
    real, ahead, followed = "", path.split("/")[::-1], 0
    while ahead:
        part = ahead.pop()
        if part == "..":
            real = real.rpartition("/")[0]
        elif part not in ("", "."):
            try:
                target = os.readlink(f"{real}/{part}")  # noqa: PTH115 - pathlib is too slow for a scan of PATH
            except OSError:
                real = f"{real}/{part}"
                continue
            links[f"{real}/{part}"] = target
            if (followed := followed + 1) > _MAX_LINKS:
                return f"{real}/{part}", links
            ahead += target.split("/")[::-1]
            real = "" if target.startswith("/") else real
    return real or "/", links


def bwrap_arguments(mounts: Mounts, layer: Layer | None, files: dict[str, str], fd: Callable[[str], str]) -> list[str]:
    """`fd` gives the number of a descriptor from which bubblewrap can read the text."""
    named, links = _named_mounts(mounts)
    table: dict[str, tuple[str, ...]] = {path: ("--ro-bind-try", path) for path in mounts.programs} | named
    if layer and layer.overlay:
        table[layer.base] = ("--overlay-src", layer.base, "--overlay", f"{layer.folder}/upper", f"{layer.folder}/work")
    elif layer:
        table[layer.base] = ("--bind", f"{layer.folder}/copy")
    visible = tuple(table)
    tmpfs = ("--size", str(mounts.temp_bytes), "--tmpfs") if mounts.temp_bytes else ("--tmpfs",)
    table |= {resolve_links(path)[0]: tmpfs for path in mounts.scratch}

    emptied = [path for path in mounts.private if path not in named and beneath(path, visible)]
    emptied += [real for path in mounts.hidden if beneath(real := _real_inside(path), visible)]
    folders = [path for path in dict.fromkeys(emptied) if Path(path).is_dir()]
    for path in emptied:
        if path in folders:
            table[path] = ("--tmpfs",)
        elif Path(path).exists():
            table[path] = ("--ro-bind-data", fd(""))

    own = {"/proc": ("--proc",), "/dev": ("--dev",), **dict.fromkeys(_TEMPORARY, tmpfs)}
    made: dict[str, tuple[str, ...]] = {path: ("--symlink", target) for path, target in (mounts.links | links).items()}
    made |= {path: ("--file", fd(text)) for path, text in files.items()}
    bound = {path for path in visible if path not in folders}
    made = {path: how for path, how in made.items() if not _is_visible(path, bound, folders)}

    result = list(_ISOLATION)
    for path, how in sorted((own | made | table).items()):  # a folder sorts before all that is in it
        result += (*how, path)
    for path in (*folders, "/dev", "/"):
        result += ("--remount-ro", path)
    return result


def temporary_folders(mounts: Mounts) -> list[str]:
    """The folders that a command can write, and that are kept in memory. A mount of the host's may replace one."""
    bound = {*mounts.programs, *(resolve_links(path)[0] for path in (*mounts.readable, *mounts.writable))}
    return [*(path for path in _TEMPORARY if path not in bound), *(resolve_links(path)[0] for path in mounts.scratch)]


def _real_inside(path: str) -> str:
    """The real path. A link through /proc/self is refused, since it has another target inside the sandbox."""
    real, links = resolve_links(path)
    if any(beneath(link, ("/proc", "/dev")) for link in links):
        raise ValueError(f"{path} is a link through /proc or /dev, so it cannot be hidden")
    return real


def _named_mounts(mounts: Mounts) -> tuple[dict[str, tuple[str, ...]], dict[str, str]]:
    traced = {path: resolve_links(path) for path in (*mounts.readable, *mounts.writable)}
    table: dict[str, tuple[str, ...]] = {}
    links: dict[str, str] = {}
    for option, paths in (("--ro-bind", mounts.readable), ("--bind", mounts.writable)):
        for path in paths:
            real, followed = traced[path]
            # The agent controls links in a worktree. They are followed only in the sandbox, where they expose nothing.
            others = [each for each in traced if each != path]
            made_by_agent = any(beneath(link, (traced[each][0] for each in others)) for link in followed)
            if not made_by_agent:
                table[real] = (option, real)
                links |= followed
    return table, links


def _is_visible(path: str, bound: Collection[str], emptied: Collection[str]) -> bool:
    """Whether the deepest mount over `path` shows the host's own files there."""
    while path != "/" and path not in bound and path not in emptied:
        path = path.rpartition("/")[0] or "/"
    return path in bound
