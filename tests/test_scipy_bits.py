"""With the shards pinned, each case of the SciPy table has one checksum on every mesh."""

import pytest

from support.ranks import ROOT, run_python


def checksums(ranks=None, devices=1, blas_threads=1):
    env = {
        "DISTKIT_DEVICES": ",".join(["cpu"] * devices),
        "DISTKIT_NUM_SHARDS": "5",
        "OPENBLAS_NUM_THREADS": str(blas_threads),
    }
    done = run_python([ROOT / "tests/support/scipy_cases.py"], ranks, env=env, timeout=200)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()


@pytest.mark.mpi
def test_one_process_and_ranks_with_threads_agree():
    alone = checksums(blas_threads=2)
    assert len(alone) > 100
    assert checksums(ranks=2, devices=2) == alone
