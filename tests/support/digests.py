"""Prints a digest of the values and gradients of many programs; see test_same_bits.py."""

import hashlib
import os
import warnings

import numpy as np

import distkit as dk
from support import chains
from support.arrays import random_split


def report(name, result, leaves):
    result.backward(dk.normal(size=result.shape, dtype=result.dtype))
    data = b"".join(x.numpy().tobytes() for x in [result, *(leaf.grad for leaf in leaves)])
    if dk.get_mesh().rank == 0:
        print(name, hashlib.sha256(data).hexdigest())


def random_chains():
    for seed in range(int(os.environ.get("CHAIN_ROUNDS", "1")) * 120):
        rng = np.random.default_rng([4, seed])
        makers = chains.MOVEMENTS + chains.ARITHMETIC * 2
        start, steps = chains.random_chain(rng, ["float32", "float64", "complex64"], makers, 5)
        leaves = [x := random_split(rng, start).requires_grad_()]
        for step in steps:
            others = [random_split(rng, other) for other in step.others]
            leaves += [other.requires_grad_() for other in others if other.dtype.kind in "fc"]
            x = step.run(dk, x, *others)
        report(seed, x, leaves)


# Sizes at which SIMD loops, BLAS threads and sliced sums set in, on operands that are views on
# one mesh and would arrive from another rank on the next.
LARGE = {
    "reversed exp": lambda x, w: dk.exp(x[::-1, ::-1]) * w[0],
    "transposed sums": lambda x, w: (
        x.T.sum(0)[:300] + dk.split_data(x.T, batch_axis=1).sum(1) * w[1]
    ),
    "layers": lambda x, w: dk.tanh(dk.tanh(x @ w) @ w.T).logsumexp(1),
    "sharded weight": lambda x, w: dk.tanh(x @ (v := dk.gather(dk.split_data(w))).T) @ v,
    "gradient penalty": lambda x, w: dk.grad(dk.tanh(x @ w).std(), x, create_graph=True)[0] @ w,
    "gram": lambda x, w: x.T @ x + w @ w.T,
    "outer": lambda x, w: x @ x.T @ x @ w,
    "windows": lambda x, w: x.reshape(-1).unfold(0, 64, 3) @ w[0, :64],
    "patches": lambda x, w: dk.fold(x.unfold(0, 5) * w[:5], 0, len(x)).std(0),
    "lookup": lambda x, w: x[dk.integers(0, len(x), 3000, split=0)].cumsum(0) * w[2],
    "order": lambda x, w: dk.sort(x[:, :2], 0).sum() * dk.quantile(x, 0.3, axis=0) + dk.median(w),
    "gaps": lambda x, w: dk.nanstd(dk.where(x > 1, np.nan, x), 0) * dk.prod(1 + x * w[0], 0),
    "spectrum": lambda x, w: abs(dk.fft.rfft(dk.normal(x, abs(w[0])))).mean(0),
    "own kernel": lambda x, w: dk.map_shards(
        np.matmul, x, w, vjp=lambda g, a, b: (g @ b.T, a.T @ g)
    ),
}


def large_programs():
    for name, program in LARGE.items():
        for dtype in ("float32", "float64"):
            x = dk.normal(size=(701, 300), dtype=dtype, split=0).requires_grad_()
            w = dk.normal(0, 0.1, (300, 300), dtype=dtype).requires_grad_()
            report(f"{name} {dtype}", program(x, w), [x, w])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dk.init(seed=0)
    random_chains()
    large_programs()
