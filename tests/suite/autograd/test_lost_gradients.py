"""A gradient never changes or vanishes unannounced where tensors meet plain arrays."""

import math
import warnings

import numpy as np
import pytest
import scipy.special

import distkit as dk
from support.arrays import assert_close

TO_ARRAYS = {
    "list of elements": lambda c: np.array([c[0]]),
    "asarray": np.asarray,
    "scipy": scipy.special.softmax,
    "assigned to an array": lambda c: np.zeros(1).__setitem__(slice(None), c),
    "tensor of a list": lambda c: dk.tensor([c[0], c[0]]),
    "split_and_load": lambda c: dk.split_and_load(c, ["cpu"]),
    "batches of a list": lambda c: dk.batches([c[0]], batch_size=1),
    "DLPack": np.from_dlpack,
}
TO_NUMBERS = {
    "math": lambda c: math.sqrt(c[0]),
    "math of a result": lambda c: math.sqrt((c * c).sum()),
    "float of a split tensor": lambda c: float(dk.split_data(c)),
    "complex": lambda c: complex(c[0]),
    "assigned to an element": lambda c: np.zeros(1).__setitem__(0, c[0]),
}
CONVERSIONS = TO_ARRAYS | TO_NUMBERS


def leaf(value):
    return dk.tensor(value, float, requires_grad=True)


@pytest.mark.parametrize("name", TO_ARRAYS)
def test_a_conversion_to_an_array_is_refused(name):
    with pytest.raises(BufferError if name == "DLPack" else RuntimeError, match=r"detach.*item"):
        TO_ARRAYS[name](leaf([2]))


@pytest.mark.parametrize("ask", [lambda y, c: y.backward(), dk.grad])
@pytest.mark.parametrize("name", TO_NUMBERS)
def test_a_number_that_may_have_gone_into_the_result_is_refused(name, ask):
    c = leaf([2])
    TO_NUMBERS[name](c)
    y = (3 * c).sum()
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"test_lost_gradients.py:\d+.*item.*detach"):
            ask(y, c)
    assert c.grad is None
    (c * c.item()).sum().backward()  # the mended program
    assert c.grad.tolist() == [2]


def test_a_number_is_refused_inside_recompute():
    w = leaf(4)
    with pytest.raises(RuntimeError, match="plain number"):
        dk.recompute(lambda v: v * math.sqrt(v), w).backward()


def test_a_number_outlasts_the_pass_of_another_loss():
    w = leaf(4)
    first = w * w
    float(first)
    root = math.sqrt(w)
    first.backward()
    with pytest.raises(RuntimeError, match="plain number"):
        (w * root).backward()


@pytest.mark.filterwarnings("error")
def test_a_training_loop_may_log_its_loss_and_the_parts_of_it():
    w, x, log = leaf(1), dk.arange(4.0, split=0), []
    for _ in range(2):
        for _ in range(2):  # the gradients accumulate
            misses = x * w
            fit, penalty = misses.sum(), w * w
            loss = fit + penalty
            log += float(loss), float(fit), float(penalty), float(misses.max())
            loss.backward()
            log.append(float(loss))
        log.append(float(w))
        with dk.no_grad():
            w -= w.grad / 8
        w.grad = None
    assert (log[:5], w.item()) == ([7, 6, 1, 3, 7], -2)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONVERSIONS)
def test_no_refusal_where_no_gradient_could_flow(name):
    convert, c = CONVERSIONS[name], leaf([2])
    convert(c.detach())
    with dk.no_grad():
        convert(c)
    loss = c * c
    loss.backward()
    convert(loss)
    convert(loss / 10 + c)
    (3 * c).backward()
    assert c.grad.tolist() == [7]


@pytest.mark.filterwarnings("error")
def test_asking_for_the_value_is_deliberate():
    c = leaf(2.5)
    assert (c.item(), c.numpy(), c.tolist(), f"{c:.1f}") == (2.5, 2.5, 2.5, "2.5")
    assert (int(c), round(c), bool(c)) == (2, 2, True)
    assert c.local().item() == c.local_shards[0].item() == dk.tensor(c).item() == 2.5
    (c * c.item()).backward()
    assert c.grad.item() == 2.5


def test_a_retained_graph_is_still_refused():
    loss = leaf(2) ** 2
    loss.backward(retain_graph=True)
    with pytest.raises(RuntimeError, match="detach"):
        np.asarray(loss)


def test_a_split_tensor_is_not_exported():
    with pytest.raises(BufferError, match="all shards together") as caught:
        np.from_dlpack(dk.ones(4, split=0))
    assert not isinstance(caught.value, TypeError)


def test_split_data_of_a_list_passes_gradients():
    c = leaf(2)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        (dk.split_data([c, 3 * c, 1.0]) * c).sum().backward()
    assert c.grad.item() == 8 * 2 + 1


def _assigned(pair, array):
    x = dk.zeros(2, split=0)
    x[[1, 0]] = array[::-1]
    return x * pair


KEEPERS = {
    "matmul": dk.matmul,
    "matmul, array first": lambda pair, array: dk.matmul(array, pair),
    "dot": dk.dot,
    "dot of a tuple": lambda pair, array: dk.dot(tuple(pair), array),
    "tensordot": lambda pair, array: dk.tensordot([pair], array, 1),
    "multiply": dk.multiply,
    "assignment": _assigned,
}


@pytest.mark.parametrize("name", KEEPERS)
def test_the_tape_keeps_an_arrays_earlier_values(name):
    a, b, array = leaf(1), leaf(2), np.array([3.0, 4.0])
    y = KEEPERS[name]([a, b], array)
    array[:] = 0
    y.sum().backward()
    assert_close(dk.stack([a.grad, b.grad]), [3.0, 4.0])


def test_a_leaf_that_reaches_the_loss_only_as_a_number_has_no_silent_none():
    v, w, unused = (dk.tensor(4.0, requires_grad=True) for _ in range(3))
    loss = v * math.sqrt(w)
    assert w.grad is None
    loss.backward()
    assert (v.grad.item(), unused.grad) == (2, None)
    with pytest.raises(RuntimeError, match=r"did not reach this leaf.*item\(\)"):
        w.grad  # noqa: B018
