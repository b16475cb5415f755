"""What a running process has used, as the kernel counts it."""

import os
import re
from pathlib import Path


def cpu_seconds(pid, children=False):
    """Its own, over all threads, or else that of the children that it has waited for."""
    fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    return sum(map(int, fields[13:15] if children else fields[11:13])) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, kind="Rss"):
    """`Pss` divides each shared page among those who share it, so it can be summed over processes."""
    return int(re.search(rf"^{kind}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[1]) * 1024 / 1e6
