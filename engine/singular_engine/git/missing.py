"""What a commit refers to and does not hold: submodules and Git LFS files."""

import os

from singular_engine.git.objects import Objects
from singular_engine.git.program import GitError

_POINTER = r"^version https://git-lfs\.github\.com/spec/v1$"
_LONGEST_POINTER = 1024


def submodule_urls(objects: Objects, commit: str) -> dict[str, str]:
    """By path, as `.gitmodules` has them. Empty when that file is absent or malformed."""
    try:
        listed = objects.run("config", "--no-includes", "--null", "--list", "--blob", f"{commit}:.gitmodules")
    except GitError:
        return {}
    settings = dict(os.fsdecode(entry).partition("\n")[::2] for entry in listed.split(b"\0"))
    names = (key.removesuffix(".path") for key in settings if key.endswith(".path"))
    return {settings[f"{name}.path"].rstrip("/"): settings.get(f"{name}.url", "") for name in names}


def missing(objects: Objects, commit: str, folder: str = "") -> list[str]:
    """A phrase for each thing that a checkout of the commit lacks."""
    files, lacking = objects.files(commit), []
    for path, sha in files.submodules.items():
        if folder or not objects.has(sha):  # only the top level is populated
            lacking.append(f"the submodule {folder}{path}")
        else:
            lacking += missing(objects, sha, f"{path}/")
    attributes = (files.read(path) or b"" for path in files.entries if path.endswith(".gitattributes"))
    if any(b"filter=lfs" in text for text in attributes):
        found = objects.run("grep", "-lzI", "-e", _POINTER, commit, allow=1).split(b"\0")[:-1]
        paths = (os.fsdecode(entry).partition(":")[2] for entry in found)
        lacking += (f"the Git LFS file {folder}{each}" for each in paths if files.entries[each].size < _LONGEST_POINTER)
    return lacking
