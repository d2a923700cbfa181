"""An in-place write that is interrupted changes all of a rank's shards or none."""

import contextvars
import functools
import inspect
import itertools
import signal
import sys

import numpy as np
import pytest

import distkit as dk
from distkit.engine.storage import streams
from support.arrays import host

WRITES = {
    "+=": lambda x, y: x.__iadd__(1),
    "out": lambda x, y: dk.exp(y, out=x),
    "where": lambda x, y: dk.exp(y, out=x, where=y == 0),
    "two outs": lambda x, y: dk.divmod(y + 7, 2, out=(x, y)),
    "assignment": lambda x, y: x.__setitem__(np.s_[1:], 2),
    "mask": lambda x, y: x.__setitem__(y == 0, 2),
    "normal_": lambda x, y: x.normal_(),
}


@pytest.fixture
def stop_signals():
    """Whatever handlers the test's process inherited, these raise KeyboardInterrupt."""
    numbers = signal.SIGINT, signal.SIGTERM
    before = [signal.signal(number, signal.default_int_handler) for number in numbers]
    with np.errstate():  # a signal may come before an inner one of these has put things back
        yield
    after = [signal.signal(*pair) for pair in zip(numbers, before)]
    assert after == [signal.default_int_handler] * 2


def is_stopped(write, number, at, calls):
    """Run `write` with a signal at its `at`th Python call, by the counter `calls`."""

    def send(frame, event, _):
        # Python drops an exception from a generator that it is closing.
        is_function = not frame.f_code.co_flags & inspect.CO_GENERATOR
        if event == "call" and is_function and next(calls) == at:
            signal.raise_signal(number)

    sys.setprofile(send)
    try:
        write()
    except KeyboardInterrupt:
        return True
    finally:
        sys.setprofile(None)
    return False


def state_after(write, number, at):
    """What `write` leaves, whether the signal came, and how many calls it made."""
    x, y = dk.zeros(12), dk.zeros(12)
    x, y = dk.split_data(x, 6).copy(), dk.split_data(y, 6).copy()
    dk.seed(0)
    calls = itertools.count()
    was_stopped = is_stopped(functools.partial(write, x, y), number, at, calls)
    shards = [host(shard).tolist() for shard in x.local_shards + y.local_shards]
    return (shards, dk.get_generator().state), was_stopped, next(calls)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("name", WRITES)
def test_a_signal_leaves_the_old_or_the_new_values(mesh, stop_signals, name, number):
    if mesh.num_ranks > 1 or mesh.devices[0].kind != "cpu":
        pytest.skip("the number of Python calls must not depend on the rank or the device")
    write = WRITES[name]
    old, _, _ = state_after(lambda x, y: None, number, -1)
    state_after(write, number, -1)  # fills the caches
    new, _, calls = state_after(write, number, -1)
    assert old != new
    for at in range(0, calls, 3):
        state, was_stopped, made = state_after(write, number, at)
        assert was_stopped == (made > at)
        assert state in (old, new)


def test_a_floating_point_error_comes_after_the_whole_write(mesh):
    if mesh.devices[0].kind != "cpu":
        pytest.skip("GPUs raise no floating-point errors")
    x = dk.split_data(np.ones(12), 6)
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        x /= 0
    assert np.isinf(x.local()).all()


VIEW_WRITES = {
    "+=": lambda x, inner, row: x.__iadd__(1),
    "+= a row": lambda x, inner, row: x.__iadd__(row),
    "assignment": lambda x, inner, row: x.__setitem__(np.s_[1:], 2),
    "+= on a view": lambda x, inner, row: inner.__iadd__(1),
    "to a row": lambda x, inner, row: row.__setitem__(1, 5),
    "and a read": lambda x, inner, row: (x.__iadd__(1), inner + row),
}


@pytest.mark.parametrize("name", VIEW_WRITES)
def test_views_follow_their_base_after_a_signal(mesh, stop_signals, name):
    if mesh.num_ranks > 1 or mesh.devices[0].kind != "cpu":
        pytest.skip("the number of Python calls must not depend on the rank or the device")

    def run(at):
        x = dk.split_data(np.arange(8.0).reshape(4, 2)).copy()
        inner, row = x[1:-1], x[2]
        write = functools.partial(VIEW_WRITES[name], x, inner, row)
        was_stopped = is_stopped(write, signal.SIGINT, at, itertools.count())
        for _ in range(2):
            assert (inner.tolist(), row.tolist()) == (x.tolist()[1:-1], x.tolist()[2])
            x *= 3
        return was_stopped

    assert next(at for at in itertools.count() if not run(at)) > 10


@pytest.mark.parametrize("write", [dk.Tensor.__iadd__, lambda x, y: x.__setitem__(..., y)])
def test_a_signal_waits_for_all_parts_of_a_fused_write(mesh, stop_signals, write):
    if mesh.num_ranks > 1 or mesh.devices[0].kind != "cpu":
        pytest.skip("the number of Python calls must not depend on the rank or the device")

    def run(at):
        x, ones = (dk.split_data(np.full((80, 80), value), 1).copy() for value in (0.0, 1.0))
        y = dk.roll(ones, (3, 5), (0, 1)) * 1
        was_stopped = is_stopped(lambda: write(x, y), signal.SIGINT, at, itertools.count())
        assert np.unique(x.numpy()).tolist() in ([0], [1])
        return was_stopped

    assert next(at for at in itertools.count() if not run(at)) > 10


@pytest.mark.parametrize("has_own_history", [False, True])
def test_a_signal_never_leaves_new_values_with_the_old_gradient(
    mesh, stop_signals, has_own_history
):
    if mesh.num_ranks > 1 or mesh.devices[0].kind != "cpu":
        pytest.skip("the number of Python calls must not depend on the rank or the device")

    def run(at):
        w, x = dk.ones(4, requires_grad=True), dk.zeros(6, split=0)
        x = x[1:-1].detach() if has_own_history else x[1:-1].copy()
        x += w
        write = functools.partial(x[:2].__imul__, 3)
        was_stopped = is_stopped(write, signal.SIGINT, at, itertools.count())
        try:
            x.sum().backward()
        except RuntimeError:
            assert has_own_history and was_stopped
        else:
            assert w.grad.tolist() == x.tolist()
        return was_stopped

    # A signal can also come before `no_grad`, or its like, has put things back.
    assert next(at for at in itertools.count() if not contextvars.copy_context().run(run, at)) > 10


def test_a_signal_waits_for_all_tiles_of_a_stream(mesh, stop_signals, shared_tmp, monkeypatch):
    if mesh.num_ranks > 1 or mesh.devices[0].kind != "cpu":
        pytest.skip("the number of Python calls must not depend on the rank or the device")
    monkeypatch.setattr(streams, "TILE", 4)
    np.save(shared_tmp / "a.npy", np.ones(12))

    def run(at):
        x, ones = dk.zeros(12, split=0).copy(), dk.load(shared_tmp / "a.npy", lazy=True)
        write = functools.partial(x.__setitem__, ..., ones)
        was_stopped = is_stopped(write, signal.SIGINT, at, itertools.count())
        assert x.tolist() in ([0] * 12, [1] * 12)
        return was_stopped

    assert next(at for at in itertools.count(0, 7) if not run(at)) > 10
