"""Whole programs on the stand-in: the suites on every kind of GPU mesh, the example, gpu-check."""

import re

import pytest
from gpu.simulated import assert_passed, stand_in

from support.ranks import ROOT, run_python

pytestmark = pytest.mark.timeout(900)
AWARE = {"STANDIN_CUDA_AWARE": "1", "DISTKIT_TRANSPORT": "cuda-mpi"}


def mesh(name, ranks, gpus, transport, *, is_quick=False, **env):
    env = stand_in(gpus, **{"DISTKIT_DEVICES": "cuda", "EXPECTED_TRANSPORT": transport, **env})
    marks = [pytest.mark.mpi] * bool(ranks) + [pytest.mark.ci_only] * (not is_quick)
    return pytest.param(ranks, env, id=name, marks=marks)


def run_tests(folder, ranks, env):
    words = ["-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", ROOT / folder]
    output = assert_passed(run_python(words, ranks, env=env, timeout=800))
    assert len(re.findall(r"\d+ passed", output)) == (ranks or 1)


MESHES = [
    mesh("three GPUs in one process", None, 3, "local", is_quick=True),
    mesh("NCCL", 2, 2, "nccl", is_quick=True),
    mesh("two ranks share a GPU", 2, 1, "staged"),
    mesh("CUDA-aware MPI, two GPUs each", 2, 4, "cuda-mpi", **AWARE),
    mesh("NCCL, three ranks on five GPUs", 3, 5, "nccl"),
    mesh("no NCCL, two GPUs each", 2, 4, "staged", STANDIN_NCCL="absent"),
    mesh("one GPU named twice", None, 1, "local", DISTKIT_DEVICES="cuda:0,cuda:0"),
]


@pytest.mark.parametrize(("ranks", "env"), MESHES)
def test_gpu_tests(ranks, env):
    run_tests("tests/gpu/device", ranks, env)


@pytest.mark.ci_only
@pytest.mark.parametrize(("ranks", "env"), [MESHES[0], MESHES[3]])
def test_whole_suite(ranks, env):
    run_tests("tests/suite", ranks, env)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ranks", "env"),
    [
        mesh("two ranks share a GPU", 2, 1, "staged", is_quick=True),
        mesh("NCCL, three ranks", 3, 3, "nccl", is_quick=True),
    ],
)
def test_whole_suite_on_the_other_transports(ranks, env):
    run_tests("tests/suite", ranks, env)


@pytest.mark.mpi
@pytest.mark.ci_only
def test_the_short_run_with_its_pytorch_model():
    words = ["-m", "pytest", "-q", "-m", "", ROOT / "tests/gpu/device/test_short.py"]
    assert_passed(run_python(words, 2, env=stand_in(2, DISTKIT_DEVICES="cuda"), timeout=300))


@pytest.mark.parametrize(
    ("flags", "gpus", "placed"),
    [
        ([], 3, ["cuda:0, cuda:1, cuda:2"]),
        pytest.param([], 0, ["cpu"], marks=pytest.mark.ci_only),
        pytest.param(
            ["-n", "2"], 2, ["cuda:0", "cuda:1"], marks=[pytest.mark.mpi, pytest.mark.ci_only]
        ),
    ],
)
def test_example(flags, gpus, placed):
    words = ["-m", "distkit", "launch", *flags, ROOT / "configs/multi_gpu.toml", "--samples", 20000]
    output = assert_passed(run_python(words, env=stand_in(gpus)))
    assert sorted(re.findall(r"computes on (.*)", output)) == placed
    # Least squares with noise of 0.1 is within a few times 0.1 / sqrt(20000) of the truth.
    assert 0 < float(re.search(r"taps: (\S+)", output)[1]) < 0.003


@pytest.mark.mpi
@pytest.mark.ci_only
def test_doctor_names_the_transport():
    output = assert_passed(run_python(["-m", "distkit", "doctor"], env=stand_in(2)))
    assert "cuda:1 stand-in" in output
    assert "nccl" in output


@pytest.mark.slow
def test_gpu_check_rehearses_on_the_stand_in(tmp_path):
    words = [ROOT / "tests/gpu/check.py", "--stand-in", "--folder", tmp_path]
    output = assert_passed(run_python(words, env=stand_in(2), timeout=480))
    assert output.index("a rank per GPU, NCCL, short run: passed") < output.index("one GPU: passed")
    assert "a rank per GPU, NCCL: passed" in output
    assert "could not run: 2 ranks, CUDA-aware MPI" in output
    assert "Verified on" not in output


@pytest.mark.ci_only
def test_benchmark_times_every_row():
    words = [ROOT / "benchmarks/gpu.py", "--mib", 1, "--repeats", 1]
    rows = assert_passed(run_python(words, env=stand_in(1))).splitlines()[4:]
    assert len(rows) == 9
    assert all(float(row.split("|")[2]) > 0 for row in rows)
