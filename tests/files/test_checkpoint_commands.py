"""`distkit checkpoint show` and `export`."""

import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from ml_dtypes import bfloat16

import distkit as dk
from distkit.launch.cli import checkpoint

SAMPLES = Path(__file__).parent
GRID = np.arange(12.0).reshape(3, 4)


def command(*words, status=0):
    done = CliRunner().invoke(checkpoint, list(map(str, words)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return re.sub(" +", " ", done.output)


@pytest.fixture
def run(tmp_path):
    dk.init(num_shards=3, seed=4)
    columns, series = dk.split_data(GRID, batch_axis=1), dk.Checkpoints(tmp_path / "run")
    model = {"w": columns, "tied": columns, "T": GRID.T, "ids": np.array([1, 256], ">i4")}
    for step in 1, 2:
        state = {"model": model | {"half": GRID.astype(bfloat16)}, "step": step}
        series.save(step, state | {"losses": [0.5] * 20, "\x1b[2J": np.array(["text"])})
    yield tmp_path / "run"
    dk.init()


def test_show_lists_the_latest(run):
    shown = command("show", run)
    for line in (
        "steps kept: 1, 2\nnum_shards: 3\ngenerator: seed 4, 0 draws",
        "\nmodel.w float64 [3, 4], 96 B, distkit, split along axis 1\n",
        "\nstep 2\n",
        "\nlosses.7 0.5\n... 12 more in losses",
        "\n'\\x1b[2J' ",
    ):
        assert line in shown
    assert "losses.19 0.5" in command("show", run, "--all")
    assert command("show", run / "step-00000001", "--key", "step").endswith("\n\nstep 1\n")
    assert "nothing under 'mode'" in command("show", run, "--key", "mode", status=2)
    assert "no such checkpoint" in command("show", run / "other", status=2)


@pytest.mark.parametrize("version", [1, 2, 3])
def test_show_verifies_every_format(version, tmp_path):
    path = shutil.copytree(SAMPLES / f"checkpoint-v{version}", tmp_path / "copy")
    shown = command("show", path, "--verify", "--all")
    assert (f"format {version}," in shown, shown.endswith("All checksums match.\n")) == (True, True)
    (data,) = path.glob("data-*")
    data.write_bytes(data.read_bytes()[:-1] + b"?")
    assert "do not match their checksum" in command("show", path, "--verify", status=2)


def test_export_writes_whole_arrays_in_c_order(run):
    load_file, out = pytest.importorskip("safetensors.numpy").load_file, run / "m.safetensors"
    assert "cannot hold" in command("export", run, out, status=2)
    assert "wrote 5 arrays" in command("export", run, out, "--key", "model")
    found = load_file(out)
    expected = {"w": GRID, "tied": GRID, "T": GRID.T, "ids": [1, 256], "half": GRID}
    np.testing.assert_equal(found, {name: np.asarray(x) for name, x in expected.items()})
    assert (found["half"].dtype, found["ids"].dtype) == (bfloat16, np.int32)
    assert "--overwrite" in command("export", run, out, "--key", "model.w", status=2)
    command("export", run, out, "--key", "model.w", "--overwrite")
    assert list(load_file(out)) == ["model.w"]
    assert sorted(os.listdir(run)) == ["m.safetensors", "step-00000001", "step-00000002"]


def test_export_refuses_names_that_collide(tmp_path):
    pytest.importorskip("safetensors")
    dk.save_checkpoint(tmp_path / "run", {"a.b": GRID, "a": {"b": GRID}})
    out = tmp_path / "m.safetensors"
    assert "two entries would be named 'a.b'" in command("export", tmp_path / "run", out, status=2)


def test_a_model_loads_what_was_exported(tmp_path):
    torch, safetensors = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")

    def made():
        return torch.nn.Sequential(torch.nn.Linear(2, 3).bfloat16(), torch.nn.BatchNorm1d(3))

    first, second = made(), made()
    dk.save_checkpoint(tmp_path / "run", {"model": first.state_dict(), "step": 1})
    command("export", tmp_path / "run", tmp_path / "m.safetensors", "--key", "model")
    loaded = safetensors.load_file(tmp_path / "m.safetensors")
    torch.testing.assert_close(loaded, dict(first.state_dict()), rtol=0, atol=0)
    second.load_state_dict(loaded)
