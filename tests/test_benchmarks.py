"""The benchmarks run, at a tiny size and without peers, and their checks catch wrong results."""

import importlib

import numpy as np
import pytest

from support.ranks import ROOT, run_python

pytestmark = [pytest.mark.mpi, pytest.mark.ci_only]
BENCHMARKS = ROOT / "benchmarks"


def run_benchmark(script, *args, ranks=None):
    done = run_python([BENCHMARKS / script, *args], ranks, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def harness(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)
    return lambda name: importlib.import_module(f"harness.{name}")


@pytest.fixture
def inputs(harness):
    return harness("inputs").Inputs(1024, harness("timing").Alone())


def test_side_by_side_times_every_row(harness, tmp_path):
    contenders = "distkit,threads,mpi,limit"
    run_benchmark("side_by_side.py", "--tiny", "--contenders", contenders, "--out", tmp_path)
    times = (tmp_path / "side_by_side.md").read_text().partition("## Median times")[2]
    rows = [line.strip("|").split("|") for line in times.splitlines() if line.startswith("|")][2:]
    titles = [workload.title for workload in harness("workloads").WORKLOADS.values()]
    assert [row[0].strip() for row in rows] == titles
    assert all(float(cell.replace(",", "")) > 0 for row in rows for cell in row[1:])
    assert (tmp_path / "side_by_side.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "last_row"),
    [
        ("one_core.py --tiny", "float64"),
        ("whole_programs.py --tiny --rows mask", "x[mask]"),
        ("drop_in.py --shrink 30 --repeats 1", "Geometric mean"),
        ("distributions.py --size 100", "lognormal()"),
        ("solvers.py --tiny --rows cg,cholesky,label", "label"),
        ("local_ops.py --tiny", "x.argmax(axis=1)"),
        ("small_calls.py --tiny", "one-layer SGD step"),
        ("pinning.py --tiny", "8, pinned"),
        ("profile_overhead.py --tiny", "profiled"),
        ("scale.py --tiny", "the memory"),
        ("planning.py --tiny", "concat([x, x])"),
        ("files.py --mib 1 --repeats 1", "load, cold"),
        ("files.py --cube --mib 1 --files 3 --only lazy", "stored bytes"),
        ("launch_overhead.py --repeats 1", "distkit --version"),
    ],
)
def test_script_runs_to_its_end(command, last_row):
    assert last_row in run_benchmark(*command.split())


def test_small_calls_measures_another_revision():
    lines = run_benchmark("small_calls.py", "--tiny", "--against", "HEAD").splitlines()
    header, _, *rows = [line.strip("|").split("|") for line in lines if line.startswith("|")]
    assert header[4].strip() == "HEAD, µs"
    assert rows
    figures = np.array([[float(cell.replace(",", "")) for cell in row[1:6]] for row in rows])
    assert (figures[:, [0, 1, 3]] > 0).all()
    assert (figures[-1] > 0).all()  # a step has Python calls, though a repeated slice has none


def test_python_calls_are_counted(harness):
    def inner():
        return len([])

    assert harness("counting").python_calls(lambda: (inner(), inner())) == 2


def test_check_overhead_runs_beside_its_peer():
    assert "Allreduce" in run_benchmark("check_overhead.py", "--tiny", ranks=2)


@pytest.mark.parametrize(
    ("workload", "wrong", "complaint"),
    [
        ("reverse", lambda x: (np.array_split(x[::2], 2), 0), "values are off"),
        ("reverse", lambda x: (np.array_split(x[::-2] * np.nan, 2), 0), "values are off"),
        ("reverse", lambda x: (np.array_split(x[::-2][:-1], 2), 0), "not two parts"),
        ("scatter", lambda x: (np.array_split(x.astype(float), 2), 0), "not float32"),
        ("resplit", lambda x: (np.array_split(x, 2), 0), "split along 0"),
        ("gather", lambda x: (np.array_split(x, 2), None), "copies of"),
        ("normal", lambda x: (np.array_split(x * 12**0.5, 2), 0), "tails"),
    ],
)
def test_a_wrong_result_is_caught(harness, inputs, workload, wrong, complaint):
    workloads, pieces = harness("workloads"), harness("cases").Pieces(*wrong(inputs.x))
    with pytest.raises(workloads.WrongResult, match=complaint):
        workloads.WORKLOADS[workload].check([pieces], inputs)


@pytest.mark.parametrize("wrong", [[1, 2.1], [1, np.nan], [1]])
def test_a_program_that_differs_from_its_peer_is_caught(harness, wrong):
    with pytest.raises(harness("workloads").WrongResult):
        harness("programs").compare([np.array(wrong)], [np.array([1, 2.0])], tolerance=0.01)


def test_a_step_that_changes_nothing_is_caught(harness, inputs):
    workloads = harness("workloads")
    unchanged = [harness("cases").Pieces([array], None) for array in inputs.parameters()]
    with pytest.raises(workloads.WrongResult, match="off by 100"):
        workloads.took_one_step(unchanged, inputs)


def test_a_view_is_copied_inside_the_timing(harness, inputs):
    cases, without_views = harness("cases"), harness("worker").without_views
    view = cases.Case(lambda: inputs.x[::-2], lambda block: [cases.Pieces([block])])
    (copy,) = without_views(view, inputs.comm).run()
    assert np.array_equal(copy, inputs.x[::-2])
    assert not np.shares_memory(copy, inputs.x)
    fresh = view._replace(run=inputs.x.copy)
    assert without_views(fresh, inputs.comm) is fresh


def test_the_sharded_optimizer_runs_beside_its_peers():
    pytest.importorskip("torch")
    launch = ["-m", "distkit", "launch", "-n", 2, "--torch-env"]
    done = run_python([*launch, BENCHMARKS / "sharded_optimizer.py", "--tiny"])
    assert (done.returncode, done.stdout.count("| ShardedOptimizer |")) == (0, 2), done.stderr
