"""Tests that every rank runs together, on whatever mesh the environment describes.

They must make the same distkit calls on every rank: seed all data, and use `shared_tmp`.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import distkit as dk
from distkit.engine.fusion import sizes
from distkit.engine.toolkit.repeats import Calls, repeats

# FUSE_FROM=0 sends every tensor of the suite through the engine, as if it were large.
sizes.LARGE = int(os.environ.get("FUSE_FROM", sizes.LARGE))


@pytest.fixture(autouse=True)
def mesh():
    """A new default mesh for each test; ranks that have drifted apart fail in the barrier."""
    made = dk.init(seed=0, timeout=120)
    yield made
    made.barrier()


@pytest.fixture(autouse=True)
def early_repeats(mesh, monkeypatch):
    """Odd ranks plan a call at first sight. So every test also sets its repeats against its ops."""
    learn = Calls.learn

    def at_once(calls, key, *call):
        repeats[key] = None
        return learn(calls, key, *call)

    if mesh.rank % 2 or not sizes.LARGE:
        monkeypatch.setattr(Calls, "learn", at_once)


@pytest.fixture
def shared_tmp(mesh):
    """A temporary folder that is the same on every rank."""
    path = tempfile.mkdtemp() if mesh.rank == 0 else None
    yield Path(mesh.comm.bcast(path) if mesh.comm else path)
    mesh.barrier()
    if mesh.rank == 0:
        shutil.rmtree(path)


def pytest_exception_interact(node, report):
    """After one rank's failure the others would wait for it, so it ends the job."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and mpi.COMM_WORLD.size > 1:
        capture = node.config.pluginmanager.getplugin("capturemanager")
        with capture.global_and_fixture_disabled():
            text = (
                f"\nFAILED on rank {mpi.COMM_WORLD.rank}: {report.nodeid}\n{report.longreprtext}\n"
            )
            os.write(2, text.encode())
        mpi.COMM_WORLD.Abort(1)
