"""The rows of the side-by-side benchmark: their targets, and how their results are checked."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from harness.inputs import RATE, WINDOW


class WrongResult(Exception):
    pass


def require(condition, complaint):
    if not condition:
        raise WrongResult(complaint)


def _places(pieces, shape, axis, comm, dtype="float32"):
    """Each block with its index in the whole, once the blocks are known to make up `shape`."""
    require(pieces.axis == axis, f"split along {pieces.axis}, not {axis}")
    require(all(block.dtype == dtype for block in pieces.blocks), f"not {dtype}")
    shapes = comm.allgather([block.shape for block in pieces.blocks])
    everyone = [one for rank in shapes for one in rank]
    if axis is None:
        require(all(shapes) and set(everyone) == {shape}, f"copies of {shapes}, not {shape}")
        return [(block, ...) for block in pieces.blocks]
    lengths = [one[axis] for one in everyone]
    wanted = [(*shape[:axis], length, *shape[axis + 1 :]) for length in lengths]
    fits = len(lengths) == 2 and sum(lengths) == shape[axis] and everyone == wanted
    require(fits, f"blocks of {shapes} are not two parts of {shape}")
    starts = np.cumsum([0, *lengths])[sum(map(len, shapes[: comm.rank])) :]
    return [
        (block, (slice(None),) * axis + (slice(start, start + block.shape[axis]),))
        for block, start in zip(pieces.blocks, starts)
    ]


def equals(answer, axis=0, tolerance=0, dtype="float32"):
    """A check against the arrays that `answer` works out in one process."""

    def check(outputs, inputs):
        for pieces, whole in zip(outputs, answer(inputs), strict=True):
            for block, place in _places(pieces, whole.shape, axis, inputs.comm, dtype):
                error = np.abs(block - whole[place]).max()
                require(error <= tolerance, f"values are off by up to {error}")

    return check


def looks_normal(outputs, inputs):
    """Libraries have different streams, so test three statistics, within six standard errors."""
    blocks = [block for block, _ in _places(outputs[0], inputs.shape, 0, inputs.comm)]
    for block in blocks:
        slack = 6 / np.sqrt(block.size)
        require(abs(block.mean(dtype=float)) < slack, "the mean is not 0")
        require(abs(np.square(block).mean(dtype=float) - 1) < slack * 2**0.5, "variance is not 1")
        require(abs(np.mean(np.abs(block) > 2) - 0.0455) < slack * 0.21, "the tails are wrong")
    heads = inputs.comm.allgather([block[0].tobytes() for block in blocks])
    require(len({head for rank in heads for head in rank}) == 2, "the shards repeat each other")


def _means(inputs):
    return [np.convolve(inputs.signal, np.full(WINDOW, 1 / WINDOW), "valid")]


def _means_and_gradient(inputs):
    return [*_means(inputs), np.convolve(inputs.incoming, np.full(WINDOW, 1 / WINDOW), "full")]


def _gradients(parameters, samples, labels):
    """Of the mean cross-entropy, in float64 and in one piece."""
    w1, b1, w2, b2, w3, b3 = (array.astype(float) for array in parameters)
    h1 = np.maximum(samples @ w1 + b1, 0)
    h2 = np.maximum(h1 @ w2 + b2, 0)
    odds = np.exp(h2 @ w3 + b3)
    d3 = (odds / odds.sum(1, keepdims=True) - labels) / len(labels)
    d2 = d3 @ w3.T * (h2 > 0)
    d1 = d2 @ w2.T * (h1 > 0)
    return [samples.T @ d1, d1.sum(0), h1.T @ d2, d2.sum(0), h2.T @ d3, d3.sum(0)]


def took_one_step(outputs, inputs):
    """Compares the change of each parameter: the parameters would be close without any step."""
    before = inputs.parameters()
    for pieces, old, gradient in zip(
        outputs, before, _gradients(before, *inputs.batch), strict=True
    ):
        for new, _ in _places(pieces, old.shape, None, inputs.comm):
            error = np.linalg.norm((old - new) / RATE - gradient) / np.linalg.norm(gradient)
            # Rounding can switch a ReLU, which alone makes about 0.003.
            require(error < 0.02, f"the step is off by {error:.1%}")


def is_thin_svd(outputs, inputs):
    """Libraries choose different signs, so test the singular values and the product."""
    (s,), (vh,), a = outputs[1].blocks, outputs[2].blocks, inputs.tall
    require(np.allclose(s, np.linalg.svdvals(a), 1e-12, 0), "the singular values are wrong")
    require(np.allclose(vh @ vh.T, np.eye(len(vh)), 0, 1e-12), "Vh is not orthogonal")
    for u, place in _places(outputs[0], a.shape, 0, inputs.comm, "float64"):
        require(np.allclose(u * s @ vh, a[place], 0, 1e-12), "the factors do not give the matrix")


def _signal_bytes(inputs):
    return inputs.signal.nbytes


class Workload(NamedTuple):
    """distkit should be `target` times as fast as `rival`.

    With `input_bytes`, a function of the inputs, peak memory is measured too.
    """

    title: str
    target: float
    rival: str
    check: Callable
    in_place: bool = False
    input_bytes: Callable | None = None


WORKLOADS = {
    "normal": Workload("normal, a new X", 8, "heat", looks_normal),
    "normal_out": Workload("normal(out=)", 3.5, "torch", looks_normal, in_place=True),
    "scatter": Workload("split_data(X, root=0)", 0.9, "mpi", equals(lambda i: [i.x])),
    "gather": Workload("gather(X)", 0.95, "mpi", equals(lambda i: [i.x], axis=None)),
    "resplit": Workload("re-split to axis 1", 3, "heat", equals(lambda i: [i.x], axis=1)),
    "reverse": Workload("X[::-2]", 8, "heat", equals(lambda i: [i.x[::-2]])),
    "concat": Workload("concat([X, X])", 12, "heat", equals(lambda i: [np.vstack([i.x, i.x])])),
    "windows": Workload("unfold(s, 0, 64).mean(axis=1)", 25, "heat", equals(_means, 0, 1e-6)),
    "windows_backward": Workload(
        "the same with backward", 3.5, "jax", equals(_means_and_gradient, 0, 1e-6)
    ),
    "all_reduce": Workload(
        "all_reduce", 2.2, "mpi", equals(lambda i: [i.addend(0) + i.addend(1)], None), in_place=True
    ),
    "add": Workload("add two 64 × 64 tensors", 1.5, "dtensor", equals(lambda i: [sum(i.pair)])),
    "sgd": Workload("SGD step of an MLP", 1.3, "dtensor", took_one_step, in_place=True),
    "sort": Workload(
        "sort(s)", 8, "heat", equals(lambda i: [np.sort(i.signal)]), input_bytes=_signal_bytes
    ),
    "median": Workload(
        "median(s)",
        0.7,
        "limit",
        equals(lambda i: [np.median(i.signal)], None, 1e-9),
        input_bytes=_signal_bytes,
    ),
    "svd": Workload("thin svd(A)", 1.3, "heat", is_thin_svd, input_bytes=lambda i: i.tall.nbytes),
    "fftn": Workload(
        "fftn(C)",
        1.3,
        "heat",
        equals(lambda i: [np.fft.fftn(i.cube)], 0, 1e-2, "complex64"),
        input_bytes=lambda i: i.cube.nbytes,
    ),
}
