"""Stores the files of a checkout as a git tree, and reports what it left out or refused.

This file runs as a script inside the sandbox, so it uses the standard library alone. Unlike `git add`, its commands
never run git inside a repository that the agent has nested in the checkout: ls-files names such a repository with a
trailing slash, and it is left out.
"""

import json
import os
import re
import shutil
import stat
import subprocess
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

PLAN, REPORT = "plan.json", "report.json"
MAX_LISTED = 50

# What editors, patch tools and shells leave behind, as gitignore patterns with `*`. Ecosystems and providers add more.
LEFTOVERS = ("*.orig", "*.rej", "*.bak", "*~", ".*.swp", ".DS_Store", "nohup.out", "/venv/", ".aider.*.history*")
# A tool writes one of these into a folder that it manages, whatever that folder is called.
_MARKER = re.compile(
    r"/(?:pyvenv\.cfg|CACHEDIR\.TAG|CMakeCache\.txt|conda-meta/history"
    r"|(?<=node_modules/)\.(?:package-lock\.json|modules\.yaml|yarn-integrity|yarn-state\.yml))\Z"
)
_TEST_DATA = re.compile(r"(?:^|/)(?:_*(?:tests?|specs?|testing|e2e)_*/[^/]+|[^/]*(?:fixtures?|test_?data)_*)/", re.I)
_NEVER_DATA = re.compile(r"(?:^|/)(?:\.[^/]+/?|nohup\.out)$")
_BACKUP = re.compile(r"(.+?)(?:\.orig|\.rej|\.bak|~)", re.DOTALL)
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\n"
_UNREADABLE_FOLDER = re.compile(r"^warning: could not open directory '(.*)': ", re.MULTILINE)
_ARGUMENTS = 200  # paths in one command


def tool_output(new: Collection[str], tracked: Collection[str], patterns: Sequence[str]) -> set[str]:
    """The new files and folders that a tool wrote. A folder ends with a slash.

    A name or a marker file makes a path look like tool output. It is still kept if the project already has such files
    in the same top folder, or if it is test data and nothing but its name speaks against it.
    """
    names = "|".join(f"(?P<p{number}>{_regex(each)})" for number, each in enumerate(patterns))
    named = re.compile(f"(?<![^/])(?:{names})")

    def suspects(path: str) -> Iterator[tuple[str, tuple[str, str]]]:
        """Each part of the path that looks like tool output, with its top folder and its kind."""
        top = path.partition("/")[0] if "/" in path else ""
        for match in named.finditer(path):
            yield path[: match.end()], (top, match.lastgroup or "")
        if marker := _MARKER.search(path):
            yield path[: marker.start() + 1], (top, marker[0])

    candidates = {(part, kind, kind[1] in named.groupindex) for path in new for part, kind in suspects(path)}
    tops = {top for _, (top, _), _ in candidates}
    nearby = [path for path in tracked if "/" not in path or path.partition("/")[0] in tops]
    known = {folder for path in nearby for folder in _folders(path)}
    usual = {kind for path in nearby for _, kind in suspects(path)}

    def is_meant(part: str, kind: tuple[str, str], by_name: bool) -> bool:
        backup = _BACKUP.fullmatch(part)
        if part.endswith("__pycache__/"):
            return False
        if part in known or kind in usual:
            return True
        if backup and (backup[1] in tracked or backup[1] in new):
            return False
        return by_name and bool(_TEST_DATA.search(part.rstrip("/"))) and not _NEVER_DATA.search(part)

    return {part for part, kind, by_name in candidates if not is_meant(part, kind, by_name)}


def _regex(pattern: str) -> str:
    start = "^" if pattern.startswith("/") else ""
    return start + re.escape(pattern.lstrip("/")).replace(r"\*", "[^/]*") + ("" if pattern.endswith("/") else r"\Z")


def _folders(path: str) -> Iterator[str]:
    """The folders that hold a path, outermost first."""
    return accumulate(f"{name}/" for name in path.rstrip("/").split("/")[:-1])


def outermost(paths: Collection[str], others: Iterable[str]) -> Counter[str]:
    """Counts the paths, each under the outermost folder that has several of them and none of the others."""
    shared = {folder for path in others for folder in _folders(path)} if paths else set()
    sizes = Counter(folder for path in paths for folder in _folders(path))
    return Counter(next((f for f in _folders(path) if f not in shared and sizes[f] > 1), path) for path in paths)


