"""Which GPUs a rank takes, and which transport ranks agree on."""

import json
import sys
from types import SimpleNamespace

import pytest
from gpu.simulated import assert_passed, stand_in

import distkit as dk
from distkit.core.devices.choose import share
from distkit.core.devices.gpus import report
from distkit.core.transports.choice import Offer, choose, nccl_obstacle
from support.ranks import run_script


@pytest.mark.parametrize(
    ("count", "shares"),
    [
        (3, [[0, 1, 2]]),
        (2, [[0], [1]]),
        (5, [[0, 1, 2], [3, 4]]),
        (1, [[0], [0], [0]]),
        (2, [[0], [0], [1], [1]]),
        (3, [[0], [0], [1], [2]]),
    ],
)
def test_shares(count, shares):
    assert [list(share(count, place, len(shares))) for place in range(len(shares))] == shares


@pytest.mark.parametrize(
    ("offers", "wanted", "chosen", "reason"),
    [
        ([("a", True, True), ("b", True, True)], "auto", "nccl", "of its own"),
        ([("a", True, True), ("a", True, True)], "auto", "cuda-mpi", "share a GPU"),
        ([("a", True, True), ("b", False, True)], "auto", "cuda-mpi", "installed on rank 1"),
        ([("a", True, True), ("b", False, False)], "auto", "staged", "MPI does not say"),
        ([("a", True, False), ("b", True, False)], "cuda-mpi", "cuda-mpi", "asked for"),
        ([("a", True, True), ("b", True, True)], "staged", "staged", "asked for"),
    ],
)
def test_transports(offers, wanted, chosen, reason):
    offers = [Offer(*offer) for offer in offers]
    name, why = choose(wanted, offers, nccl_obstacle(offers, range(len(offers))))
    assert name == chosen
    assert reason in why


def test_without_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(RuntimeError, match=r"CuPy is not installed.*\[cuda12\].*'auto'"):
        dk.init("cuda")
    assert [str(device) for device in dk.init("auto").devices] == ["cpu"]
    assert report()["cupy"] is None


@pytest.mark.parametrize("version", ["13.6.0", "14.0.1", "14.0.0rc1", "14.1.1"])
def test_a_cupy_that_is_too_old(monkeypatch, version):
    monkeypatch.setitem(sys.modules, "cupy", SimpleNamespace(__version__=version))
    with pytest.raises(RuntimeError, match=rf"CuPy {version} is older than 14\.2"):
        dk.init("cuda")


def test_the_real_cupy_without_a_gpu():
    cupy = pytest.importorskip("cupy")
    if cupy.cuda.is_available():
        pytest.skip("this machine has a GPU")
    with pytest.raises(RuntimeError, match=r"needs a GPU, but .*cudaError"):
        dk.init("cuda:0")
    assert [str(device) for device in dk.init("auto").devices] == ["cpu"]
    found = report()
    assert (found["cupy"], found["gpus"]) == (cupy.__version__, [])
    assert "cudaError" in found["problem"]


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "cuda0", "CUDA"])
def test_misspelt_devices(name):
    with pytest.raises(ValueError, match=f"unknown device '{name}'"):
        dk.init(name)


def test_one_process(tmp_path):
    script = """
        import pytest, cupy, distkit as dk
        from distkit.core.devices.gpus import report

        assert [card["index"] for card in report()["gpus"]] == [0, 1]
        with pytest.raises(ValueError, match="no 'cuda:2'.*CUDA_VISIBLE_DEVICES is '3,1'"):
            dk.init("cuda:2")
        with pytest.raises(ValueError, match="cannot mix"):
            dk.init(["cpu", "cuda:0"])
        assert not cupy._machine.contexts
        dk.init("cuda:1")
        assert (dk.ones(5, split=0) * 2).sum().item() == 10
        assert cupy._machine.contexts == {1}
        assert list(map(str, dk.init("auto").devices)) == ["cuda:0", "cuda:1"]
    """
    assert_passed(run_script(script, tmp_path, env=stand_in(4, CUDA_VISIBLE_DEVICES="3,1")))


PLACEMENT = """
    import json, os, sys
    from mpi4py import MPI

    os.environ["CUDA_VISIBLE_DEVICES"] = sys.argv[1 + MPI.COMM_WORLD.rank]
    import cupy, numpy as np, distkit as dk
    from distkit.core.transports import choice

    mesh = dk.init("cuda")
    x = dk.split_data(np.arange(20) if mesh.rank == 0 else None, root=0)
    assert (x[::-1] * x).sum().item() == 1140
    assert cupy._machine.contexts == {device.index for device in mesh.devices}
    cards = mesh.comm.gather([cupy._machine.CARDS[device.index] for device in mesh.devices])
    if mesh.rank == 0:
        print(json.dumps([cards, choice.report(mesh)["transport"]]))
"""


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("visible", "cards", "transport"),
    [
        (["3,2,0"] * 2, [[3, 2], [0]], "nccl"),
        pytest.param(["2", "1"], [[2], [1]], "nccl", marks=pytest.mark.ci_only),
        pytest.param(["0,1", "2,3"], [[0, 1], [2, 3]], "nccl", marks=pytest.mark.ci_only),
        (["0,1"] * 3, [[0], [0], [1]], "staged"),
    ],
)
def test_ranks_open_their_own_gpus_and_no_others(tmp_path, visible, cards, transport):
    done = run_script(PLACEMENT, tmp_path, len(visible), args=visible, env=stand_in(4))
    assert json.loads(assert_passed(done)) == [cards, transport]


@pytest.mark.mpi
def test_refusals_reach_every_rank(tmp_path):
    script = """
        import warnings
        import pytest, distkit as dk
        from distkit.core.transports import choice

        rank = dk.init().rank
        with pytest.raises(RuntimeError, match="'nccl' cannot be used: ranks share a GPU"):
            dk.init("cuda:0", transport="nccl")
        with pytest.raises(dk.MismatchError, match="`transport`"):
            dk.init("cuda", transport=["auto", "staged"][rank])
        with pytest.raises(ValueError, match="cannot mix"):
            dk.init(["cpu", "cuda"][rank])
        with pytest.raises(ValueError, match="no 'cuda:5'"):
            dk.init(f"cuda:{5 * rank}")
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            found = choice.report(dk.init("cuda"))
        assert found["transport"] == "staged" and "NCCL could not start" in found["reason"]
        assert len(seen) == (rank == 0)
        assert dk.arange(5, split=0).sum().item() == 10
    """
    assert_passed(run_script(script, tmp_path, 2, env=stand_in(2, STANDIN_NCCL="broken")))
