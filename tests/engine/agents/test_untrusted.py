import os

import pytest

from singular_engine.untrusted import (
    UntrustedFileError,
    list_untrusted,
    read_untrusted,
    remove_untrusted,
    write_untrusted,
)


@pytest.fixture
def outside(desk):
    """A folder that nothing may touch."""
    folder = desk.write(desk.root / "outside/file", "precious").parent
    yield folder
    assert {each.name: each.read_text() for each in folder.iterdir()} == {"file": "precious"}


def _folder_link(root, outside):
    (root / "folder").rmdir()
    (root / "folder").symlink_to(outside)


def _locked_folder(root, _):
    (root / "folder/file/inner").mkdir(parents=True)
    (root / "folder/file/inner/more").touch()
    (root / "folder/file/inner").chmod(0)


TRAPS = {
    "file is a symbolic link": lambda root, outside: (root / "folder/file").symlink_to(outside / "file"),
    "reached through a symbolic link": _folder_link,
    "not a regular file": lambda root, _: os.mkfifo(root / "folder/file"),
    "is not a regular": _locked_folder,
    "larger than the limit of 8 bytes": lambda root, _: (root / "folder/file").write_text("123456789"),
}


@pytest.fixture(params=TRAPS)
def trap(request, desk, outside):
    (desk.workspace / "folder").mkdir()
    TRAPS[request.param](desk.workspace, outside)
    return request.param


def test_a_trap_is_named_and_not_read(desk, trap):
    with pytest.raises(UntrustedFileError, match=trap):
        read_untrusted(desk.workspace, "folder/file", 8)


def test_a_write_replaces_a_trap(desk, trap):
    write_untrusted(desk.workspace, "folder/file", b"12345678")

    assert read_untrusted(desk.workspace, "folder/file", 8) == b"12345678"
    assert (desk.workspace / "folder/file").stat().st_mode & 0o777 == 0o600


def test_a_removal_takes_only_the_trap(desk, trap):
    remove_untrusted(desk.workspace, "folder/file")

    assert read_untrusted(desk.workspace, "folder/file", 8) is None


def test_a_write_does_not_go_through_a_hard_link(desk, outside):
    (desk.workspace / "file").hardlink_to(outside / "file")

    write_untrusted(desk.workspace, "file", b"new")

    assert (desk.workspace / "file").read_text() == "new"


def test_a_removal_can_spare_entries_but_not_behind_a_link(desk, outside):
    for name in ("kept", "planted"):
        desk.write(desk.workspace / "state" / name, "")
    (desk.workspace / "link").symlink_to(outside)
    assert list_untrusted(desk.workspace, "link") == []

    for name in ("state", "link", "absent"):
        remove_untrusted(desk.workspace, name, keep={"kept"})

    assert list_untrusted(desk.workspace, "state") == ["kept"]
    assert not (desk.workspace / "link").is_symlink()


@pytest.mark.parametrize("relative", ["../outside/file", "/file", "", "a\0b"])
def test_a_path_must_stay_inside(desk, relative):
    with pytest.raises(UntrustedFileError, match="not a path inside"):
        read_untrusted(desk.workspace, relative, 100)
