"""Loads and saves while another job, or this program itself, uses the same file."""

import itertools
import os

import numpy as np
import pytest

import distkit as dk
from distkit.files.access import Access
from support.ranks import run_script


@pytest.fixture(autouse=True)
def mesh(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda fd: None)
    dk.init()


def before_step(patch, number, action):
    """Run `action` before collective step `number`. The list that is returned says if it ran."""
    steps, ran, everywhere = itertools.count(), [], Access.everywhere

    def interrupted(access, step):
        if next(steps) == number:
            ran.append(action())
        return everywhere(access, step)

    patch.setattr(Access, "everywhere", interrupted)
    return ran


def test_a_checkpoint_is_replaced_at_every_step_of_a_load(tmp_path, monkeypatch):
    def save(step):
        dk.save_checkpoint(tmp_path, {"step": step, "x": dk.full(5 + step, step, split=0)})

    seen = set()
    for number in itertools.count():
        save(1)
        with monkeypatch.context() as patch:
            ran = before_step(patch, number, lambda: save(2))
            state = dk.load_checkpoint(tmp_path)
        if not ran:
            break
        assert state["x"].tolist() == [state["step"]] * (5 + state["step"])
        seen.add(state["step"])
    assert seen == {1, 2}


@pytest.mark.mpi
def test_ranks_never_load_different_versions(tmp_path):
    """The versions start alike, and rank 1 replaces the file once rank 0 has opened it."""
    np.save(tmp_path / "x.npy", np.zeros(1000))
    np.save(tmp_path / "new.npy", np.arange(1000.0) // 100)
    source = """
        import os
        import numpy as np
        import distkit as dk
        from distkit.files import arrays

        mesh, original = dk.init(), arrays._open

        def staggered(*args):
            arrays._open = original
            if mesh.rank == 1:
                mesh.comm.recv()
                os.replace("new.npy", "x.npy")
            source = original(*args)
            if mesh.rank == 0:
                mesh.comm.send(None, 1)
            return source

        arrays._open = staggered
        np.testing.assert_array_equal(dk.load("x.npy").numpy(), np.arange(1000.0) // 100)
    """
    done = run_script(source, tmp_path, 2)
    assert done.returncode == 0, done.stderr


@pytest.mark.mpi
def test_two_ranks_load_while_another_job_saves(tmp_path):
    source = """
        from mpi4py import MPI
        import distkit as dk

        world = MPI.COMM_WORLD
        dk.init(comm=world.Split(world.rank == 0), num_shards=2)
        last = 40
        for step in range(last + 1) if world.rank == 0 else ():
            dk.save_checkpoint("run", [step, dk.full(50, step, split=0)])
            dk.save("x.npy", [step], append=True)
            if step == 0:
                world.barrier()
        if world.rank:
            world.barrier()
            rows = []
            while len(rows) <= last:
                step, x = dk.load_checkpoint("run")
                assert x.tolist() == [step] * 50
                rows = dk.load("x.npy").tolist()
                assert rows == list(range(len(rows)))
    """
    done = run_script(source, tmp_path, 3)
    assert done.returncode == 0, done.stderr
