"""A gradient never changes or vanishes unannounced where tensors meet plain arrays."""

import math
import warnings

import numpy as np
import pytest
import scipy.special

import distkit as dk
from support.arrays import assert_close

CONVERSIONS = {
    "list of elements": lambda c: np.array([c[0]]),
    "asarray": np.asarray,
    "scipy": scipy.special.softmax,
    "math": lambda c: math.sqrt(c[0]),
    "float of a split tensor": lambda c: float(dk.split_data(c)),
    "complex": lambda c: complex(c[0]),
    "assigned to an array": lambda c: np.zeros(1).__setitem__(slice(None), c),
    "assigned to an element": lambda c: np.zeros(1).__setitem__(0, c[0]),
    "tensor of a list": lambda c: dk.tensor([c[0], c[0]]),
    "split_and_load": lambda c: dk.split_and_load(c, ["cpu"]),
    "batches of a list": lambda c: dk.batches([c[0]], batch_size=1),
    "DLPack": np.from_dlpack,
}


def leaf(value):
    return dk.tensor(value, float, requires_grad=True)


@pytest.mark.parametrize("name", CONVERSIONS)
def test_a_conversion_warns_at_the_users_line(name):
    with pytest.warns(UserWarning, match="no gradient flows.*detach") as caught:
        CONVERSIONS[name](leaf([2]))
    assert {warning.filename for warning in caught} == {__file__}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CONVERSIONS)
def test_no_warning_where_no_gradient_could_flow(name):
    convert, c = CONVERSIONS[name], leaf([2])
    convert(c.detach())
    with dk.no_grad():
        convert(c)
    loss = c * c
    loss.backward()
    convert(loss)
    convert(loss / 10 + c)


@pytest.mark.filterwarnings("error")
def test_asking_for_the_value_does_not_warn():
    c = leaf(2.5)
    assert (c.item(), c.numpy(), c.tolist(), f"{c:.1f}") == (2.5, 2.5, 2.5, "2.5")
    assert (int(c), round(c), bool(c)) == (2, 2, True)


def test_a_retained_graph_still_warns():
    loss = leaf(2) ** 2
    loss.backward(retain_graph=True)
    with pytest.warns(UserWarning, match="no gradient flows"):
        assert float(loss) == 4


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
