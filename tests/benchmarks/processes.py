"""What a running process has used, as the kernel counts it."""

import os
import re
from contextlib import suppress
from pathlib import Path


def cpu_seconds(pid):
    """Its own, over all threads."""
    return _seconds(_status(pid)[11:13])


def megabytes(pid, kind="Rss"):
    """`Pss` divides each shared page among those who share it, so it can be summed over processes."""
    return int(re.search(rf"^{kind}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) * 1024 / 1e6


def parent(pid):
    return int(_status(pid)[1])


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):  # it has ended meanwhile
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


def family_cpu_seconds(pid):
    """With that of its descendants, living and dead."""
    total = 0
    for each in (pid, *descendants(pid)):
        with suppress(OSError):
            total += _seconds(_status(each)[11:15])
    return total


def _status(pid):
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()


def _seconds(ticks):
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
