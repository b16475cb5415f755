"""What `gate run` takes for the working tree."""

import subprocess

import pytest

from singular_engine.git.user_repository import UserRepository
from tests.support.local import Local


@pytest.fixture
def local(tmp_path):
    local = Local(tmp_path)
    local.commit({".gitignore": "*.log\n", "kept": "old", "far/away": "old"})
    return local


@pytest.mark.parametrize(
    ("doing", "seen"),
    [
        ("echo > new.log", ""),
        ("git config status.showUntrackedFiles no; echo > new", "A\tnew"),
        ("git update-index --assume-unchanged kept; echo new > kept", "M\tkept"),
        ("git update-index --assume-unchanged kept; rm kept", "D\tkept"),
        ("git update-index --skip-worktree kept; echo new > kept", "M\tkept"),
        ("echo > new.log; git add --force new.log", "A\tnew.log"),
        ("echo new > kept; git add kept; printf old > kept", ""),
        ("git sparse-checkout set near; echo new > kept", "M\tkept"),
        ("git sparse-checkout set --sparse-index near; echo new > kept", "M\tkept"),
        ("git sparse-checkout set near; mkdir far; echo new > far/away", "M\tfar/away"),
        ("git sparse-checkout set near; mkdir far; echo > far/new", "A\tfar/new"),
        ("git config core.ignoreStat true; git update-index --assume-unchanged kept; echo new > kept", "M\tkept"),
        ("git update-index --split-index; echo new > kept", "M\tkept"),
    ],
)
def test_a_snapshot_holds_the_files_as_they_are_and_leaves_the_index_alone(local, doing, seen):
    subprocess.run(("sh", "-ec", doing), cwd=local.root, env=local.env, check=True)
    index, repository = (local.root / ".git/index").read_bytes(), UserRepository(local.root)

    commit = repository.snapshot()

    assert (local.root / ".git/index").read_bytes() == index
    assert (local.git("diff", "--name-status", "HEAD", commit), commit == repository.head) == (seen, not seen)
