"""A ufunc's `where=`: masked elements are not computed, and their gradient is 0."""

import numpy as np
import pytest

import distkit as dk
from support.arrays import assert_close, assert_gradients, assert_same, layouts

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
A = np.array([4.0, 0.0, 1.0])


@pytest.mark.parametrize("with_out", [False, True])
def test_masked_elements_get_no_gradient(with_out):
    for x in layouts(A):
        for out in layouts(np.zeros(3)) if with_out else [None]:
            x.requires_grad_().grad = None
            counts = (x if out is None else out).counts
            y = dk.divide(1.0, x, out=out, where=x != 0)
            assert y.counts == counts
            assert_same(y, np.array([0.25, 0, 1]))
            y.sum().backward()
            assert_same(x.grad, np.array([-1 / 16, 0, -1]))


@pytest.mark.parametrize(
    ("name", "operands", "dtype", "options"),
    [
        ("log", [A], "f8", {}),
        ("arctanh", [np.array([0.5, 1, 0])], "f4", {}),
        ("greater", [A, 2], "?", {}),
        ("divide", [9.0, A], "i8", {"casting": "unsafe"}),
        ("floor_divide", [7, A.astype("i2")], "i2", {}),
        ("power", [2, np.array([3, -1, 0])], "i8", {}),
        ("add", [np.array([1.5, np.nan, 2]), 1], "i4", {"casting": "unsafe", "dtype": "i4"}),
        ("add", [1, 2], "i8", {}),
    ],
)
def test_values_are_numpys_without_warnings(name, operands, dtype, options):
    before = np.ones(3, dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(*operands, out=before.copy(), where=A != 0, **options)
    for out in layouts(before):
        inputs = [dk.split_data(x) if np.ndim(x) else x for x in operands]
        held = dk.asarray(out, copy=True)
        assert getattr(dk, name)(*inputs, out=out, where=A != 0, **options) is out
        assert_close(out, expected)
        assert_same(held, before)


def test_large_integers_in_out_are_left_alone():
    out = dk.full(3, 2**62 + 1, split=0)
    dk.add(A, 1, out=out, where=A != 0, casting="unsafe")
    assert_same(out, np.array([5, 2**62 + 1, 2]))


def test_gradients_of_broadcast_operands_and_of_out():
    rng = np.random.default_rng(0)
    for mask in (np.array([True, False, True]), rng.random((4, 3)) < 0.5, np.bool_(False)):
        for _ in range(4):
            assert_gradients(
                lambda a, b, c, m=mask: dk.multiply(a, b, out=c.copy(), where=m),
                lambda a, b, c, m=mask: np.multiply(a, b, out=c.copy(), where=m),
                [rng.normal(size=shape) for shape in [(4, 1), (3,), (4, 3)]],
                rng,
            )


def test_two_results_single_numbers_and_a_mask_that_is_out():
    quotient, rest = dk.divmod(9.0, dk.split_data(A), where=A != 0)
    assert (quotient.tolist(), rest.tolist()) == ([2, 0, 9], [1, 0, 0])
    assert [dk.log(dk.tensor(v), where=v > 0).item() for v in (0.0, 1.0)] == [0, 0]
    mask = dk.split_data(A != 0)
    dk.greater(A, 2, out=mask, where=mask)
    assert mask.tolist() == [True, False, False]