def past_limits(sizes: dict[str, int], tracked: Collection[str], max_files: int, max_bytes: int) -> list[str]:
    """A line for each of the largest parts of a change that is too large. `sizes` has every changed path."""
    lines = []
    if (total := sum(sizes.values())) > max_bytes:
        lines.append(f"The changed files have {total / 2**20:,.1f} MiB, and the limit is {max_bytes >> 20} MiB.")
        largest = sorted(sizes, key=lambda path: (-sizes[path], path))[:10]
        lines += (f"{path}: {sizes[path] / 2**20:,.1f} MiB" for path in largest if sizes[path] * 20 > sizes[largest[0]])
    if len(sizes) > max_files:
        lines.append(f"{len(sizes):,} files are changed, and the limit is {max_files:,}.")
        places: Counter[str] = Counter()
        for path, count in outermost(sizes, (path for path in tracked if path not in sizes)).items():
            places[path if path.endswith("/") else f"{path.rpartition('/')[0] or '.'}/"] += count
        lines += (f"{place}: {count:,} files" for place, count in places.most_common(10) if count > 1)
    return lines


class Snapshot:
    """Works in the current folder, with an index of its own in `folder`."""

    def __init__(self, git: str, folder: Path) -> None:
        self._git, self._folder, self._warnings = git, folder, ""
        self._plan = json.loads((folder / PLAN).read_bytes())
        self._patterns = (*self._plan["patterns"], *LEFTOVERS)
        shutil.copy2(Path(os.environ["GIT_DIR"], "index"), os.environ["GIT_INDEX_FILE"])
        entries = (line.partition("\t") for line in self._list("ls-files", "-z", "--stage"))
        self._tracked = {path: metadata.split()[:2] for metadata, _, path in entries}  # each one's mode and hash

    def store(self) -> str:
        """Returns the tree. If anything is refused, no file is stored, and the tree is that of the index."""
        deleted = self._list("diff-files", "-z", "--name-only", "--diff-filter=D", "--ignore-submodules=all")
        added, left_out, unreadable = self._new_files(deleted)
        modified = sorted(set(self._list("ls-files", "-z", "--modified")) - set(deleted))
        unreadable += (path for path in (*added, *modified) if not _is_readable(path))
        refused = [f"{path}: cannot be read" for path in unreadable]
        if not refused:
            modified, verbatim = self._compare(modified)
            sizes = {path: _size(path) for path in (*added, *modified, *verbatim)}
            refused = [f"{path}: belongs in Git LFS, to which Singular cannot upload" for path in self._for_lfs(sizes)]
            if limits := self._plan["limits"]:
                refused = past_limits(sizes | dict.fromkeys(deleted, 0), self._tracked, *limits) + refused
            if not refused:
                self._run("update-index", "-z", "--force-remove", "--stdin", paths=deleted)
                self._run("update-index", "-z", "--add", "--remove", "--replace", "--stdin", paths=added + modified)
                self._store_verbatim(verbatim)
        (self._folder / REPORT).write_text(json.dumps({"left_out": capped(left_out), "refused": capped(refused)}))
        return self._run("write-tree").strip()

    def _new_files(self, deleted: list[str]) -> tuple[list[str], list[str], list[str]]:
        """Those to add, those that are left out, and unreadable folders. What the install made is in none."""
        listing = ("ls-files", "-z", "--others", f"--exclude-from={self._plan['installed']}")
        new = set(self._list(*listing))
        if not (new or self._warnings):
            return [], [], []
        output = tool_output(new, self._tracked, self._patterns)
        escaped = (re.sub(r"[\\*?\[ ]", r"\\\g<0>", path).replace("\n", "?") for path in output)
        (excludes := self._folder / "exclude").write_bytes(os.fsencode("".join(f"/{each}\n" for each in escaped)))
        # A .gitignore comes before these files, so a line with `!` in it keeps a path.
        wanted = self._list(*listing, f"--exclude-from={excludes}", "--exclude-per-directory=.gitignore")
        unreadable = _UNREADABLE_FOLDER.findall(self._warnings)
        added = [path for path in wanted if not path.endswith("/")]
        added += self._moved(new.difference(added), deleted)
        rest = [path for path in new.difference(added) if "__pycache__/" not in path]  # every run of Python leaves it
        # Tool output is listed under the name that a line with `!` needs.
        used = {folder for path in added for folder in _folders(path)}
        parts = {path: {*_folders(path), path}.intersection(output) - used for path in rest}
        listed = {min(each, key=len) for each in parts.values() if each}
        listed.update(outermost([path for path in rest if not parts[path]], (*self._tracked, *added)))
        return added, sorted(listed), unreadable

    def _moved(self, left_out: set[str], deleted: list[str]) -> list[str]:
        """Of the files to leave out, those that were committed in another folder, in spite of a similar rule."""
        if not (left_out and deleted):
            return []
        ignored = set(self._list("ls-files", "-z", "--cached", "--ignored", "--exclude-per-directory=.gitignore"))
        output = tool_output(set(deleted), (), self._patterns)
        special = (path for path in deleted if path in ignored or not output.isdisjoint((*_folders(path), path)))
        gone = {(Path(path).name, self._tracked[path][1]) for path in special}
        names = {name for name, _ in gone}
        files = (path for path in left_out if Path(path).name in names and _is_file(path) and _is_readable(path))
        return sorted(path for path in files if (Path(path).name, _hash(Path(path).read_bytes())) in gone)

    def _compare(self, paths: list[str]) -> tuple[list[str], list[str]]:
        """Drops the files that are as git checked them out. Returns the rest: to convert as usual, and to keep as is.

        Git calls an untouched file modified if it was committed with other line endings than .gitattributes now asks
        for. If such a file was edited, converting it would change every line.
        """
        files = [path for path in paths if self._tracked[path][0].startswith("100") and _is_file(path)]
        originals, same, verbatim = self._folder / "originals", set(), set()
        self._run("checkout-index", "-z", "--force", f"--prefix={originals}/", "--stdin", paths=files)
        for path in files:
            old, (mode, sha) = (originals / path).read_bytes(), self._tracked[path]
            if (_mode(path), _size(path)) == (mode, len(old)) and Path(path).read_bytes() == old:
                same.add(path)
            elif b"\r\n" in old and _hash(old) == sha:
                verbatim.add(path)
        shutil.rmtree(originals, ignore_errors=True)
        return [path for path in paths if path not in same and path not in verbatim], sorted(verbatim)

    def _store_verbatim(self, paths: list[str]) -> None:
        for start in range(0, len(paths), _ARGUMENTS):
            some = paths[start : start + _ARGUMENTS]
            hashes = self._run("hash-object", "-w", "--no-filters", "--", *some).split()
            entries = [f"{_mode(path)} {sha}\t{path}" for path, sha in zip(some, hashes, strict=True)]
            self._run("update-index", "-z", "--index-info", paths=entries)

    def _for_lfs(self, sizes: dict[str, int]) -> Iterator[str]:
        """The files that git would hand to LFS, but for pointers and files that the project already keeps in git."""
        rules = (path for path in (*self._tracked, *sizes) if path.endswith(".gitattributes") and _is_file(path))
        if not any(b"filter=lfs" in Path(path).read_bytes() for path in rules):
            return
        plain = self._folder / "plain.git"  # the task's repository switches every filter off
        for name in ("objects", "refs"):
            (plain / name).mkdir(parents=True)
        (plain / "HEAD").write_text("ref: refs/heads/main\n")
        files = [path for path, size in sizes.items() if size and _is_file(path)]
        asking = (f"--git-dir={plain}", "check-attr", "-z", "--stdin", "filter")
        answers = self._run(*asking, paths=files).split("\0")
        for path in (path for path, value in zip(answers[::3], answers[2::3], strict=False) if value == "lfs"):
            with Path(path).open("rb") as file:
                if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                    continue
            old = self._run("cat-file", "blob", self._tracked[path][1]) if path in self._tracked else ""
            if not old or old.startswith(_LFS_POINTER.decode()):
                yield path

    def _list(self, *arguments: str) -> list[str]:
        return self._run(*arguments).split("\0")[:-1]

    def _run(self, *arguments: str, paths: Sequence[str] | None = None) -> str:
        if paths is not None and not paths:
            return ""
        stdin = os.fsencode("".join(f"{path}\0" for path in paths or ()))
        done = subprocess.run((self._git, *arguments), input=stdin, capture_output=True)
        self._warnings = os.fsdecode(done.stderr)
        if done.returncode:
            sys.exit(done.stderr.decode(errors="replace"))
        return os.fsdecode(done.stdout)


def _hash(content: bytes) -> str:
    import hashlib  # seldom needed, and slow to load

    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


def _status(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def _is_file(path: str) -> bool:
    return (status := _status(path)) is not None and stat.S_ISREG(status.st_mode)


def _is_readable(path: str) -> bool:
    """By its mode, so that the answer is the same for root."""
    return (status := _status(path)) is not None and bool(status.st_mode & stat.S_IRUSR)


def _size(path: str) -> int:
    return os.lstat(path).st_size if _is_file(path) else 0


def _mode(path: str) -> str:
    return "100755" if os.lstat(path).st_mode & stat.S_IXUSR else "100644"


def capped(lines: list[str]) -> list[str]:
    return [*lines[:MAX_LISTED], f"and {len(lines) - MAX_LISTED:,} more"] if len(lines) > MAX_LISTED else lines


if __name__ == "__main__":
    print(Snapshot(sys.argv[1], Path(sys.argv[2])).store())
