"""Spares of checkpoints that are too large to copy."""

import shutil

import pytest

from dstui.control.resuming import spares
from dstui.rundir.run_directory import Attempt


@pytest.fixture
def linked(tmp_path):
    checkpoint = tmp_path / "out" / "checkpoint-10"
    checkpoint.mkdir(parents=True)
    with (checkpoint / "optimizer.pt").open("wb") as file:
        file.truncate(20 << 30)
    (tmp_path / "out" / "run").mkdir()
    assert not spares.can_be_copied([checkpoint])
    (spare,) = spares.make_spares([checkpoint], Attempt(tmp_path / "out" / "run"))
    return checkpoint, spare


def test_links_outlast_a_cleared_folder_with_the_run_directory_in_it(tmp_path, linked):
    checkpoint, spare = linked
    shutil.rmtree(checkpoint.parent)
    assert spares.is_changed(spare) and spares.is_usable(spare)
    spares.put_back(spare)
    assert not spares.is_changed(spare) and [path.name for path in tmp_path.iterdir()] == ["out"]


def test_links_are_known_to_be_useless_after_a_file_was_overwritten(linked):
    checkpoint, spare = linked
    (checkpoint / "optimizer.pt").write_bytes(b"new")
    assert spares.is_changed(spare) and not spares.is_usable(spare)


def test_releasing_leaves_the_original(tmp_path, linked):
    spares.release(linked[1])
    assert not spares.is_changed(linked[1]) and [path.name for path in tmp_path.iterdir()] == ["out"]
