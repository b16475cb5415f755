"""Where a task's files are kept on its host, and its checkouts."""

import hashlib
import json
import os
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from singular_engine.git import installed
from singular_engine.git.objects import SUBMODULE, Objects, Tree
from singular_engine.git.program import Git, GitError
from singular_engine.shim.files import read_document, remove_tree
from singular_engine.shim.job import OWN_PYTHON, Command
from singular_engine.untrusted import UntrustedFileError, read_untrusted

DISCARDED_CACHE = ".discarded"  # the suffix of a package cache that may be damaged

_DEPENDENCIES = re.compile(
    r"(?:^|/)(?:\.?venv|node_modules|vendor|\.yarn|\.pnp\.\w+|[^/]*[.-]lock(?:\.\w+)?|.*\.egg-info)$"
)
_LFS_POINTER = r"^version https://git-lfs\.github\.com/spec/v1$"
_POINTER_BYTES = 1024
_MAX_NAMED = 5  # new files in one installed folder


@dataclass(frozen=True)
class Install:
    """The record of an install: the commit that it ran on, and the files that it made."""

    commit: str
    stamps: installed.Stamps


@dataclass(frozen=True)
class Checkout:
    """A worktree of a task's repository, with the HOME that its install used."""

    objects: Objects
    root: Path

    @property
    def tree(self) -> Path:
        return self.root / "tree"

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def admin(self) -> Path:
        """Git's own files for this worktree, and our record of its install. Only our git commands may write here."""
        return self.objects.folder / "worktrees" / self.root.name

    @property
    def excludes(self) -> Path:
        return self.admin / "installed.exclude"

    @property
    def record(self) -> Path:
        return self.admin / "installed.json"

    def create_empty(self) -> None:
        """Makes an empty worktree, laid out as by `git worktree add`. This needs no lock and can be repeated."""
        self.remove()
        for folder in (self.tree, self.home, self.admin):
            folder.mkdir(parents=True)
        (self.admin / "commondir").write_text("../..\n")
        (self.admin / "gitdir").write_text(f"{self.tree}/.git\n")
        (self.tree / ".git").write_text(f"gitdir: {self.admin}\n")

    def remove(self) -> None:
        remove_tree(self.admin)
        remove_tree(self.root)

    def point_at(self, commit: str) -> None:
        (self.admin / "HEAD").write_text(f"{commit}\n")

    def install(self) -> Install | None:
        """The install that was completed here, if any."""
        saved = read_document(self.record) if self.root.exists() else {}
        return Install(saved["commit"], saved["stamps"]) if saved else None

    def record_install_command(self, name: str, commit: str) -> Command:
        """The command that records every file that is not in the commit as installed."""
        plan = self.admin / "installing.json"
        plan.write_text(json.dumps({"commit": commit, "tracked": _tracked(self.objects.files(commit))}))
        paths = (installed.__file__, self.root, plan, self.record, self.excludes)
        env = {name: value for name, value in self.objects.git.env.items() if name == "LD_LIBRARY_PATH"}
        return Command(name, (*OWN_PYTHON, *map(str, paths)), cwd="/", timeout=600, env=env)

    def record_empty_install(self, commit: str) -> None:
        installed.save(commit, {}, str(self.record), str(self.excludes))

    def remove_extra_files(self, install: Install, commit: str) -> bool:
        """Removes every file that is neither installed nor in the commit. False if the install has been changed."""
        known = installed.expected(_tracked(self.objects.files(commit)))
        kept = {}
        try:
            for path, is_folder, stamp in installed.walk(
                self.root, lambda path: os.path.lexists(f"{self.root}/{path}")
            ):
                if path in install.stamps:
                    kept[path] = stamp
                elif known.get(path) is not is_folder:
                    (shutil.rmtree if is_folder else os.unlink)(self.root / path)
        except (OSError, RecursionError):  # a folder that cannot be read, or nesting past the system's limit
            return False
        intact = self.home.is_dir() and (self.tree / ".git").is_file()
        return intact and kept == install.stamps and not known.keys() & kept.keys()

    def new_files(self, commit: str) -> list[str]:
        """The files in the tree that are neither installed nor in the commit."""
        install = self.install()
        old = installed.expected(_tracked(self.objects.files(commit))).keys() | (install.stamps if install else ())
        files = []
        try:
            for path, is_folder, _ in installed.walk(self.root, lambda path: not _DEPENDENCIES.search(path)):
                if not is_folder and path not in old and path.startswith("tree/"):
                    files.append(path.removeprefix("tree/"))
        except OSError:
            pass  # a report that cannot be reached is not read, and the exit code decides
        return files

    def added_to_install(self) -> list[str]:
        """New files in the folders that the install made, apart from those of dependencies. None is ever committed."""
        stamps = install.stamps if (install := self.install()) else {}
        parents = installed.expected(installed.outermost(stamps))

        def enter(path: str) -> bool:
            in_tree = path.partition("/")[0] == "tree"
            return in_tree and (path in parents or path in stamps) and not _DEPENDENCIES.search(path)

        added: defaultdict[str, list[str]] = defaultdict(list)  # by the outermost installed folder
        with suppress(OSError):
            for path, is_folder, _ in installed.walk(self.root, enter):
                top = path
                while (parent := top.rpartition("/")[0]) in stamps:
                    top = parent
                if top != path and path not in stamps and not path.endswith("/__pycache__"):
                    added[f"{top}/"].append(path + "/" * is_folder)
        # A build adds many, which would push everything else out of the receipt's list.
        named = (paths if len(paths) <= _MAX_NAMED else [top] for top, paths in added.items())
        return sorted(path.removeprefix("tree/") for paths in named for path in paths)

    def changed_files(self, commit: str, listed: bytes) -> list[bytes]:
        """Of the files that git lists as modified, those that are. It also lists some for their line endings alone."""

        def is_unchanged(path: str) -> bool:
            if not (entry := self.objects.files(commit).entries.get(path)):
                return False
            try:
                content = read_untrusted(self.tree, path, entry.size) or b""
            except UntrustedFileError:
                return False
            blob = b"blob %d\0%b" % (len(content), content)
            return b"\r\n" in content and hashlib.sha1(blob, usedforsecurity=False).hexdigest() == entry.sha

        return [path for path in listed.split(b"\0")[:-1] if not is_unchanged(os.fsdecode(path))]

    def overlaps(self, install: Install, commit: str) -> bool:
        """Whether the commit has a path that the install made, or lacks a folder that it wrote into."""
        known = installed.expected(_tracked(self.objects.files(commit)))
        parents = (f"tree/{top}".rpartition("/")[0] for top in installed.outermost(install.stamps))
        return bool(known.keys() & install.stamps.keys()) or not all(map(known.get, parents))

    def built_from(self, install: Install, changed: list[str]) -> bool:
        """Whether the install may hold a copy or a build of one of these files, which would now be out of date."""
        submodules = tuple(f"{path}/" for path in self.objects.files(install.commit).submodules)
        if any(
            not (_DEPENDENCIES.search(top) or top.startswith(submodules)) for top in installed.outermost(install.stamps)
        ):
            return bool(changed)
        copies = {path.partition("/site-packages/")[2] for path in install.stamps}
        suffixes = ("/".join(parts[start:]) for parts in (path.split("/") for path in changed) for start in range(3))
        folders = {copy.rpartition("/")[0] for copy in copies} - {""}
        return any(suffix and (suffix in copies or suffix.rpartition("/")[0] in folders) for suffix in suffixes)


