import os

import pytest

from singular_engine.shim.files import remove_tree


@pytest.mark.parametrize(("name", "depth"), [("a", 2), ("a", 1100), ("a" * 255, 1100)], ids=["small", "deep", "long"])
def test_a_tree_of_any_depth_is_removed_and_no_link_is_followed(tmp_path, name, depth):
    (tree := tmp_path / "tree").mkdir()
    (outside := tmp_path / "outside").mkdir()
    (outside / "kept").touch()
    (tree / "link").symlink_to(outside)
    here = os.open(tree, os.O_RDONLY)
    for _ in range(depth):
        os.mkdir(name, dir_fd=here)
        here, above = os.open(name, os.O_RDONLY, dir_fd=here), here
        os.close(above)
    os.close(here)

    remove_tree(tree)

    assert sorted(tmp_path.rglob("*")) == [outside, outside / "kept"]
