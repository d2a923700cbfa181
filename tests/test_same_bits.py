"""With the shard count pinned, every mesh computes the same bytes."""

import functools

import pytest

from support.ranks import ROOT, run_python

PROGRAM = ROOT / "tests/support/digests.py"


def digests(ranks=None, devices=1, blas_threads=1, pinned=True):
    env = {
        "DISTKIT_DEVICES": ",".join(["cpu"] * devices),
        "DISTKIT_NUM_SHARDS": "7" if pinned else "",
        "OPENBLAS_NUM_THREADS": str(blas_threads),
        "PYTHONPATH": f"{ROOT}:{ROOT}/tests",
    }
    done = run_python([PROGRAM], ranks, env=env, timeout=250)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()


@functools.cache
def on_one_process():
    lines = digests()
    assert len(lines) > 100
    return lines


def test_threads_and_blas_settings():
    assert digests(devices=3) == on_one_process()
    assert digests(blas_threads=2) == on_one_process()


@pytest.mark.mpi
@pytest.mark.parametrize(("ranks", "devices", "blas"), [(2, 1, 2), (3, 1, 1), (5, 1, 1), (2, 2, 1)])
def test_ranks(ranks, devices, blas):
    assert digests(ranks, devices, blas) == on_one_process()


@pytest.mark.mpi
def test_an_unpinned_run_repeats():
    assert digests(2, 2, pinned=False) == digests(2, 2, pinned=False)
