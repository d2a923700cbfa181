"""No silent gather: the bytes that all ranks together send for an op, with its backward."""

import numpy as np
import pytest

import distkit as dk

ROWS, COLUMNS, SHARDS = 600, 40, 6
ROW, WHOLE = COLUMNS * 8, ROWS * COLUMNS * 8
A = np.arange(ROWS * COLUMNS, dtype=float).reshape(ROWS, COLUMNS)
LABELS = np.arange(ROWS) % COLUMNS


def assigned(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def stencil(x):
    return dk.map_shards(lambda a: a, x, halo=2, vjp=lambda g, a: g, per_shard=True)


# An op, and a bound on one direction's bytes: a part that travels once, and a part per other rank.
CASES = {
    "elementwise": (lambda x: dk.exp(-x) * x + dk.where(x > 1, x, 0), 0, 0),
    "host operands": (lambda x: x * A + A[0], 0, 0),
    "positive slices": (lambda x: x[7:500:3, ::-1], 0, 0),
    "axes": (lambda x: dk.broadcast_to(x.T[None], (2, COLUMNS, ROWS)), 0, 0),
    "reshape": (lambda x: x.reshape(-1).reshape(ROWS // 2, 2, COLUMNS), 0, 0),
    "row reductions": (lambda x: x.sum(1) + x.max(1) + x.var(1) + x.logsumexp(1), 0, 0),
    "other axis": (
        lambda x: dk.pad(dk.roll(x, 3, 1), ((0, 0), (2, 2))).cumsum(1).unfold(1, 3),
        0,
        0,
    ),
    "join columns": (lambda x: dk.stack([dk.concat([x, A], 1)] * 2), 0, 0),
    "fft": (lambda x: dk.fft.irfft(dk.fft.rfft(x)), 0, 0),
    "matmul by rows": (lambda x: x @ A.T, 0, 0),
    "normal": (lambda x: dk.normal(x, 1.0), 0, 0),
    "labels": (lambda x: x[np.arange(ROWS), dk.split_data(LABELS, SHARDS)], 0, 0),
    "take_along_axis": (lambda x: dk.take_along_axis(x, LABELS[:, None], 1), 0, 0),
    "take columns": (lambda x: x[:, [3, 1]], 0, 0),
    "assign a number": (lambda x: assigned(assigned(x, np.s_[::-2], 1), x > 5, 0), 0, 0),
    "assign aligned": (lambda x: assigned(x, np.s_[10:], x[10:] * 2), 0, 0),
    "sum": (lambda x: x.mean() + x.var() + x.max() + x.argmax() + x.any(), 0, 64 * SHARDS),
    "column sums": (lambda x: x.sum(0), 0, SHARDS * ROW),
    "cumsum": (lambda x: x.cumsum(0), 0, SHARDS * ROW),
    "inner product": (lambda x: x.T @ x, 0, SHARDS * COLUMNS * ROW),
    "one row": (lambda x: x[17], 0, ROW),
    "unfold": (lambda x: x.unfold(0, 5), 4 * ROW * SHARDS, 0),
    "fold": (lambda x: dk.fold(x.unfold(0, 5), 0, ROWS), 8 * ROW * SHARDS, 0),
    "halo": (stencil, 4 * ROW * SHARDS, 0),
    "difference": (lambda x: x[1:] - x[:-1], ROW * SHARDS, 0),
    "roll": (lambda x: dk.roll(x, 2, 0), 2 * ROW * SHARDS, 0),
    "pad": (lambda x: dk.pad(x, ((2, 2), (0, 0)), "wrap"), 4 * ROW * SHARDS, 0),
    "pad edge": (lambda x: dk.pad(x, ((2, 2), (0, 0)), "edge"), 4 * ROW * SHARDS, 4 * ROW),
    "take rows": (lambda x: x[[599, 0, 300]], 3 * (ROW + 8), 0),
    "mask": (lambda x: x[A[:, 0] < 5 * COLUMNS], 5 * (ROW + 8), 0),
    "assign rows": (lambda x: assigned(x, [599, 0], x[:2]), 4 * (ROW + 8), 0),
    "short reversal": (lambda x: x[9::-1], 10 * ROW, 0),
    "reversal": (lambda x: x[::-1], WHOLE, 0),
    "concat": (lambda x: dk.concat([x, x[:6]]), 12 * ROW * SHARDS, 0),
    "re-split": (lambda x: dk.split_data(x, SHARDS, 1), WHOLE * 5 // 6, 0),
    "gather": (dk.gather, 0, WHOLE),
}


def sent_by(mesh, action):
    before = mesh.transport.bytes_sent
    result = action()
    return result, sum(mesh.transport.share(mesh.transport.bytes_sent - before))


def test_no_op_sends_more_than_it_needs(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("one rank sends nothing")
    for name, (op, once, per_rank) in CASES.items():
        x = dk.split_data(A, SHARDS).requires_grad_()
        result, forward = sent_by(mesh, lambda op=op, x=x: op(x))
        ones = dk.ones_like(result)
        _, backward = sent_by(mesh, lambda y=result, ones=ones: y.backward(ones))
        bound = once + per_rank * (mesh.num_ranks - 1)
        assert max(forward, backward) <= bound, name
        assert forward or not bound, f"{name}: the counter missed what was sent"


def test_a_weights_gradient_is_summed_once(mesh):
    x, w = dk.split_data(A, mesh.num_ranks), dk.ones(COLUMNS, requires_grad=True)
    loss = sum((x * w + x @ w[:, None].detach()).sum() for _ in range(5))
    _, sent = sent_by(mesh, loss.backward)
    assert sent <= ROW * mesh.num_ranks * (mesh.num_ranks - 1)


def test_a_gathered_weights_gradient_is_reduce_scattered(mesh):
    x, w = dk.split_data(A, mesh.num_devices), dk.ones((COLUMNS, 999), split=0, requires_grad=True)
    _, sent = sent_by(mesh, (x @ dk.gather(w).T.T).sum().backward)
    # An all-reduce would send each part there and back.
    assert sent <= w.size * 8 * len(mesh.devices) * (mesh.num_ranks - 1)
    np.testing.assert_array_equal(w.grad.numpy(), A.sum(0)[:, None].repeat(999, 1))


def exchanges(mesh, monkeypatch, statement):
    """How many rounds of messages a repeated `statement` takes."""
    rounds, check = [], mesh.transport.check
    with monkeypatch.context() as patch:
        patch.setattr(mesh.transport, "check", lambda *args: rounds.append(1) or check(*args))
        for _ in range(3):
            rounds.clear()
            statement()
    return len(rounds)


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("width", [4, 400])
def test_a_statements_shifted_operands_share_one_exchange(monkeypatch, width, fuse):
    mesh = dk.init(fuse=fuse, timeout=120)
    if mesh.devices[0].kind != "cpu":
        pytest.skip("a GPU computes a small op's own rows only")
    a = np.arange(96.0 * width).reshape(96, width) % 13
    u, v = dk.split_data(a), dk.split_data(a)

    def stencil(u):
        u[1:-1, 1:-1] = (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] - 3 * u[1:-1, :-2]) / 4

    def periodic(xp, v):
        v[...] = (xp.roll(v, 1, 0) + xp.roll(v, -1, 0) + xp.roll(v, (1, 1), (0, 1))) / 4

    once = int(mesh.num_ranks > 1)
    assert exchanges(mesh, monkeypatch, lambda: stencil(u)) == once
    assert exchanges(mesh, monkeypatch, lambda: periodic(dk, v)) == once
    b = a.copy()
    for _ in range(3):
        stencil(a), periodic(np, b)
    np.testing.assert_array_equal(u.numpy(), a)
    np.testing.assert_array_equal(v.numpy(), b)


def test_messages_do_not_follow_what_a_rank_has_finished_or_watches(mesh):
    a = np.arange(96.0 * 3).reshape(96, 3) ** 2
    u = dk.split_data(a)
    for turn in range(4):
        with np.errstate(all="raise" if mesh.rank == turn % 3 else "warn"):
            y = u[2:] - u[:-2] + 2 * u[1:-1]
        if mesh.rank == turn % 2:
            y.local()
        u[1:-1], a[1:-1] = y, a[2:] - a[:-2] + 2 * a[1:-1]
    np.testing.assert_array_equal(u.numpy(), a)
