"""A whole program in distkit and in a peer: how a row is declared, checked and timed."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

import distkit as dk
from harness.workloads import require


class Program(NamedTuple):
    """The same computation twice, as functions of the arrays `split` and then `whole`.

    distkit gets `split` cut along axis 0 and `whole` replicated, and the peer gets one rank's rows
    of `split`. Both return an array or a tuple of arrays. `tolerance` is relative to the largest
    value of each. With `shared=False` the peer is timed on all the rows.
    """

    ours: Callable
    theirs: Callable
    split: Sequence[np.ndarray]
    whole: Sequence[np.ndarray] = ()
    tolerance: float = 0
    shared: bool = True


class Row(NamedTuple):
    title: str
    peer: str
    target: float | None
    build: Callable[["Data"], Program]


ROWS: dict[str, Row] = {}


def row(title, peer, target=None):
    """Declare a row, named after a function that takes `Data` and returns a `Program`."""

    def declare(build):
        ROWS[build.__name__] = Row(title, peer, target, build)
        return build

    return declare


class Data:
    """Seeded inputs, the same on every rank."""

    def __init__(self, shrink):
        self.shrink, self.generator = shrink, np.random.default_rng(0)

    def rows(self, count, least=8):
        """`count`, or fewer in a shrunken run."""
        return max(count // self.shrink, least)

    def values(self, *shape, dtype=np.float32):
        """Uniform between -0.5 and 0.5."""
        return self.generator.random(shape, dtype) - 0.5


def with_gradients(function, wanted=None):
    """`function`, then backward from its result. For distkit and PyTorch, which spell it alike.

    Returns the result and the gradients of the first `wanted` arguments, by default all. A result
    that is no scalar is its own incoming gradient, as for the loss `(result**2).sum() / 2`.
    """

    def run(*arrays):
        leaves = [array.detach().requires_grad_() for array in arrays[:wanted]]
        result = function(*leaves, *arrays[len(leaves) :])
        result.backward(result.detach() if result.ndim else None)
        return result.detach(), *(leaf.grad for leaf in leaves)

    return run


def _as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


def _on_numpy(function, arrays):
    return lambda: function(*arrays)


def _on_torch(function, arrays):
    import torch

    tensors = [torch.from_numpy(array) for array in arrays]
    return lambda: function(*tensors)


def _on_jax(function, arrays):
    import jax

    jax.config.update("jax_enable_x64", any(array.dtype == np.float64 for array in arrays))
    compiled, placed = jax.jit(function), jax.device_put(arrays)
    return lambda: jax.block_until_ready(compiled(*placed))


# A peer's package, and what binds its function to NumPy arrays as a call that finishes its work.
PEERS = {
    "NumPy": ("numpy", _on_numpy),
    "SciPy": ("scipy", _on_numpy),
    "PyTorch": ("torch", _on_torch),
    "JAX": ("jax", _on_jax),
}


def compare(found, wanted, tolerance):
    for ours, theirs in zip(found, map(np.asarray, wanted), strict=True):
        require(ours.shape == theirs.shape, f"the shape is {ours.shape}, not {theirs.shape}")
        if not np.array_equal(ours, theirs):
            error = np.abs(ours.astype(complex) - theirs).max() / np.abs(theirs).max()
            require(error <= tolerance, f"values are off by {error:.2g} of the largest")


def checked_runs(entry, shrink, comm):
    """The two calls to time, once distkit's result equals the peer's on the whole arrays."""
    program, bind = entry.build(Data(shrink)), PEERS[entry.peer][1]
    tensors = [*map(dk.split_data, program.split), *map(dk.tensor, program.whole)]
    arrays = [array.copy() for array in (*program.split, *program.whole)]
    found = [tensor.numpy() for tensor in _as_tuple(program.ours(*tensors))]
    compare(found, _as_tuple(bind(program.theirs, arrays)()), program.tolerance)
    if program.shared:
        shares = [np.array_split(array, comm.size)[comm.rank].copy() for array in program.split]
        arrays = [*shares, *program.whole]
    return {
        "distkit": lambda: [tensor.local_shards for tensor in _as_tuple(program.ours(*tensors))],
        "peer": bind(program.theirs, arrays),
    }
