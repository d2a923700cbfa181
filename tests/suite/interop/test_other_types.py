"""Tensors beside other libraries' types, and under their probing."""

import inspect
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse
import scipy.special

import distkit as dk
from support.arrays import assert_close, assert_same, layouts

SQUARE = np.array([[1.0, 2], [3, 4]])


class Reflecting:
    def __radd__(self, other):
        return "mine"

    __rmatmul__ = __gt__ = __radd__


class OptingOut(Reflecting):
    __array_ufunc__ = None

    def __array__(self, dtype=None, copy=None):
        return np.ones(2)


class Duck:
    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return ufunc.__name__

    def __array_function__(self, func, types, args, kwargs):
        return func.__name__


class GuardedDuck(Duck):
    def __array__(self, dtype=None, copy=None):
        raise TypeError("no implicit conversion")


class Labelled(Duck):
    """As a pandas Series: it has the protocols, and can be read too."""

    def __array__(self, dtype=None, copy=None):
        return np.array([3.0, 4.0])


@pytest.mark.parametrize("other", [Reflecting(), OptingOut()])
def test_operators_defer(other):
    for x in layouts(np.ones(2)):
        assert (x + other, x @ other, x < other) == ("mine",) * 3


@pytest.mark.parametrize("duck", [Duck(), GuardedDuck()])
def test_numpys_protocols_defer(duck):
    for x in layouts(np.ones(2)):
        assert (x + duck, duck * x, np.add(x, duck)) == ("add", "multiply", "add")
        assert (np.negative(x, out=duck), np.add.outer(x, duck)) == ("negative", "add")
        assert (np.concatenate([x, duck]), np.kron(x, duck)) == ("concatenate", "kron")


def test_what_can_be_read_is_an_array_and_keeps_the_gradient():
    w = dk.ones(2, split=0, requires_grad=True)
    (w * Labelled()).sum().backward()
    assert_same(w.grad, np.array([3.0, 4.0]))
    assert np.is_busday(w, out=Labelled()) == "is_busday"  # which distkit lacks


def test_an_unusable_operand_is_named():
    x = dk.ones(2, split=0)
    with pytest.raises(TypeError, match="Fraction"):
        _ = x == Fraction(1)
    with pytest.raises(TypeError, match="Reflecting"):
        x += Reflecting()
    with pytest.raises(TypeError, match=r"scipy\.csr_array.*toarray"):
        dk.matmul(scipy.sparse.csr_array(SQUARE), x)


def test_a_sparse_matrix_multiplies_a_tensor():
    sparse = scipy.sparse.csr_array(SQUARE)
    np.testing.assert_array_equal(dk.tensor(SQUARE) @ sparse, SQUARE @ SQUARE)
    np.testing.assert_array_equal(sparse @ dk.tensor(SQUARE), SQUARE @ SQUARE)
    x = dk.split_data(SQUARE)
    for product in (sparse @ x, x @ sparse, scipy.sparse.csr_matrix(SQUARE) * x):
        assert_close(product, SQUARE @ SQUARE)
    with pytest.raises(TypeError, match=r"csr_array.*toarray"):
        x * sparse


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_star_with_a_matrix_is_the_matrix_product():
    matrix = np.matrix(SQUARE.T)
    for x in layouts(SQUARE):
        assert_close(matrix * x, matrix * SQUARE)
        assert_close(x * matrix, SQUARE * matrix)
        assert_close(x[0] * matrix, SQUARE[0] * matrix)
        assert_close(matrix * x.sum(), matrix * SQUARE.sum())


def test_torch_reads_a_copy_of_a_replicated_tensor():
    torch = pytest.importorskip("torch")
    x = dk.tensor(SQUARE)
    theirs = torch.as_tensor(x)
    theirs += 1
    assert (theirs.tolist(), x.tolist()) == ((SQUARE + 1).tolist(), SQUARE.tolist())
    with pytest.raises(BufferError, match=r"x\.numpy\(\)"):
        torch.as_tensor(dk.split_data(x))


def test_nothing_writes_to_an_exported_copy():
    with pytest.raises(BufferError):
        np.from_dlpack(dk.ones(2), copy=False)
    with pytest.raises(TypeError, match="not on Tensor"):
        dk.all_reduce([dk.ones(2)])


def test_one_rank_may_probe_attributes(mesh):
    x = dk.split_data(SQUARE * 1j).requires_grad_()
    if mesh.rank == 0:
        assert all(hasattr(x, name) for name in ("real", "imag", "T"))
        inspect.getmembers(x)
    x.imag.T.sum().backward()
    assert_same(x.grad, np.full((2, 2), 1j))


@pytest.mark.parametrize("call", [np.emath.sqrt, np.is_busday])
def test_advice_for_a_missing_function_gives_numpys_answer(call):
    values = np.array([3.0, 1, 4, 1, 0])
    x = dk.split_data(values, 2)
    with pytest.raises(TypeError, match=r"on x\.numpy\(\)") as caught:
        call(x)
    assert "map_shards" not in str(caught.value)


def test_map_shards_is_advised_for_an_elementwise_function():
    with pytest.raises(TypeError, match="map_shards"):
        scipy.special.erf(dk.ones(2, split=0))