def _tracked(files: Tree) -> list[str]:
    """A submodule counts as a folder, whose content is installed."""
    return [f"{path}/" if entry.mode == SUBMODULE else path for path, entry in files.entries.items()]


def submodule_urls(objects: Objects, commit: str) -> dict[str, str]:
    """Each submodule's URL by its path, from `.gitmodules`. Empty when that file is absent or malformed."""
    try:
        if not objects.has_path(commit, ".gitmodules"):
            return {}
        listed = objects.run("config", "--no-includes", "--null", "--list", "--blob", f"{commit}:.gitmodules")
    except GitError:
        return {}
    settings = dict(os.fsdecode(entry).partition("\n")[::2] for entry in listed.split(b"\0"))
    names = (key.removesuffix(".path") for key in settings if key.endswith(".path"))
    return {settings[f"{name}.path"].rstrip("/"): settings.get(f"{name}.url", "") for name in names}


def missing(objects: Objects, commit: str, folder: str = "") -> list[str]:
    """Describes each submodule and Git LFS file that a checkout of the commit lacks."""
    files, lacking = objects.files(commit), []
    for path, sha in files.submodules.items():
        if folder or not objects.has(sha):  # only the top level is populated
            lacking.append(f"the submodule {folder}{path}")
        else:
            lacking += missing(objects, sha, f"{path}/")
    attributes = (files.read(path) or b"" for path in files.entries if path.endswith(".gitattributes"))
    if any(b"filter=lfs" in text for text in attributes):
        found = objects.run("grep", "-lzI", "-e", _LFS_POINTER, commit, allow=1).split(b"\0")[:-1]
        paths = (os.fsdecode(entry).partition(":")[2] for entry in found)
        lacking += (f"the Git LFS file {folder}{each}" for each in paths if files.entries[each].size < _POINTER_BYTES)
    return lacking


def task_folder(work: Path, run_id: str, task_id: str) -> Path:
    return work / "runs" / run_id / task_id


def checkouts_folder(task: Path) -> Path:
    """Everything in it can be made again from the task's commits."""
    return task / "checkouts"


def spool_folder(task: Path, attempt_id: str) -> Path:
    return task / "attempts" / attempt_id


def repo_folder_name(repo_key: str) -> str:
    return hashlib.sha256(repo_key.encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Workspace:
    git: Git
    work: Path  # the work folder that belongs to the state folder
    repo_key: str
    folder: Path  # the task's folder

    @cached_property
    def mirror(self) -> Objects:
        """What has been fetched from the remote, for all of the repository's runs."""
        return Objects(self.git, self.work / "mirrors" / f"{repo_folder_name(self.repo_key)}.git")

    @cached_property
    def objects(self) -> Objects:
        """The task's own commits. It reads the mirror's objects but never adds any, so no run sees another's work."""
        return Objects(self.git, self.folder / "repo.git")

    @property
    def cache(self) -> Path:
        return self.work / "caches" / repo_folder_name(self.repo_key)

    def checkout(self, name: str) -> Checkout:
        return Checkout(self.objects, checkouts_folder(self.folder) / name)

    def agent_home(self, role: str) -> Path:
        return self.folder / "homes" / role
