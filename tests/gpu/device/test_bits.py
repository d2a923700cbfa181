"""What must be the same, bit for bit, on a GPU and on the CPU."""

import numpy as np
import pytest

import distkit as dk

DRAWS = [
    *(
        lambda dtype=dtype, split=split: dk.normal(0.5, 3, (37, 501), dtype=dtype, split=split)
        for dtype in ("float16", "float32", "float64", "complex64", "complex128")
        for split in (0, 1)
    ),
    lambda: dk.normal(dk.arange(501.0), dk.linspace(0, 2, 501), (7, 501), split=0),
    lambda: dk.uniform(-1, 2, (37, 501), dtype="float32", split=1),
    lambda: dk.integers(-5, 1000, (37, 51), dtype="int16", split=1),
    lambda: dk.permutation(1001, split=0),
]


def on_both(fn):
    """The bytes of `fn()` on the CPU and on the GPUs, with the same shards."""
    for devices in ("cpu", None):
        dk.init(devices, num_shards=5, seed=7)
        yield fn().numpy().tobytes()


@pytest.mark.parametrize("draw", DRAWS)
def test_random_streams(draw):
    cpu, gpu = on_both(draw)
    assert cpu == gpu


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
def test_gradients_of_repeated_indices(dtype):
    rng = np.random.default_rng(0)
    rows, weights = rng.integers(-6, 6, 2000), rng.normal(size=(2000, 3)).astype(dtype)

    def gradient():
        x = dk.zeros((6, 3), dtype, split=0, requires_grad=True)
        x[rows].backward(weights)
        return x.grad

    cpu, gpu = on_both(gradient)
    assert cpu == gpu


def test_normal_draws_straight_into_out():
    import cupy

    out, pool = dk.empty(2**16, "float32", split=0), cupy.get_default_memory_pool()
    dk.normal(out=out)
    pointer = out.data_ptr()
    pool.free_all_blocks()
    pool.set_limit(size=pool.total_bytes())
    try:
        dk.normal(out=out)
    finally:
        pool.set_limit(size=0)
    assert out.data_ptr() == pointer
    assert abs(out.std().item() - 1) < 0.02
