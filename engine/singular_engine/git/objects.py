"""A private bare repository: reads its commits, compares them, and writes new ones."""

import io
import os
import re
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from singular_engine.git.program import CONFIG, Git, GitError, identity
from singular_engine.lru import LruCache
from singular_engine.model.change import FileChange, Overlay
from singular_engine.model.run import Author

SUBMODULE = "160000"
EXECUTABLE = "100755"
PLAIN = "100644"
LINK = "120000"

_HASH = re.compile(r"[0-9a-f]{40}")
_outputs = LruCache[bytes](2 << 20)
_new_repositories: dict[int, dict[Path, bytes | None]] = {}  # by device, since `git init` probes the file system


class TreeEntry(NamedTuple):
    mode: str
    sha: str
    size: int


class Tree:
    """A commit's files. Implements `SearchableFiles`."""

    def __init__(self, objects: "Objects", commit: str) -> None:
        self._objects = objects
        self._commit = commit
        self._contents: dict[str, bytes] = {}
        self._found: dict[tuple[str, ...], list[tuple[str, str]]] = {}
        self.entries: dict[str, TreeEntry] = {}
        for line in objects.read_object(commit, "ls-tree", "-rzl", commit).split(b"\0")[:-1]:
            metadata, _, path = os.fsdecode(line).partition("\t")
            mode, _, sha, size = metadata.split()
            self.entries[path] = TreeEntry(mode, sha, int(size) if size.isdigit() else 0)

    def read(self, path: str) -> bytes | None:
        entry = self.entries.get(path)
        if entry is None or entry.mode == SUBMODULE:
            return None
        if path not in self._contents:
            self._contents[path] = self._objects.read_object(entry.sha, "cat-file", "blob", entry.sha)
        return self._contents[path]

    def names(self, folder: str) -> list[str]:
        return sorted(self._folders.get(folder.strip("/"), ()))

    def search(self, words: Sequence[str]) -> list[tuple[str, str]]:
        if words and tuple(words) not in self._found:
            patterns = os.fsencode("".join(f"{word}\n" for word in words))
            output = self._objects.run("grep", "-IzwF", "--max-count=20", "-f-", self._commit, stdin=patterns, allow=1)
            lines = (line.removeprefix(f"{self._commit}:").partition("\0") for line in os.fsdecode(output).split("\n"))
            self._found[tuple(words)] = [(path, text[:1000].rstrip("\r")) for path, _, text in lines if text]
        return self._found.get(tuple(words), [])

    @property
    def submodules(self) -> dict[str, str]:
        return {path: entry.sha for path, entry in self.entries.items() if entry.mode == SUBMODULE}

    @cached_property
    def links(self) -> dict[str, str]:
        """The target of each symbolic link."""
        links = {path: entry for path, entry in self.entries.items() if entry.mode == LINK}
        if not links:
            return {}
        wanted = "".join(f"{entry.sha}\n" for entry in links.values()).encode()
        blobs = io.BytesIO(self._objects.run("cat-file", "--batch", stdin=wanted))
        return {path: os.fsdecode(blobs.read(int(blobs.readline().split()[2]) + 1)[:-1]) for path in links}

    def changes_to(self, other: "Tree") -> tuple[FileChange, ...]:
        old, new = self.entries, other.entries

        def status(path: str) -> Literal["added", "modified", "deleted"]:
            return "added" if path not in old else "modified" if path in new else "deleted"

        differing = sorted(path for path in old.keys() | new.keys() if old.get(path) != new.get(path))
        return tuple(FileChange.model_construct(path=path, status=status(path)) for path in differing)

    @cached_property
    def _folders(self) -> dict[str, set[str]]:
        folders: dict[str, set[str]] = defaultdict(set)
        for path in self.entries:
            while path:
                path, _, name = path.rpartition("/")
                folders[path].add(name)
        return folders


