"""Records the files that an install put in a checkout, so that a gate's later changes can be detected.

The shim runs this file as a script right after the install, so it uses the standard library alone. It follows no
link and opens no file in the checkout. Paths are relative to the checkout's root, which holds `tree` and `home`.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

Stamps = dict[str, int]
"""The change time of each file, which no unprivileged program can set. Folders have 0."""


def expected(tracked: Iterable[str]) -> dict[str, bool]:
    """What a checkout of these files holds, and whether each is a folder."""
    paths = {"tree": True, "home": True, "tree/.git": False}
    for file in tracked:
        path = f"tree/{file}"
        paths[path] = False
        while (path := path.rpartition("/")[0]) not in paths:
            paths[path] = True
    return paths


def walk(root: Path, enter: Callable[[str], bool]) -> Iterator[tuple[str, bool, int]]:
    """Each path, whether it is a folder, and its stamp."""
    pending = [""]
    while pending:
        folder = pending.pop()
        for entry in list(os.scandir(f"{root}/{folder}")):
            path, is_folder = f"{folder}{entry.name}", entry.is_dir(follow_symlinks=False)
            yield path, is_folder, 0 if is_folder else entry.stat(follow_symlinks=False).st_ctime_ns
            if is_folder and enter(path):
                pending.append(f"{path}/")


def record(root: Path, tracked: Iterable[str]) -> Stamps:
    known = expected(tracked)

    def stale_bytecode(path: str) -> bool:  # of the project's own code, which the next commit may change
        folder, _, name = path.rpartition("/")
        return name == "__pycache__" and folder in known

    found = walk(root, lambda path: not stale_bytecode(path))
    return {path: stamp for path, _, stamp in found if path not in known and not stale_bytecode(path)}


def outermost(stamps: Stamps) -> list[str]:
    """The installed files and folders of the tree that are not inside another installed folder."""
    tops = (path for path in stamps if path.startswith("tree/") and path.rpartition("/")[0] not in stamps)
    return [path.removeprefix("tree/") for path in tops]


def save(commit: str, stamps: Stamps, output: str, excludes: str) -> None:
    patterns = ("/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in outermost(stamps))
    Path(excludes).write_bytes(os.fsencode("".join(f"{pattern}\n" for pattern in patterns)))
    Path(f"{output}.new").write_text(json.dumps({"v": 1, "commit": commit, "stamps": stamps}))
    Path(f"{output}.new").replace(output)


if __name__ == "__main__":
    checkout, plan_file, record_file, excludes_file = sys.argv[1:]
    plan = json.loads(Path(plan_file).read_bytes())
    save(plan["commit"], record(Path(checkout), plan["tracked"]), record_file, excludes_file)
