"""distkit in a real Jupyter kernel, and on ipyparallel's MPI engines."""

import re
import sys

import numpy as np
import pytest

import distkit as dk
from support.ranks import mpiexec


def test_html_has_each_shard_with_its_rows():
    page = dk.split_data(np.zeros((2, 7)), batch_axis=1, counts=[3, 0, 4])._repr_html_()
    boxes = re.findall(r"flex:(\d+) .*?>shard (\d)<br>(.*?)<br>rank 0", page)
    assert boxes == [("3", "0", "0:3"), ("0", "1", "empty"), ("4", "2", "3:7")]
    assert "Replicated" in dk.ones(2)._repr_html_()


def test_html_of_many_shards_stays_small():
    page = dk.split_data(np.zeros(10_000), 5000)._repr_html_()
    assert len(page) < 10_000
    assert "shards 4867-4999<br>9734:10000" in page


@pytest.fixture(scope="module", autouse=True)
def own_home(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR", "JUPYTER_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.mark.ci_only
def test_a_kernel_draws_tensors_and_outlives_errors():
    from jupyter_client.manager import run_kernel

    def cell(source):
        shown = {}

        def keep(message):
            shown.update(message["content"].get("data", {}))

        reply = kernel.execute_interactive(source, output_hook=keep, timeout=120)
        return reply["content"].get("ename"), shown

    with run_kernel(kernel_name="python3", startup_timeout=120) as kernel:
        _, shown = cell("import distkit as dk; dk.init(['cpu'] * 2); x = dk.arange(5, split=0); x")
        assert "shard 1<br>3:5" in shown["text/html"]
        assert cell("x[9]")[0] == "IndexError"
        assert cell("x.sum().item()")[1]["text/plain"] == "10"
        _, shown = cell("with dk.profile() as p:\n    x.sum()\np")
        assert "<svg" in shown["text/html"]


@pytest.fixture(scope="module")
def engines():
    import ipyparallel
    from traitlets.config import Config

    *launcher, _, _ = mpiexec(3)
    config = Config()
    config.MPILauncher.mpi_cmd = ["timeout", "280", *launcher]
    config.MPIEngineSetLauncher.engine_cmd = [sys.executable, "-m", "ipyparallel.engine"]
    with ipyparallel.Cluster(engines="mpi", n=3, config=config, engine_timeout=120) as client:
        # Engines register in any order.
        start = "import distkit as dk; rank = dk.get_mesh().rank; x = dk.arange(9, split=0)"
        client[:].execute(start).get(120)
        ranks = client[:].pull("rank").get_dict(120)
        yield client[sorted(ranks, key=ranks.get)]


def run(engines, source, ranks=(0, 1, 2)):
    """Each rank's error, as text, or None."""
    result = engines.execute(source, targets=[engines.targets[rank] for rank in ranks])
    outcomes = result.get(40, return_exceptions=True)
    return [f"{e.ename}: {e.evalue}" if isinstance(e, Exception) else None for e in outcomes]


def assert_usable(engines):
    assert run(engines, "assert (x + 1).sum().item() == 45") == [None] * 3


@pytest.mark.ci_only
class TestEngines:
    def test_a_cell_that_raises_on_one_rank_is_named_on_the_others(self, engines):
        for _ in range(2):
            first, failed, last = run(engines, "y = x * 2; 1 / (rank - 1); y.sum()")
            assert failed.startswith("ZeroDivisionError")
            assert re.match(r"RankError: rank 1 failed, so sum at .*ZeroDivisionError", first)
            assert last.startswith("RankError: rank 1 failed")
            assert_usable(engines)

    def test_an_error_on_every_rank_harms_nothing(self, engines):
        for source in ("x.summ()", "x +", "x[x + 99]"):
            assert None not in run(engines, source)
            assert_usable(engines)

    def test_an_error_that_kept_nobody_waiting_is_forgotten(self, engines):
        assert run(engines, "1 / (rank - 2); x * 3")[:2] == [None, None]
        assert run(engines, "misspelt", [1]) != [None]
        assert run(engines, "misspelt", [1]) != [None]
        assert run(engines, "1 / rank; x.sum()")[1].startswith("RankError: rank 0 failed")
        assert_usable(engines)

    def test_a_mismatch_leaves_the_mesh_usable(self, engines):
        assert all(e.startswith("MismatchError") for e in run(engines, "(x + rank).sum()"))
        assert_usable(engines)

    def test_one_rank_can_draw_a_tensor_alone(self, engines):
        source = "assert 'shard 2<br>6:9<br>rank 2' in x._repr_html_()"
        assert run(engines, source, [1]) == [None]
        assert_usable(engines)
