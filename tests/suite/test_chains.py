"""Random chains of ops on random layouts: NumPy judges values and errors, PyTorch gradients."""

import os
import warnings

import numpy as np
import pytest

import distkit as dk
from support import chains
from support.arrays import assert_close, assert_same, random_split

# Raise it to search further than CI does.
ROUNDS = int(os.environ.get("CHAIN_ROUNDS", "1"))
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def seeds(group, each):
    return range(group * each * ROUNDS, (group + 1) * each * ROUNDS)


def check_step(rng, step, a, x):
    """Returns the step's result from both libraries, or its inputs if NumPy refuses it."""
    others = [random_split(rng, o) if rng.random() < 0.7 else o for o in step.others]
    try:
        with warnings.catch_warnings(action="error", category=DeprecationWarning):
            expected = np.asarray(step.run(np, a, *step.others))
    except DeprecationWarning:
        return a, x
    except (ValueError, IndexError, TypeError) as error:
        with pytest.raises(
            next(k for k in type(error).__mro__ if not k.__name__.startswith(("_", "UF")))
        ):
            step.run(dk, x, *others)
        return a, x
    if expected.size > 5000 or expected.ndim > 6:
        return a, x
    result = step.run(dk, x, *others)
    if step.torch:
        sizes = [np.abs(v[np.isfinite(v)].astype(complex)).max(initial=1) for v in (a, expected)]
        assert_close(result, expected, 4 * max(sizes))
    else:
        assert_same(result, expected)
    assert_same(x, a)
    # Rounding may differ, so the next step starts from distkit's values.
    return result.numpy(), result


@pytest.mark.parametrize("group", range(4))
def test_values_dtypes_and_errors_match_numpy(group):
    for seed in seeds(group, 50):
        rng = np.random.default_rng([1, seed])
        a = chains.random_array(rng, chains.random_shape(rng), chains.pick(rng, chains.DTYPES))
        x = random_split(rng, a)
        for _ in range(5):
            step = chains.pick(rng, chains.MOVEMENTS + chains.ARITHMETIC)(rng, a)
            try:
                a, x = check_step(rng, step, a, x)
            except BaseException as error:
                error.add_note(
                    f"seed {seed}: {step.text} on {x.dtype} {x.shape} {x.split} {x.counts}"
                )
                raise


def tracked(rng, array, leaves, torch):
    ours, theirs = random_split(rng, array), torch.tensor(array)
    if array.dtype.kind in "fc":
        leaves.append((ours.requires_grad_(), theirs.requires_grad_()))
    return ours, theirs


def run_chain(torch, rng, makers):
    """A random chain's result in distkit and in PyTorch, and the pairs of their leaves."""
    start, steps = chains.random_chain(rng, ["float64", "float64", "complex128"], makers)
    leaves = []
    x, t = tracked(rng, start, leaves, torch)
    for step in steps:
        pairs = [tracked(rng, other, leaves, torch) for other in step.others]
        x = step.run(dk, x, *(ours for ours, _ in pairs))
        t = chains.run_in_torch(torch, step, t, [theirs for _, theirs in pairs]).reshape(x.shape)
    return x, t, leaves


def assert_gradient(grad, leaf, expected):
    assert (grad.split, grad.counts) == (leaf.split, leaf.counts)
    expected = expected.detach().resolve_conj().numpy()
    assert_close(grad, expected, 100 * np.abs(expected).max(initial=1))


def check_gradients(torch, rng, makers):
    x, t, leaves = run_chain(torch, rng, makers)
    probe = chains.random_array(rng, x.shape, x.dtype)
    x.backward(probe)
    t.backward(torch.tensor(probe))
    for ours, theirs in leaves:
        assert_gradient(ours.grad, ours, theirs.grad)


def hessian_times(lib, grad, result, leaves, probe, directions):
    """Of a loss that is not linear, so that even a movement's adjoint is differentiated."""
    loss = lib.real(result * lib.conj(result) * probe + result * result).sum()
    loss = loss + sum(lib.real(leaf * leaf).sum() for leaf in leaves)  # so every slope varies
    slopes = grad(loss, leaves, create_graph=True)
    along = sum(lib.real(slope * direction).sum() for slope, direction in zip(slopes, directions))
    return (*slopes, *grad(along, leaves))


def check_hessians(torch, rng, makers):
    x, t, pairs = run_chain(torch, rng, makers)
    ours, theirs = zip(*pairs)
    probe, *directions = (chains.random_array(rng, a.shape, a.dtype) for a in (x, *ours))
    found = hessian_times(dk, dk.grad, x, ours, probe, directions)
    probe, *directions = map(torch.tensor, (probe, *directions))
    expected = hessian_times(torch, torch.autograd.grad, t, theirs, probe, directions)
    for grad, leaf, wanted in zip(found, ours * 2, expected, strict=True):
        assert_gradient(grad, leaf, wanted)


@pytest.mark.parametrize("check", [check_gradients, check_hessians])
@pytest.mark.parametrize("group", range(4))
def test_derivatives_match_pytorch(group, check):
    torch = pytest.importorskip("torch")
    for seed in seeds(group, 35):
        try:
            check(torch, np.random.default_rng([2, seed]), chains.MOVEMENTS + chains.ARITHMETIC)
        except BaseException as error:
            error.add_note(f"seed {seed}")
            raise


@pytest.mark.parametrize("maker", dict.fromkeys(chains.MOVEMENTS), ids=lambda maker: maker.__name__)
def test_each_movement_agrees_with_its_adjoint(maker):
    """<move(inputs), probe> is <inputs, adjoint(probe)>; exactly, on whole numbers."""
    for seed in seeds(0, 10):
        rng = np.random.default_rng([3, seed])
        start, steps = chains.random_chain(rng, ["float64"], [maker], length=1)
        for step in steps:
            arrays = [np.round(a * 9) if a.dtype == float else a for a in (start, *step.others)]
            inputs = [
                random_split(rng, np.asarray(a)).requires_grad_(a.dtype == float) for a in arrays
            ]
            moved = step.run(dk, *inputs)
            probe = rng.integers(-9, 9, moved.shape).astype(float)
            moved.backward(probe)
            pulled = sum((x.numpy() * x.grad.numpy()).sum() for x in inputs if x.requires_grad)
            assert (moved.numpy() * probe).sum() == pulled, f"seed {seed}: {step.text}"
