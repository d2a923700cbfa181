"""Every case of tests/support/numpy_cases, against NumPy, on several layouts."""

import contextlib
import warnings

import numpy as np
import pytest
from numpy.testing.overrides import get_overridable_numpy_array_functions

import distkit as dk
from distkit.engine.toolkit.catalog import catalog
from distkit.engine.toolkit.declaration import declarations
from distkit.ops.interop.binding import stand_ins
from support.arrays import assert_close, assert_shards_fit, finite_differences
from support.numpy_cases import all_cases

CASES = all_cases()
NEWER_FUNCTIONS = {"unstack", "cumulative_sum", "cumulative_prod", "matvec", "vecmat"}


def placed(value, axis, case, *, is_even=False, first=1):
    """An input as a tensor: split along `axis`, or else its last axis, where the case allows."""
    if not isinstance(value, np.ndarray):
        return value
    axis = None if axis is None or not value.ndim else min(axis, value.ndim - 1)
    if axis is None or (case.splits is not None and axis not in case.splits):
        return dk.tensor(value)
    first = min(first, value.shape[axis])
    counts = None if is_even else [0, first, 0, value.shape[axis] - first]
    return dk.split_data(value, batch_axis=axis, counts=counts)


def arrangements(case):
    """The inputs replicated, split evenly, split with uneven and empty shards, and mixed."""
    inputs = case.inputs
    ranks = [a.ndim for a in inputs if isinstance(a, np.ndarray)]
    yield [placed(a, None, case) for a in inputs]
    if case.splits == ():
        return
    yield [placed(a, 0, case, is_even=True) for a in inputs]
    for axis in range(max(ranks)):
        yield [placed(a, axis, case, first=2 - i % 2) for i, a in enumerate(inputs)]
    if len(ranks) > 1:
        yield [placed(a, i or None, case) for i, a in enumerate(inputs)]
        yield [placed(a, None if i else 0, case) for i, a in enumerate(inputs)]


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def on_numpy(case, inputs):
    """On copies, since a call may write to its inputs."""
    return case.call(*(a.copy() if isinstance(a, np.ndarray) else a for a in inputs))


def assert_like(result, expected):
    for ours, theirs in zip(leaves(result), leaves(expected), strict=True):
        if isinstance(ours, dk.Tensor):
            magnitudes = np.abs(np.asarray(theirs) * 1.0)
            assert_close(ours, theirs, magnitudes.max(initial=1, where=np.isfinite(magnitudes)))
        else:
            assert not np.ndim(theirs) or type(theirs) is not np.ndarray, "a tensor was expected"
            np.testing.assert_equal(ours, theirs)


def is_inexact(value):
    return getattr(value, "dtype", np.dtype(bool)).kind in "fc"


def needs_grad(value):
    return getattr(value, "dtype", None) in (np.dtype(float), np.dtype(complex))


def probes_for(expected):
    """For each result that has a gradient, random weights; they are 0 where it is not finite."""
    rng, probes = np.random.default_rng(0), {}
    for place, leaf in enumerate(leaves(expected)):
        if is_inexact(leaf):
            probe = rng.normal(size=leaf.shape)
            probe = probe + 1j * rng.normal(size=leaf.shape) if leaf.dtype.kind == "c" else probe
            probes[place] = np.where(np.isfinite(leaf), probe, 0)
    return probes


def numerical_gradient(case, position, probes):
    def loss(array):
        results = leaves(on_numpy(case, [*before, array, *after]))
        return sum(np.vdot(p, np.where(p == 0, 0, results[i])).real for i, p in probes.items())

    before, after = case.inputs[:position], case.inputs[position + 1 :]
    return finite_differences(loss, case.inputs[position])


def assert_gradients(result, inputs, probes, wanted):
    for place, probe in probes.items():
        if (leaf := leaves(result)[place]).requires_grad:
            leaf.backward(probe, retain_graph=True)
    for position, expected in wanted.items():
        grad = inputs[position].grad
        grad = dk.zeros_like(inputs[position]) if grad is None else grad
        assert_shards_fit(grad)
        np.testing.assert_allclose(grad.numpy(), expected, 1e-5, 1e-6, strict=True)


def check_values(case):
    expected = on_numpy(case, case.inputs)
    probes = probes_for(expected) if case.grad else {}
    positions = [i for i, a in enumerate(case.inputs) if case.grad and needs_grad(a)]
    wanted = {position: numerical_gradient(case, position, probes) for position in positions}
    assert not case.grad or any(grad.any() for grad in wanted.values())
    for inputs in arrangements(case):
        for position in positions:
            inputs[position].requires_grad_()
        try:
            result = case.call(*inputs)
            assert_like(result, expected)
            assert_gradients(result, inputs, probes, wanted)
        except Exception as error:
            error.add_note(f"inputs: {inputs}")
            raise


def check_error(case):
    with pytest.raises(case.raises):
        on_numpy(case, case.inputs)
    for inputs in arrangements(case):
        with pytest.raises(case.raises) as raised:
            case.call(*inputs)
        assert "not implemented for tensors" not in str(raised.value)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_as_numpy(case):
    if lacking := NEWER_FUNCTIONS & set(case.call.__code__.co_names) - set(dir(np)):
        pytest.skip(f"this NumPy has no {', '.join(lacking)}")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # of NaNs and empty slices
        (check_error if case.raises else check_values)(case)


def named(functions):
    return {f"{fn.__module__}.{fn.__name__}" for fn in functions if not isinstance(fn, np.ufunc)}


@pytest.mark.filterwarnings("ignore")
def test_every_function_that_takes_tensors_has_a_case(monkeypatch):
    reached, dispatch = set(), dk.Tensor.__array_function__

    def noting(self, function, *call):
        result = dispatch(self, function, *call)
        reached.add(function)
        return result

    monkeypatch.setattr(dk.Tensor, "__array_function__", noting)
    for case in CASES:
        with contextlib.suppress(Exception):  # the case's own test judges it
            case.call(*next(arrangements(case)))
    taken = named(get_overridable_numpy_array_functions()) & named(stand_ins())
    assert ", ".join(sorted(taken - named(reached))) == ""
    # Of the 235 at NumPy's top level; those of linalg and fft come on top.
    assert sum(name.count(".") == 1 for name in taken) >= 170


def test_no_name_is_declared_twice():
    catalog()
    for kind in ("names", "methods", "numpy"):
        names = [name for declared in declarations for name in getattr(declared, kind)]
        assert {name for name in names if names.count(name) > 1} == set()
