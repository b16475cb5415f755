"""A worktree of a task's repository, with the HOME that its install used."""

import json
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from singular_engine.git import installed
from singular_engine.git.objects import SUBMODULE, Objects, Tree
from singular_engine.shim.files import remove_tree
from singular_engine.shim.job import Command

_DEPENDENCIES = re.compile(
    r"(?:^|/)(?:\.?venv|node_modules|vendor|\.yarn|\.pnp\.\w+|[^/]*[.-]lock(?:\.\w+)?|.*\.egg-info)$"
)


@dataclass(frozen=True)
class Install:
    commit: str
    stamps: installed.Stamps


@dataclass(frozen=True)
class Checkout:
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

    def start_afresh(self) -> None:
        """An empty worktree, laid out as `git worktree add` would, which needs no lock and can be repeated."""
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
        file = self.admin / "installed.json"
        if not (file.exists() and self.root.exists()):
            return None
        saved = json.loads(file.read_bytes())
        return Install(saved["commit"], saved["stamps"])

    def recording(self, name: str, commit: str) -> Command:
        """Notes that whatever the checkout now holds, beyond the commit's files, was installed."""
        plan = self.admin / "installing.json"
        plan.write_text(json.dumps({"commit": commit, "tracked": _tracked(self.objects.files(commit))}))
        paths = (installed.__file__, self.root, plan, self.admin / "installed.json", self.excludes)
        env = {name: value for name, value in self.objects.git.env.items() if name == "LD_LIBRARY_PATH"}
        return Command(name, (sys.executable, "-I", "-S", *map(str, paths)), cwd="/", timeout=600, env=env)

    def record_nothing(self, commit: str) -> None:
        installed.save(commit, {}, str(self.admin / "installed.json"), str(self.excludes))

    def sweep(self, install: Install, commit: str) -> bool:
        """Removes all that is neither installed nor the commit's. False when the install is no longer as it was."""
        known = installed.expected(_tracked(self.objects.files(commit)))
        kept = {}
        try:
            for path, is_folder, stamp in installed.walk(self.root, lambda path: os.path.lexists(self.root / path)):
                if path in install.stamps:
                    kept[path] = stamp
                elif known.get(path) is not is_folder:
                    (shutil.rmtree if is_folder else os.unlink)(self.root / path)
        except (OSError, RecursionError):  # a folder that cannot be read, or nesting past the system's limit
            return False
        whole = self.home.is_dir() and (self.tree / ".git").is_file()
        return whole and kept == install.stamps and not known.keys() & kept.keys()

    def written(self, commit: str) -> list[str]:
        """The files in the tree that are neither installed nor the commit's."""
        install = self.install()
        old = installed.expected(_tracked(self.objects.files(commit))).keys() | (install.stamps if install else ())
        files = []
        try:
            for path, is_folder, _ in installed.walk(self.root, lambda path: not _DEPENDENCIES.search(path)):
                if not is_folder and path not in old and path.startswith("tree/"):
                    files.append(path.removeprefix("tree/"))
        except OSError:
            pass  # a report that cannot be reached is not read, and the exit code stands
        return files

    def built_from(self, install: Install, changed: list[str]) -> bool:
        """Whether the install may hold a copy or a build of one of these files, which would now be out of date."""
        submodules = tuple(f"{path}/" for path in self.objects.files(install.commit).submodules)
        if any(
            not (_DEPENDENCIES.search(top) or top.startswith(submodules)) for top in installed.outermost(install.stamps)
        ):
            return bool(changed)
        copies = {path.partition("/site-packages/")[2] for path in install.stamps}
        tails = ("/".join(parts[start:]) for parts in (path.split("/") for path in changed) for start in range(3))
        folders = {copy.rpartition("/")[0] for copy in copies} - {""}
        return any(tail and (tail in copies or tail.rpartition("/")[0] in folders) for tail in tails)


def _tracked(files: Tree) -> list[str]:
    """A submodule counts as a folder, whose content is installed."""
    return [f"{path}/" if entry.mode == SUBMODULE else path for path, entry in files.entries.items()]
