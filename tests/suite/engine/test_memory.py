"""A rank's memory follows its own shards, and windows stay views."""

import tracemalloc

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_gradients

ROWS = 240_000


@pytest.fixture(autouse=True)
def on_the_host(mesh):
    if mesh.devices[0].kind != "cpu":
        pytest.skip("tracemalloc sees only the host")


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# Each op, with the number of shard-sized arrays that it has to make.
WITH_PLAIN_OPERAND = {
    "tracked": (lambda x, a: x - a, 2),
    "reversed": (lambda x, a: x.detach() - a[::-1], 2),
    "full": (lambda x, a: dk.full(ROWS, a, split=0), 2),
    "stack": (lambda x, a: dk.stack([x, a]), 2),
    "assignment": (lambda x, a: dk.zeros_like(x).__setitem__(..., a), 2),
    "backward": (lambda x, a: x.backward(a), 1),
}


@pytest.mark.parametrize("name", WITH_PLAIN_OPERAND)
def test_only_local_rows_of_a_plain_operand_are_copied(name):
    op, arrays = WITH_PLAIN_OPERAND[name]
    x, plain = dk.ones(ROWS, split=0, requires_grad=True), np.ones(ROWS)
    assert peak_of(lambda: op(x, plain)) < (arrays + 0.3) * x.local().nbytes


def test_taking_from_the_flattened_tensor_moves_only_the_named_elements():
    x = dk.split_data(np.arange(ROWS).reshape(-1, 60), batch_axis=1)
    assert peak_of(lambda: dk.take(x, [0, -5])) < x.size
    assert dk.take(x, [0, -5]).tolist() == [0, ROWS - 5]


ON_WINDOWS = {
    "head": lambda w: w[:3],
    "one": lambda w: w[2],
    "tap": lambda w: w[::-1, -1],
    "thinned": lambda w: w[1::2, ::-3].mean(axis=1),
    "pooled": lambda w: w.max(axis=1),
    "least": lambda w: w.T.min(),
}


@pytest.mark.parametrize("name", ON_WINDOWS)
def test_slices_and_extremes_of_windows_expand_nothing(name):
    op, rng = ON_WINDOWS[name], np.random.default_rng(0)
    for _ in range(4):
        assert_gradients(
            lambda x: op(dk.unfold(x, 0, 4, 2)),
            lambda a: op(np.lib.stride_tricks.sliding_window_view(a, 4)[::2]),
            [rng.normal(size=15)],
            rng,
        )
    x = dk.normal(size=20_000, split=0).requires_grad_()
    expanded = 256 * x.local().nbytes
    assert peak_of(lambda: op(dk.unfold(x, 0, 256)).sum().backward()) < expanded / 4


USES = {
    "plain": lambda w: w,
    "transposed": lambda w: w.T,
    "gathered": lambda w: dk.gather(w),
}


@pytest.mark.parametrize("name", USES)
def test_gradient_memory_ignores_the_shard_count(name):
    split = 0 if name == "gathered" else None
    weights = [dk.normal(0, 0.04, (512, 512), dtype="f4", split=split) for _ in range(16)]
    x = dk.split_data(np.ones((64, 512), "f4"), 32)
    for w in weights:
        x = dk.tanh(x @ USES[name](w.requires_grad_()))
    assert peak_of(x.sum().backward) <= 2.5 * 16 * 512 * 512 * 4


def test_a_sum_over_many_shards_holds_few_terms(mesh):
    x = dk.split_data(np.ones((128, 300)), 128)
    assert peak_of(lambda: x.T @ x) < 10 * len(mesh.devices) * 300 * 300 * 8
