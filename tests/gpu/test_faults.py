"""A rank that fails in the middle of a transfer leaves nobody waiting, on any transport."""

import pytest
from gpu.simulated import stand_in

from support.ranks import run_script

SCRIPT = """
    import cupy, distkit as dk

    mesh = dk.init("cuda", timeout=60)
    x = dk.ones((2, 2**16), split=0)
    pool = cupy.get_default_memory_pool()
    if mesh.rank == 1:
        # Room for the result, but not for packing a message, which comes after the ranks meet.
        pool.set_limit(size=pool.total_bytes() + 2**18 + 2**10)
    try:
        dk.split_data(x[:, ::2], batch_axis=1).sum().item()
    except (MemoryError, dk.RankError) as error:
        print(f"rank {mesh.rank} caught {type(error).__name__}: {error}", flush=True)
"""


@pytest.mark.mpi
@pytest.mark.parametrize(
    "transport",
    ["nccl", *(pytest.param(t, marks=pytest.mark.ci_only) for t in ("cuda-mpi", "staged"))],
)
def test_out_of_memory_while_packing(tmp_path, transport):
    env = stand_in(2, DISTKIT_TRANSPORT=transport, STANDIN_CUDA_AWARE="1")
    done = run_script(SCRIPT, tmp_path, 2, env=env, timeout=50)
    assert "rank 1 caught OutOfMemoryError" in done.stdout, done.stderr
    assert "rank 0 caught RankError: rank 1 failed and cannot go on: OutOfMemory" in done.stdout
