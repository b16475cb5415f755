"""Copies an install out of its checkout into the store, and from there into another checkout.

The shim runs this file as a script, so it uses the standard library alone. It follows no link, and it makes no hard
link, through which a sandbox could change the stored copy.
"""

# ruff: noqa: PTH102, PTH115, PTH211 - with thousands of small files, pathlib takes as long as the copying

import fcntl
import hashlib
import json
import os
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from io import FileIO
from pathlib import Path
from typing import Any

RECORD = "install.json"
DRAFT = "draft-"
MAX_BYTES = 4 << 30
MAX_FILE_BYTES = 512 << 20
_MIN_COPY_BYTES = 2  # every project has empty files, and so has every install


class NotPortableError(Exception):
    """The install would not work in another folder, or is too large to keep."""


class DamagedError(Exception):
    """A file of a stored install has been changed or removed."""


def save(root: Path, entry: Path, record_file: Path, plan: dict[str, Any]) -> None:
    """The entry appears whole or not at all. Of two runs that save the same one, the first wins."""
    entry.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(tempfile.mkdtemp(prefix=DRAFT, dir=entry.parent))
    try:
        record = json.loads(record_file.read_bytes())
        found = _copy_out(root, draft / "files", sorted(record["stamps"]), plan)
        found["fingerprint"] = _fingerprint(draft / "files")
        (draft / RECORD).write_text(json.dumps({**record, **found, "expires": time.time() + plan["seconds"]}))
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _copy_out(root: Path, target: Path, paths: list[str], plan: dict[str, Any]) -> dict[str, Any]:
    """Also finds the files that name the checkout's folder, and those that are copies of the project's own."""
    place, sizes = os.fsencode(plan["place"]), {size for size, _ in plan["sources"].values()}
    naming, blobs, total = [], set(), 0
    for folder in {path.rpartition("/")[0] for path in paths}.difference(paths) | {""}:  # those that git made
        (target / folder).mkdir(parents=True, exist_ok=True)
    for path in paths:
        source, copy = f"{root}/{path}", f"{target}/{path}"
        status = os.lstat(source)
        total += status.st_size
        if total > MAX_BYTES or status.st_size > MAX_FILE_BYTES:
            raise NotPortableError("it is too large")
        if stat.S_ISDIR(status.st_mode):
            os.mkdir(copy, status.st_mode & 0o777 | 0o700)
            continue
        if stat.S_ISLNK(status.st_mode):
            content = os.fsencode(os.readlink(source))
            os.symlink(content, copy)
        elif stat.S_ISREG(status.st_mode):
            content = _copy_file(source, copy, status)
            if len(content) in sizes and len(content) >= _MIN_COPY_BYTES:
                blobs.add(hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest())
        else:
            raise NotPortableError(f"{path!a} is not a file, a folder or a link")
        if not path.endswith(".pyc") and place in content:  # Python corrects the path as it loads the file
            if b"\0" in content:
                raise NotPortableError(f"{path!a} is a binary file that names its own folder")
            naming.append(path)
    copied = [path for path, (_, blob) in plan["sources"].items() if blob in blobs]
    return {"place": plan["place"], "naming": naming, "copied": copied, "bytes": total}


def _copy_file(source: str, copy: str, status: os.stat_result) -> bytes:
    """Returns the content."""
    with FileIO(source) as old, FileIO(copy, "x") as new:
        unwritten = memoryview(content := old.readall())
        while unwritten:
            unwritten = unwritten[new.write(unwritten) :]
        os.fchmod(new.fileno(), status.st_mode & 0o777 | 0o400)
        os.utime(new.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
    return content


def _fingerprint(files: Path) -> str:
    """Changes when any file is written, added or removed. It reads no content."""
    paths = (f"{top}/{name}" for top, folders, names in os.walk(files) for name in (*folders, *names))
    stamps = sorted((path.removeprefix(str(files)), os.lstat(path).st_ctime_ns) for path in paths)
    return hashlib.sha256(ascii(stamps).encode()).hexdigest()


def restore(entry: Path, root: Path, place: str) -> None:
    """Into a checkout that is still empty, so that no link of its commit can lead a write elsewhere."""
    with (entry / RECORD).open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)  # the store removes no entry that is locked
        record = json.load(file)
        if record.get("fingerprint") != _fingerprint(entry / "files"):
            raise DamagedError("The saved install is damaged, so the next attempt installs again.")
        subprocess.run(("cp", "-a", f"{entry}/files/.", root), check=True)
    old, new = os.fsencode(record["place"]), os.fsencode(place)
    for path in (root / each for each in record["naming"]):
        mode = path.lstat().st_mode
        content = (os.fsencode(path.readlink()) if stat.S_ISLNK(mode) else path.read_bytes()).replace(old, new)
        path.unlink()
        if stat.S_ISLNK(mode):
            path.symlink_to(os.fsdecode(content))
            continue
        path.write_bytes(content)
        path.chmod(stat.S_IMODE(mode))
        # Python would write its bytecode again during a gate, and the install would then count as changed.
        if path.suffix == ".py" and (cache := path.parent / "__pycache__").is_dir() and not cache.is_symlink():
            for stale in (each for each in cache.iterdir() if each.name.startswith(f"{path.stem}.") and each.is_file()):
                stale.unlink()


def main(action: str, root: str, entry: str, *more: str) -> None:
    if action == "save":
        try:
            save(Path(root), Path(entry), Path(more[0]), json.loads(Path(more[1]).read_bytes()))
        except (OSError, NotPortableError) as error:
            print(f"The install was not kept for other checkouts: {error}")
        return
    try:
        restore(Path(entry), Path(root), more[0])
    except Exception as error:
        Path(entry, RECORD).unlink(missing_ok=True)  # so that the next attempt installs
        sys.exit(str(error))
    print("Copied an earlier install with the same inputs.")


if __name__ == "__main__":
    main(*sys.argv[1:])
