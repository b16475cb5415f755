"""Shortens a patch for a reviewer: tests come first, every file is named, and a file that is cut keeps its counts."""

import re
from collections.abc import Collection
from os.path import commonprefix

from singular_engine.gates.conventions import is_test_configuration, is_test_file
from singular_engine.text import spelt_out

CUT = re.compile(r"(?m)^\\ The rest is left out\. In all, (\d+) lines are added and (\d+) removed\.$")
"""The last line of a file that is cut."""


def split(patch: str) -> list[str]:
    return [part for part in re.split(r"(?m)^(?=diff --git )", patch) if part.strip()]


def path_of(part: str) -> str:
    """The file's new path. The first line has it twice, unless the file was renamed."""
    header = part.partition("\n@@")[0]
    both = header.partition("\n")[0].removeprefix("diff --git ")
    renamed = re.search(r"(?m)^rename to (.*)", header)
    return _unquoted(renamed[1]) if renamed else _unquoted(both[len(both) // 2 + 1 :]).removeprefix("b/")


def _unquoted(path: str) -> str:
    """Git quotes a path as C does if it is not plain ASCII."""
    if not path.startswith('"'):
        return path
    as_bytes = path[1:-1].encode().decode("unicode_escape", "replace").encode("latin-1", "replace")
    return spelt_out(as_bytes.decode(errors="replace")).replace("\n", "\\n")


def for_review(patch: str, limit: int, tests: Collection[str] = ()) -> str:
    """About `limit` characters. The longest files are cut first, so a lock file cannot crowd out the source."""

    def is_test(part: str) -> bool:
        return (path := path_of(part)) in tests or is_test_file(path) or is_test_configuration(path)

    parts, room = split(patch), limit
    for index, length in enumerate(sorted(map(len, parts))):
        if length > (share := room // (len(parts) - index)):
            parts = [_cut(part, share) for part in parts]
            break
        room -= length
    return "".join(sorted(parts, key=is_test, reverse=True))


def _cut(part: str, limit: int) -> str:
    header, marker, hunks = part.partition("\n@@")
    if len(part) <= limit or not marker:
        return part
    earlier = CUT.search(hunks)
    added, removed = earlier.groups() if earlier else (hunks.count("\n+"), hunks.count("\n-"))
    kept = f"{marker}{hunks}"[: max(limit - len(header), 0)].rpartition("\n")[0]
    return f"{header}{kept}\n\\ The rest is left out. In all, {added} lines are added and {removed} removed.\n"


def first_difference(old: str, new: str) -> int:
    """The position of the first character that differs."""
    return len(commonprefix((old, new)))  # noqa: RUF071 - these are not paths
