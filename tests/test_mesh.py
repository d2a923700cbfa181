"""Settings, placement and imports, on one process."""

import numpy as np
import pytest

import distkit as dk
from distkit.core.layout.layouts import balanced
from distkit.core.layout.placement import Placement
from distkit.core.settings import read_settings
from support.ranks import run_python, run_script


def test_arguments_beat_the_environment(monkeypatch):
    monkeypatch.setenv("DISTKIT_DEVICES", "cpu, cpu")
    monkeypatch.setenv("DISTKIT_NUM_SHARDS", "5")
    monkeypatch.setenv("DISTKIT_SEED", "7")
    mesh = dk.init(num_shards=3)
    assert ([str(device) for device in mesh.devices], mesh.num_shards) == (["cpu", "cpu"], 3)
    assert (dk.get_mesh(), mesh.num_devices, dk.get_generator().state["seed"]) == (mesh, 2, 7)
    monkeypatch.undo()
    assert dk.init(["cpu"] * 4).num_shards == 4
    dk.init()


@pytest.mark.parametrize(
    "options",
    [
        {"devices": "tpu"},
        {"devices": []},
        {"num_shards": 0},
        {"check": "on"},
        {"timeout": -1},
        {"seed": -1},
        {"seed": 2**64},
        {"num_shards": 65537},
        {"timeout": float("nan")},
        {"transport": ["nccl"]},
    ],
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        dk.init(**options)


def test_settings_take_numpys_scalars_up_to_their_limits():
    given = {"num_shards": np.int32(65536), "seed": np.uint64(2**64 - 1), "check": np.str_("off")}
    settings = read_settings(timeout=np.float32("inf"), **given)
    assert settings == ("cpu", 65536, 2**64 - 1, float("inf"), "off", "auto", True)
    assert list(map(type, settings)) == [str, int, int, float, str, str, bool]
    assert read_settings(timeout="2", seed=True)[2:4] == (1, 2.0)


@pytest.mark.parametrize("options", [{"num_shards": 2.0}, {"seed": "1"}, {"timeout": [1]}])
def test_a_setting_of_the_wrong_type(options):
    with pytest.raises(TypeError):
        dk.init(**options)


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("DISTKIT_NUM_SHARDS", "many")
    with pytest.raises(ValueError, match="DISTKIT_NUM_SHARDS='many'"):
        dk.init()


def test_one_process_needs_no_mpi_and_no_launcher():
    program = "import sys, distkit as dk; print(dk.ones(3, split=0).sum().mesh.comm, *sys.modules)"
    comm, *modules = run_python(["-c", program]).stdout.split()
    assert comm == "None"
    assert not {"mpi4py", "cupy", "click", "pydantic_core", "h5py", "distkit.launch"} & set(modules)


@pytest.mark.parametrize("devices", [(1,), (1, 1, 1), (3, 1, 2)])
def test_placement_follows_array_split(devices):
    ranks = np.repeat(np.arange(len(devices)), devices)
    for count in range(1, 15):
        runs = np.array_split(np.arange(count), sum(devices))
        holders = [int(ranks[device]) for device, run in enumerate(runs) for _ in run]
        layout = balanced((9,), 0, count)
        for rank in range(len(devices)):
            place = Placement(devices, rank)
            assert [place.holder(layout, shard) for shard in range(count)] == holders
            assert list(place.local_blocks(layout)) == [
                s for s in range(count) if holders[s] == rank
            ]


@pytest.mark.mpi
def test_ranks_may_have_different_numbers_of_devices(tmp_path):
    source = """
        import numpy as np
        from mpi4py import MPI
        import distkit as dk
        mesh = dk.init(["cpu"] * (1 + 2 * MPI.COMM_WORLD.rank))
        x = dk.arange(10.0, split=0, requires_grad=True)
        assert x.shard_indices == [[0], [1, 2, 3]][mesh.rank]
        (x[::-1] * x).sum().backward()
        assert x.grad.tolist() == list(range(18, -1, -2))
        replicas = [np.ones(2) for _ in mesh.devices]
        dk.all_reduce([replicas])
        assert replicas[-1].tolist() == [4, 4]
    """
    done = run_script(source, tmp_path, 2)
    assert done.returncode == 0, done.stderr
