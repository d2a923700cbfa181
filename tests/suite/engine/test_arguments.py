"""No argument is ignored: each gives NumPy's result, NumPy's error, or a warning."""

import numpy as np
import pytest

import distkit as dk
from distkit.ops.elementwise import derivatives
from support.arrays import assert_same, layouts

INTS = np.arange(1, 6)


@pytest.mark.parametrize(
    ("name", "extra", "dtype"), [("divmod", [2], "f8"), ("divmod", [2], "f4"), ("modf", [], "f4")]
)
def test_dtype_of_two_results(name, extra, dtype):
    for x in layouts(INTS):
        results = getattr(dk, name)(x, *extra, dtype=dtype)
        for result, expected in zip(results, getattr(np, name)(INTS, *extra, dtype=dtype)):
            assert_same(result, expected)


def _bytes(x):
    return x.astype("u1").reshape(1, -1)


def _assign(x, value):
    x[1] = value


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda xp, x: xp.add(x, np.ones(5), casting="no"), TypeError),
        (lambda xp, x: xp.sqrt(x, casting="equiv"), TypeError),
        (lambda xp, x: xp.divmod(x, np.ones(5), casting="no"), TypeError),
        (lambda xp, x: xp.add(x, 1, casting="sometimes"), ValueError),
        (lambda xp, x: xp.add(x, 1, out=(x, x)), ValueError),
        (lambda xp, x: xp.divmod(x, 2.0, out=(x * 1.0, x)), TypeError),
        (lambda xp, x: xp.pad(x, 1, constant_values=np.nan), ValueError),
        (lambda xp, x: xp.pad(x, 1, constant_values=(0, np.inf)), OverflowError),
        (lambda xp, x: xp.pad(x, 1, constant_values=1e30), OverflowError),
        (lambda xp, x: xp.pad(_bytes(x), 1, constant_values=((1, 2), (3, 300))), OverflowError),
        (lambda xp, x: xp.roll(x, [[1, 2]], 0), ValueError),
        (lambda xp, x: _assign(x, np.float32("nan")), ValueError),
    ],
)
def test_numpys_errors(call, error):
    for xp, x in ((np, INTS.copy()), (dk, dk.split_data(INTS))):
        with pytest.raises(error):
            call(xp, x)


def test_arguments_that_numpy_accepts():
    x = dk.split_data(INTS)
    assert_same(dk.add(x, x, casting="no"), 2 * INTS)
    ends = (2.7, -1.5)
    assert_same(dk.pad(x, 1, constant_values=ends), np.pad(INTS, 1, constant_values=ends))


def test_constants_that_pad_cannot_use():
    with pytest.raises(ValueError, match="takes no constant_values"):
        dk.pad(INTS, 1, "edge", constant_values=7)
    with pytest.warns(np.exceptions.ComplexWarning):
        dk.pad(np.ones(2), 1, constant_values=1j)


@pytest.mark.parametrize("out", [np.ones((2, 2)), np.ones((2, 2), int)])
def test_a_refused_out_names_the_op(out):
    a, out = dk.ones((2, 2), split=0), dk.tensor(out) if out.dtype == int else out
    with pytest.raises(TypeError, match=r"^matmul: "):
        dk.matmul(a, a, out=out)
    with pytest.raises(TypeError, match=r"^clip: "):
        dk.clip(a, 0, 1, out=out)


def test_a_missing_rule_is_an_error(monkeypatch):
    monkeypatch.delitem(derivatives.RULES, "sin")
    x = dk.ones(3, split=0, requires_grad=True)
    with pytest.raises(NotImplementedError, match="sin has no derivative"):
        dk.sin(x)
    assert dk.sin(x.detach()).shape == (3,)


def test_every_ufunc_with_a_float_result_has_a_rule():
    x = dk.full(2, 0.5, requires_grad=True)
    for name in (name for name in dk.__all__ if isinstance(getattr(np, name, None), np.ufunc)):
        twin = getattr(np, name)
        if not twin.signature and any(
            loop.startswith("d" * twin.nin + "->") for loop in twin.types
        ):
            with np.errstate(all="ignore"):
                results = getattr(dk, name)(*[x] * twin.nin)
            for y in results if twin.nout > 1 else [results]:
                assert y.requires_grad == (y.dtype.kind == "f")
    (dk.round(x) + dk.floor(x) + x // 2).sum().backward()
    assert_same(x.grad, np.zeros(2))
