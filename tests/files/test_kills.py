"""However a save is cut short, the old or the new data loads whole, and the next save tidies up."""

import re

import numpy as np
import pytest
from files import interrupted

import distkit as dk
from support.ranks import run_python, run_script


@pytest.fixture(autouse=True)
def mesh():
    dk.init()


@pytest.mark.parametrize("scenario", interrupted.SCENARIOS)
def test_one_process_killed_at_every_call(scenario, tmp_path):
    done = run_python([interrupted.__file__, "every", scenario, tmp_path])
    assert done.returncode == 0, done.stderr
    assert re.fullmatch(r"(old\n){6,}(new\n){2,}", done.stdout)


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("scenario", "rank", "call", "expected"),
    [
        ("npy", 1, "pwrite:2", "old"),
        ("npy", 1, "fsync:1", "old"),
        ("npy", 0, "replace:1", "old"),
        ("npy", 0, "rmdir:1", "new"),
        ("append", 1, "pwrite:2", "old"),
        ("append", 0, "pwrite:3", "old"),
        ("append", 0, "fsync:2", "new"),
        ("hdf5", 1, "close:1", "old"),
        ("first checkpoint", 1, "pwrite:1", "old"),
        ("checkpoint", 1, "pwrite:2", "old"),
        ("checkpoint", 0, "replace:1", "old"),
        ("checkpoint", 0, "replace:2", "old"),
        ("checkpoint", 0, "unlink:1", "new"),
    ],
)
def test_a_rank_killed_during_a_save(scenario, rank, call, expected, tmp_path):
    folder = tmp_path / "out"
    interrupted.prepare(scenario, folder)
    done = run_python([interrupted.__file__, "one", scenario, folder, rank, call], 2)
    assert done.returncode != 0
    assert "Traceback" not in done.stderr
    assert interrupted.survivor(scenario, folder) == expected
    interrupted.assert_next_save_tidies(scenario, folder)


@pytest.mark.mpi
def test_an_abort_during_a_save(tmp_path):
    source = """
        import os
        import distkit as dk

        mesh = dk.init()
        if mesh.rank == 1:
            os.fsync = lambda fd: mesh.comm.Abort(3)
        dk.save("out/x.npy", dk.ones(100, split=0))
    """
    interrupted.prepare("npy", tmp_path / "out")
    assert run_script(source, tmp_path, 2).returncode != 0
    assert interrupted.survivor("npy", tmp_path / "out") == "old"
    interrupted.assert_next_save_tidies("npy", tmp_path / "out")


def test_a_save_starts_no_process(tmp_path, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", lambda *args, **_: pytest.fail(f"started {args}"))
    dk.save(tmp_path / "x.npy", [1])
    dk.save_checkpoint(tmp_path / "run", 1)


def test_the_next_save_removes_what_a_power_cut_left(tmp_path):
    dk.save_checkpoint(tmp_path / "run", 1)
    for name in (".x.npy.distkit-tmp", "run/.manifest.json.distkit-tmp"):
        (tmp_path / name / "0123456789abcdef").mkdir(parents=True)
    (tmp_path / "run/data-0123456789abcdef.bin").write_text("never committed")
    assert dk.load_checkpoint(tmp_path / "run") == 1
    dk.save(tmp_path / "x.npy", [1])
    dk.save_checkpoint(tmp_path / "run", 2)
    assert interrupted.leftovers(tmp_path) == set()


def test_the_next_append_overwrites_a_killed_ones_rows(tmp_path):
    path = tmp_path / "x.npy"
    dk.save(path, [1, 2])
    path.write_bytes(path.read_bytes() + b"half a row, and then some")
    assert dk.load(path).tolist() == [1, 2]
    dk.save(path, [3], append=True)
    np.save(tmp_path / "whole.npy", [1, 2, 3])
    assert path.read_bytes() == (tmp_path / "whole.npy").read_bytes()