class Objects:
    def __init__(self, git: Git, folder: Path) -> None:
        self.git, self.folder = git, folder
        self._trees: dict[str, Tree] = {}

    def create(self, borrowing: "Objects | None" = None) -> None:
        """Safe to repeat and to race. `borrowing` is a repository whose objects this one may use."""
        if not self.folder.exists():
            from singular_engine.ecosystems.registry import collect  # slow to load, and most commands only read

            self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
                draft = Path(scratch, "new.git")
                self._init(draft)
                (draft / "info").mkdir()
                (draft / "info/attributes").write_text("* !diff !filter\n")  # a change cannot hide or run itself
                # For a project that forgot to ignore its build output. A .gitignore can override this.
                ignored = collect(lambda each: each.build_output)
                (draft / "info/exclude").write_text("".join(f"{pattern}\n" for pattern in ignored))
                with (draft / "config").open("a") as config:  # git in a sandbox has no other configuration
                    config.write(CONFIG.read_text())
                if borrowing:
                    (draft / "objects/info/alternates").write_text(f"{borrowing.folder}/objects\n")
                try:
                    draft.rename(self.folder)
                except OSError:
                    if not self.folder.exists():
                        raise
        if borrowing and (shallow := borrowing.folder / "shallow").exists():
            shutil.copyfile(shallow, self.folder / "shallow")

    def _init(self, folder: Path) -> None:
        """Runs `git init` once, and afterwards writes the same few files itself."""
        if (files := _new_repositories.get(device := folder.parent.stat().st_dev)) is None:
            self.git.run(folder, "init", "--quiet", "--bare", "--template=")
            paths = (folder, *sorted(folder.rglob("*")))
            files = {path.relative_to(folder): path.read_bytes() if path.is_file() else None for path in paths}
            _new_repositories[device] = files
            return
        for name, content in files.items():
            (folder / name).mkdir() if content is None else (folder / name).write_bytes(content)

    def run(self, *arguments: str, stdin: bytes = b"", env: Mapping[str, str] = {}, allow: int = 0) -> bytes:
        return self.git.run(self.folder, *arguments, stdin=stdin, env=env, allow=allow)

    def read_object(self, name: str, *arguments: str) -> bytes:
        """For a command whose output depends only on the named object. Every step of a task asks the same few."""
        if not _HASH.fullmatch(name):
            return self.run(*arguments)
        if (output := _outputs.get(arguments)) is None:
            _outputs.put(arguments, output := self.run(*arguments), len(output))
        return output

    def read_history(self, commit: str, *arguments: str) -> bytes:
        """As `read_object`, for a command that also reads the commit's ancestors. A shallow repository lacks some."""
        return self.run(*arguments) if (self.folder / "shallow").exists() else self.read_object(commit, *arguments)

    def copy_from(self, other: "Objects", commit: str) -> None:
        self.run("fetch", "--quiet", "--no-tags", "--update-shallow", "--", str(other.folder), commit)

    def files(self, commit: str) -> Tree:
        if commit not in self._trees:
            self._trees[commit] = Tree(self, commit)
        return self._trees[commit]

    def has_path(self, commit: str, path: str) -> bool:
        """It lists only that path, unless all are known already. Listing a large tree takes long."""
        if _outputs.get(("ls-tree", "-rzl", commit)) is not None:
            return path in self.files(commit).entries
        return bool(self.read_object(commit, "ls-tree", commit, path))

    def has(self, commit: str) -> bool:
        return bool(self.run("rev-parse", "--quiet", "--verify", f"{commit}^{{commit}}", allow=1))

    def tree_of(self, commit: str) -> str:
        return self.read_object(commit, "rev-parse", f"{commit}^{{tree}}").decode().strip()

    def fork_point(self, one: str, other: str) -> str | None:
        return self.run("merge-base", one, other, allow=1).decode().strip() or None

    def parent_of(self, commit: str) -> str | None:
        return next(iter(self.read_history(commit, "rev-parse", f"{commit}^@").decode().split()), None)

    def name_commits(self, tags_from: "Objects", commit: str, branches: Mapping[str, str]) -> None:
        """Gives checkouts the refs that a clone has: these branches, also as origin's, and the tags that they hold."""
        tips = (f"--merged={tip}" for tip in {commit, *branches.values()})
        listing = ("for-each-ref", "--format=%(objectname) %(refname)", *tips, "refs/tags")
        may_have_tags = any(tags_from.folder.glob("refs/tags/*")) or (tags_from.folder / "packed-refs").exists()
        tags = tags_from.run(*listing) if may_have_tags else b""
        places = ("refs/heads", "refs/remotes/origin")
        heads = "".join(f"{tip} {place}/{name}\n" for name, tip in branches.items() for place in places)
        # One file that is replaced whole takes no lock, which a killed git would leave behind.
        (draft := self.folder / "packed-refs.draft").write_bytes(os.fsencode(heads) + tags)
        draft.replace(self.folder / "packed-refs")

    def holds(self, tip: str, commit: str) -> bool:
        """Whether `commit` is in the history of `tip`."""
        return not self.run("rev-list", "--max-count=1", commit, f"^{tip}")

    def diff(self, old: str, new: str, paths: Sequence[str] = ()) -> str:
        """A diff for people to read: renames are detected, and binary files are only named."""
        arguments = ("diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv", old, new, "--", *paths)
        output = self.read_object(new, *arguments) if _HASH.fullmatch(old) else self.run(*arguments)
        return output.decode(errors="replace")

    def commit(self, tree: str, parent: str, message: str, author: Author, when: float, merging: str = "") -> str:
        """The same arguments give the same commit, so a step that is repeated publishes nothing new."""
        env = identity(author.name, author.email, DATE=f"@{int(when)} +0000")
        parents = ("-p", parent, *(("-p", merging) if merging else ()))
        return self.run("commit-tree", tree, *parents, stdin=message.encode(), env=env).decode().strip()

    def merge(self, ours: str, theirs: str) -> tuple[str, tuple[str, ...]]:
        """The merged tree, and the paths in it that conflict. Needs git 2.38."""
        output = self.run("merge-tree", "--write-tree", "-z", "--name-only", ours, theirs, allow=1)
        tree, _, rest = output.decode(errors="backslashreplace").partition("\0")
        if not tree:
            raise GitError(f"git could not merge {theirs} with {ours}.")
        paths = tuple(filter(None, f"\0{rest}".partition("\0\0")[0].split("\0")))
        return tree, paths or (("(a renamed folder)",) if rest else ())

    def carry(self, commit: str, onto: str, since: str = "") -> tuple[str, tuple[str, ...]]:
        """As `merge`, but a cherry-pick: only the change from `since` or the parent, and none of its history."""
        return self.merge(self.commit(f"{onto}^{{tree}}", since or f"{commit}^", "The new start", Author(), 0), commit)

    def mix(self, commit: str, other: str, overlay: Overlay) -> str:
        """The tree of `commit`, with the overlay's paths taken from `other` or rewritten."""
        ours, theirs = self.files(commit).entries, self.files(other).entries
        wanted = {path: theirs.get(path) for path in overlay.take}
        for path, text in overlay.write.items():
            sha = self.run("hash-object", "-w", "--stdin", stdin=os.fsencode(text)).decode().strip()
            wanted[path] = TreeEntry(ours[path].mode if path in ours else PLAIN, sha, 0)
        gone = TreeEntry("0", "0" * len(commit), 0)
        lines = (f"{(entry or gone).mode} {(entry or gone).sha}\t{path}\0" for path, entry in wanted.items())
        with tempfile.TemporaryDirectory(dir=self.folder.parent) as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index"}
            self.run("read-tree", commit, env=env)
            self.run("update-index", "-z", "--index-info", stdin=os.fsencode("".join(lines)), env=env)
            return self.run("write-tree", env=env).decode().strip()
