import collections
import math
import threading
import weakref

import numpy as np
import pytest

import distkit as dk
from distkit.core.devices.arrays import to_host
from support.trees import tree_sum

Pair = collections.namedtuple("Pair", "low high")
DATA = np.random.default_rng(0).normal(size=(23, 3)).astype(np.float32)
COUNTS = [[23], [0, 0, 23], [5, 0, 1, 9, 0, 4, 4], [3, 20, 0, 0, 0]]


def pieces(array, counts):
    return np.split(array, np.cumsum(counts)[:-1])


@pytest.mark.parametrize("counts", COUNTS)
def test_sums_follow_the_tree_and_keep_their_types(counts):
    def summary(x, rows):
        x = to_host(x)
        wide = np.outer(x.sum(0), np.linspace(0, 1, 30_000, dtype=np.float32))
        return {"rows": len(rows), "sums": [x.sum(), (wide.T, None)], "mean": float(x.mean())}

    found = dk.reduce_shards(summary, dk.split_data(DATA, counts=counts), dk.arange(23, split=0))
    each = [summary(x, x) if len(x) else None for x in pieces(DATA, counts)]
    total, (wide, nothing) = found["sums"]
    assert (type(found["rows"]), found["rows"], nothing) == (int, 23, None)
    assert (type(found["sums"]), type(found["sums"][1])) == (list, tuple)
    assert found["mean"] == tree_sum([own and own["mean"] for own in each])
    assert repr(total) == repr(tree_sum([own and own["sums"][0] for own in each]))
    expected = tree_sum([own and own["sums"][1][0] for own in each])
    np.testing.assert_array_equal(wide, expected, strict=True)
    assert wide.tobytes() == expected.tobytes()  # the signs of its zeros too


@pytest.mark.parametrize("op", ["min", "max"])
@pytest.mark.parametrize("counts", COUNTS)
def test_min_and_max(op, counts):
    def extreme(x, n):
        return Pair(getattr(x, op)(0), (getattr(n, op)(), math.nan if 7 in n.tolist() else 1.0))

    x, n = dk.split_data(DATA, counts=counts), dk.arange(23, dtype="u1", split=0)
    found = dk.reduce_shards(extreme, x, n, op=op)
    np.testing.assert_array_equal(to_host(found.low), getattr(DATA, op)(0), strict=True)
    assert found.high[0] == (0 if op == "min" else 22)
    assert math.isnan(found.high[1])


def test_counts_do_not_wrap_and_halves_do_not_stall():
    def terms(x):
        return 2**70, True, np.True_, np.float16(2048 if x.tolist() == [0] else 1)

    found = dk.reduce_shards(terms, dk.split_data(np.arange(5), 5))
    assert repr(found) == repr((5 * 2**70, 5, np.int64(5), np.float16(2052)))


def test_arguments_may_be_nested_replicated_or_empty():
    batch = dk.split_data({"x": DATA, "scale": 2}, 4)
    found = dk.reduce_shards(lambda b, w: b["scale"] * (b["x"] @ w).sum(), batch, np.ones(3, "f4"))
    assert float(found) == pytest.approx(2 * DATA.sum(), rel=1e-5)
    assert dk.reduce_shards(lambda x: [x.shape[0]], dk.tensor(DATA)) == [23]
    assert dk.reduce_shards(lambda x: {"n": len(x)}, dk.split_data(DATA[:0], 4)) == {"n": 0}


def test_a_result_may_be_one_reused_buffer():
    scratch = collections.defaultdict(lambda: np.zeros(2))

    def fill(x):
        own = scratch[threading.get_ident()]
        own[:] = float(x.sum())
        return own

    assert dk.reduce_shards(fill, dk.split_data(np.arange(8), 8)).tolist() == [28, 28]


def test_few_results_are_held_at_once(mesh, monkeypatch):
    made, most, device = [], [0], type(mesh.devices[0])
    clone = device.clone

    def watched(self, array, dtype=None):
        copy = clone(self, array, dtype)
        made.append(weakref.ref(copy))
        most[0] = max(most[0], sum(ref() is not None for ref in list(made)))
        return copy

    x = dk.split_data(np.ones(64), 64)
    monkeypatch.setattr(device, "clone", watched)
    assert dk.reduce_shards(lambda x: np.ones(3), x).tolist() == [64] * 3
    assert 1 < most[0] <= 8 * len(mesh.devices)


@pytest.mark.parametrize(
    ("fn", "kind", "words"),
    [
        (lambda x: 1 // int(x[0] != 3), ZeroDivisionError, "reduce_shards, for shard 3"),
        (lambda x: {"name": "text"}, TypeError, r"result\['name'\] is of type str"),
        (lambda x: np.zeros(int(x[0])), ValueError, "result must have one shape"),
        (lambda x: {int(x[0]) // 3: 1}, ValueError, r"only some shards have result\[0\]"),
        (lambda x: dk.ones(3, split=0), RuntimeError, "cannot call distkit"),
    ],
)
def test_an_error_is_raised_on_every_rank(fn, kind, words):
    x = dk.split_data(np.arange(4), 4)
    with pytest.raises(kind, match=words):
        dk.reduce_shards(fn, x)
    assert dk.reduce_shards(len, x) == 4


def test_bad_arguments():
    x = dk.arange(4, split=0)
    with pytest.raises(ValueError, match="op must be one of"):
        dk.reduce_shards(len, x, op="mean")
    with pytest.raises(ValueError, match="cannot be aligned"):
        dk.reduce_shards(len, x, dk.arange(5, split=0))
    with pytest.raises(TypeError, match="complex, so it has no max"):
        dk.reduce_shards(lambda x: 1j, x, op="max")


def test_a_gradient_is_not_dropped():
    x, w = dk.split_data(DATA, 4), dk.ones(3, requires_grad=True)
    for arguments in (x * w, 1), (x, w):
        for fn in lambda x, w: (x * w).sum(), lambda x, w: [len(x), float((x * w).sum())]:
            with pytest.raises(RuntimeError, match=r"reduce_shards.*detach"):
                dk.reduce_shards(fn, *arguments)
    assert dk.reduce_shards(lambda y: int((y > 0).sum()), x * w) == (DATA > 0).sum()
    y = x * w
    with dk.no_grad():
        assert dk.reduce_shards(lambda y: float(y.sum()), y) == pytest.approx(DATA.sum(), 1e-5)
