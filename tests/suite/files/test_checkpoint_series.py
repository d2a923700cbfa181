"""Saving in the background, keeping the last few, and PyTorch's generator."""

import errno
import os
import threading

import numpy as np
import pytest

import distkit as dk
from distkit.files.checkpoints import background
from support.arrays import assert_same


@pytest.fixture
def disk(monkeypatch):
    """Writes in the background wait for `disk.set()`, and raise `disk.error`."""
    gate, write_at = threading.Event(), background.write_at
    gate.error = None

    def held_up(*args):
        assert gate.wait(60)
        if gate.error:
            raise gate.error
        write_at(*args)

    monkeypatch.setattr(background, "write_at", held_up)
    yield gate
    gate.set()


def rows(mesh, value):
    return dk.full((2 * mesh.num_devices + 1, 2), value, split=0)


def test_a_background_save_stores_the_values_of_its_call(mesh, shared_tmp, disk):
    x, plain, log = rows(mesh, 1.0), np.arange(3), [1]
    saving = dk.save_checkpoint(shared_tmp / "run", [x, plain, log], background=True)
    x += 1
    plain += 1
    log.append(2)
    assert not (shared_tmp / "run").exists()
    mesh.barrier()
    disk.set()
    state = dk.load_checkpoint(shared_tmp / "run")
    assert_same(state[0], np.ones(x.shape))
    assert (state[1].tolist(), state[2]) == ([0, 1, 2], [1])
    saving.wait()
    assert os.listdir(shared_tmp) == ["run"]


@pytest.mark.parametrize("failing", [0, -1])
def test_a_failed_background_save_is_raised_everywhere_and_removes_nothing(
    mesh, shared_tmp, disk, failing
):
    dk.Checkpoints(shared_tmp).save(1, "old")
    if mesh.rank == failing % mesh.num_ranks:
        disk.error = OSError(errno.ENOSPC, "No space left on device")
    disk.set()
    series = dk.Checkpoints(shared_tmp, keep=1, background=True)
    saving = series.save(2, rows(mesh, 2.0))
    for call in lambda: series.save(3, "next"), saving.wait:
        with pytest.raises(OSError, match=r"No space.*step-00000002"):
            call()
    assert (series.load(), os.listdir(shared_tmp)) == ("old", ["step-00000001"])


@pytest.mark.parametrize("in_background", [False, True])
def test_the_last_few_are_kept(mesh, shared_tmp, in_background):
    series = dk.Checkpoints(shared_tmp / "new" / "run", keep=2, background=in_background)
    assert series.steps() == []
    with pytest.raises(FileNotFoundError, match="no checkpoint yet"):
        series.load()
    for step in 0, 9, 10, 10, 10**8:
        series.save(step, rows(mesh, step))
    assert series.steps() == [10, 10**8]
    assert sorted(os.listdir(series.folder)) == ["step-00000010", "step-100000000"]
    assert (series.load().max().item(), series.load(10).max().item()) == (10**8, 10)
    with pytest.raises(ValueError, match="would still count as the latest"):
        series.save(11, None)


def test_pruning_clears_leftovers_and_spares_the_users_files(mesh, shared_tmp):
    series = dk.Checkpoints(shared_tmp, keep=1)
    series.save(2, None)
    if mesh.rank == 0:
        (shared_tmp / "step-00000002" / "notes.txt").touch()
        (shared_tmp / "step-00000001").mkdir()  # a removal that was killed
        (shared_tmp / "step-00000001" / f"data-{16 * 'a'}.bin").touch()
        (shared_tmp / ".step-00000003.distkit-tmp").mkdir()  # a save that was
    dk.save_checkpoint(shared_tmp / "best", 0)
    series.save(4, None)
    assert sorted(os.listdir(shared_tmp)) == ["best", "step-00000002", "step-00000004"]
    assert (os.listdir(series.path(2)), series.steps()) == (["notes.txt"], [4])
    with pytest.raises(ValueError, match="one checkpoint, not a folder of them"):
        dk.Checkpoints(shared_tmp / "best").save(1, None)


@pytest.mark.parametrize("by_rank", [False, True])
def test_pytorchs_generator_goes_on_unless_the_run_is_another(mesh, shared_tmp, by_rank):
    torch = pytest.importorskip("torch")
    torch.manual_seed(mesh.rank * by_rank)
    torch.rand(3)
    dk.save_checkpoint(shared_tmp / "run", None)
    expected = torch.rand(3)
    for seed, resumes in (1, False), (0, True):
        dk.init(seed=seed)
        dk.load_checkpoint(shared_tmp / "run")
        assert torch.rand(3).equal(expected) == resumes
