import os

import pytest

from dataspace_evaluator.sandbox.scratch import remove_tree


@pytest.mark.slow
@pytest.mark.parametrize(("name", "depth"), [("d", 2500), ("d" * 255, 40)], ids=["deep", "long"])
def test_a_tree_deeper_than_the_longest_path_is_removed(tmp_path, monkeypatch, name, depth):
    (tmp_path / "kept").write_text("kept")
    monkeypatch.chdir(tmp_path)
    for _ in range(depth):
        os.mkdir(name)
        os.chmod(".", 0o500)
        os.chdir(name)
    os.symlink(tmp_path, "link")
    os.chdir(tmp_path)
    tmp_path.chmod(0o700)

    remove_tree(os.fsencode(tmp_path / name))

    assert not (tmp_path / name).exists()
    assert (tmp_path / "kept").read_text() == "kept"
