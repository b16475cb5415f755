"""A damaged mirror is repaired in place, and keeps the results that exist nowhere else."""

import subprocess

import pytest

from singular_engine.git import repair, transfer
from singular_engine.git.objects import Objects
from singular_engine.git.program import Git
from singular_engine.model.change import Overlay
from singular_engine.model.run import Author
from tests.support.local import Local


@pytest.fixture
def project(tmp_path):
    project = Local(tmp_path)
    project.commit({f"file{number}": f"{number}\n" for number in range(200)})  # enough for a pack
    return project


def fetch(mirror, project):
    head = project.git("rev-parse", "HEAD")
    command = transfer.fetch("fetch", mirror, transfer.Endpoint(str(project.root)), [head])
    subprocess.run(command.argv, env=command.env, check=True)
    return head


@pytest.fixture
def mirror(project):
    (mirror := Objects(Git(project.env), project.folder / "mirror.git")).create()
    head = fetch(mirror, project)
    tree = mirror.mix(head, head, Overlay(write={"answer": "42"}))
    mirror.run("update-ref", "refs/heads/singular/result", mirror.commit(tree, head, "Fix", Author(), 0))
    return mirror


def test_a_healthy_mirror_is_left_alone(project, mirror):
    refs = mirror.run("for-each-ref")
    (empty := Objects(mirror.git, project.folder / "empty.git")).create()

    assert not repair.repair_mirror(empty)
    assert not repair.repair_mirror(mirror)
    assert mirror.run("for-each-ref") == refs


@pytest.mark.parametrize("content", [None, b"garbage" * 9], ids=["deleted", "garbage"])
@pytest.mark.parametrize("pattern", ["objects/pack/*.pack", "objects/pack/*.idx", "HEAD"])
def test_a_fetch_after_the_repair_makes_it_whole(project, mirror, pattern, content):
    [file] = mirror.folder.glob(pattern)
    file.unlink()
    if content:
        file.write_bytes(content)

    assert repair.repair_mirror(mirror)
    fetch(mirror, project)
    repair.restore_branches(mirror)

    mirror.run("fsck", "--full")
    assert mirror.run("show", "singular/result:answer") == b"42"


@pytest.mark.parametrize("name", ["config", "packed-refs", "shallow", "refs/tags/v1"])
def test_garbage_in_one_of_gits_own_files_loses_no_branch(mirror, name):
    (mirror.folder / name).write_bytes(b"[garbage\n")

    assert repair.repair_mirror(mirror)
    assert mirror.run("show", "singular/result:answer") == b"42"


def test_a_commit_counts_as_fetched_only_until_the_mirror_is_found_damaged(project):
    (mirror := Objects(Git(project.env), project.folder / "new.git")).create()
    assert not transfer.was_fetched(mirror, [project.git("rev-parse", "HEAD")])
    head = fetch(mirror, project)
    assert transfer.was_fetched(mirror, [head])

    for pack in mirror.folder.glob("objects/pack/*.pack"):
        pack.unlink()
    repair.repair_mirror(mirror)

    assert not transfer.was_fetched(mirror, [head])


def test_a_shallow_copy_does_not_share_what_is_known_of_a_commits_history(project):
    parent = project.git("rev-parse", "HEAD")
    project.commit({"file0": "changed\n"})
    project.git("clone", "--bare", "--depth=1", project.root.as_uri(), str(project.folder / "shallow.git"))
    whole, shallow = (
        Objects(Git(project.env), each) for each in (project.root / ".git", project.folder / "shallow.git")
    )
    head = project.git("rev-parse", "HEAD")

    assert [each.parent_of(head) for each in (shallow, whole, shallow)] == [None, parent, None]
