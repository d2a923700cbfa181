"""The table of tests/support/numpy_cases again: on every dtype, and in search of lost gradients.

The suite has run each case on every layout. Here one uneven layout will do.
"""

import numpy as np
import pytest
from ml_dtypes import bfloat16
from suite.test_numpy_functions import CASES, NEWER_FUNCTIONS, leaves, on_numpy, placed

import distkit as dk
from distkit.ops.counting import distinct

pytestmark = pytest.mark.filterwarnings("ignore")

USABLE = [
    case
    for case in CASES
    if not case.raises and not NEWER_FUNCTIONS & set(case.call.__code__.co_names) - set(dir(np))
]
DTYPES = [np.dtype(code) for code in "?bhilBHILefdFD"] + [np.dtype(bfloat16)]
TOLERANCES = {"bfloat16": 4e-2, "float16": 1e-2, "float32": 2e-4, "complex64": 2e-4}
# Calls, and the kinds of dtype on which the two libraries need not agree.
UNSETTLED = {
    ("argpartition",): "biu",  # whole numbers tie, and NumPy's order of ties is not defined
    ("unwrap",): "u",  # NumPy's differences wrap around
    ("subtract", "slice"): "u",  # NumPy's `at` takes uint64 less 1 through a negative float
    ("eig",): "biufV",  # ours is always complex
    ("qr", "svd", "pinv"): "biu",  # of an empty matrix, NumPy's pinv has the integer dtype
    ("median", "nanquantile"): "b",  # NumPy refuses bools only if there are any
    ("pinv", "matrix_rank"): "fc",  # the cut lies below single precision's rounding
    ("sort", "uint64"): "V",  # a negative float has no defined value as an unsigned integer
    ("common_type",): "V",  # NumPy refuses bfloat16 too
    # We refuse complex coordinates, where NumPy drops or orders their imaginary parts.
    **dict.fromkeys([("histogram",), ("histogram2d",), ("histogram_bin_edges",), ("interp",)], "c"),
}


@pytest.fixture(autouse=True)
def mesh():
    return dk.init(seed=0)


def is_array(value, kinds):
    return isinstance(value, np.ndarray) and value.dtype.kind in kinds


def converted(array, dtype):
    """Whole numbers are made from floats so that they differ, and so that any dtype holds them."""
    array = array if dtype.kind == "c" else array.real
    if dtype.kind in "biu" and array.dtype.kind == "f":
        array = np.nan_to_num(array * 3, nan=1, posinf=9, neginf=-9).clip(-100, 100).round()
        array = array > 0 if dtype.kind == "b" else array
    return (abs(array) if dtype.kind == "u" else array).astype(dtype)


def inputs_as(case, dtype):
    """The inputs with their data as `dtype`. Beside floats, integers are indices, and stay."""
    kinds = "fc" if any(is_array(a, "fc") for a in case.inputs) else "iu"
    return [converted(a, dtype) if is_array(a, kinds) else a for a in case.inputs]


def widened(value):
    """NumPy does not know that bfloat16 is a float, so float32 gives the expected values."""
    return value.astype(np.float32) if getattr(value, "dtype", None) == bfloat16 else value


def tensors(case, inputs):
    return [placed(a, 0, case, first=2) for a in inputs]


def assert_like(ours, theirs, dtype):
    if not isinstance(ours, dk.Tensor):
        if dtype != bfloat16:
            np.testing.assert_equal(ours, theirs)
        return
    ours, theirs = widened(ours.numpy()), np.asarray(theirs)
    assert ours.shape == theirs.shape
    assert ours.dtype.kind == theirs.dtype.kind if dtype == bfloat16 else ours.dtype == theirs.dtype
    if theirs.dtype.kind not in "fc":
        return np.testing.assert_array_equal(ours, theirs)
    tolerance = max(TOLERANCES.get(each.name, 1e-9) for each in (dtype, theirs.dtype))
    scale = float(abs(theirs).max(initial=1, where=np.isfinite(theirs)))
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance * scale)


def check_as(case, dtype):
    called = set(case.call.__code__.co_names)
    if any(dtype.kind in kinds and called.issuperset(names) for names, kinds in UNSETTLED.items()):
        return
    inputs = inputs_as(case, dtype)
    try:
        expected = on_numpy(case, [widened(a) for a in inputs])
    except (TypeError, ValueError, IndexError, ArithmeticError):
        return  # NumPy has no answer for this dtype
    for ours, theirs in zip(
        leaves(case.call(*tensors(case, inputs))), leaves(expected), strict=True
    ):
        assert_like(ours, theirs, dtype)


def failures(check, *arguments):
    """One line for each case that fails, so that a run shows them all."""
    found = []
    for case in USABLE:
        try:
            check(case, *arguments)
        except Exception as error:
            found.append(
                f"{case.name}: {type(error).__name__} {' '.join(str(error).split())[:300]}"
            )
    return "\n".join(found)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_case_on(dtype):
    if found := failures(check_as, dtype):
        pytest.fail(found, pytrace=False)


def check_recorded(case):
    if case.grad or not any(is_array(a, "fc") for a in case.inputs):
        return
    nudged = [a * (1 + 1e-4) if is_array(a, "fc") else a for a in case.inputs]
    before, after = (leaves(on_numpy(case, inputs)) for inputs in (case.inputs, nudged))
    inputs = tensors(case, case.inputs)
    for given, x in zip(case.inputs, inputs):
        if is_array(given, "fc"):
            x.requires_grad_()
    try:
        results = leaves(case.call(*inputs))
    except (TypeError, RuntimeError) as error:
        assert "detach" in str(error) or "no_grad" in str(error), error
        return
    for place, (result, old, new) in enumerate(zip(results, before, after)):
        if is_array(np.asarray(old), "fc") and not np.array_equal(old, new, equal_nan=True):
            assert result.requires_grad, f"result {place} has no gradient"


def test_a_result_that_follows_its_input_has_a_gradient_or_is_refused():
    if found := failures(check_recorded):
        pytest.fail(found, pytrace=False)


def test_unique_rows_take_a_few_sorts_however_long_they_are(monkeypatch):
    sorts, plain = [], distinct.distinct
    monkeypatch.setattr(distinct, "distinct", lambda *given: sorts.append(1) or plain(*given))
    rows = np.random.default_rng(0).normal(size=(3, 512))[[0, 1, 2, 0]]
    found = dk.unique(dk.split_data(rows, 2), axis=0)
    np.testing.assert_array_equal(found.numpy(), np.unique(rows, axis=0))
    assert len(sorts) < 30
