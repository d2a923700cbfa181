"""Sparse solvers, factorisations and image filters on 2 ranks, beside SciPy or NumPy.

    python benchmarks/solvers.py --rows cg,label

The peer has the whole problem and two BLAS threads. It runs while no rank does, since a waiting
rank would take one of its cores. A time is the best of the rounds, for the slower rank.
"""

import argparse
import json
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.sparse.linalg
from harness.memory import with_peak
from harness.processes import is_rank, rerun
from harness.text import machine, some_of, table, verdict
from harness.timing import Alone, figure, seconds_per_call
from threadpoolctl import threadpool_limits

import distkit as dk

HEADER = ["Workload", "ms", "Peer, ms", "Speed-up", "Target", "Holds", "Peak, shards"]


class Row(NamedTuple):
    title: str
    target: float
    make: Callable  # from a generator and a divisor of the lengths, to the operands
    call: Callable  # from the library and the operands, to an array


def poisson(rng, shrink):
    n = 1000 // shrink
    line = scipy.sparse.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(n, n))
    return scipy.sparse.csr_array(scipy.sparse.kronsum(line, line)), rng.normal(size=n * n)


def scattered(rng, shrink):
    n = 10**6 // shrink
    columns = np.sort(rng.integers(0, n, (n, 10), np.int32)).ravel()
    parts = rng.normal(size=10 * n), columns, np.arange(0, 10 * n + 1, 10, np.int32)
    return scipy.sparse.csr_array(parts, (n, n)), rng.normal(size=n)


def general(rng, shrink):
    n = 6000 // shrink
    return rng.random((n, n)), rng.normal(size=n)


def definite(rng, shrink):
    points = rng.random(6000 // shrink)
    return (np.minimum.outer(points, points) + np.eye(len(points)),)


def volume(rng, shrink):
    return (rng.random((256 // shrink,) * 3, np.float32),)


def blobs(rng, shrink):
    return (scipy.ndimage.uniform_filter(*volume(rng, shrink), 5) > 0.53,)


def dense(lib):
    return dk.linalg if lib is dk else np.linalg


ROWS = {
    "cg": Row(
        "100 steps of cg, 1000² grid",
        1.6,
        poisson,
        lambda lib, a, b: lib.sparse.linalg.cg(a, b, rtol=0, maxiter=100)[0],
    ),
    "product": Row("A @ x, 10⁶ rows of 10 random columns", 1.1, scattered, lambda lib, a, x: a @ x),
    "cholesky": Row("cholesky, 6000²", 0.8, definite, lambda lib, a: dense(lib).cholesky(a)),
    "solve": Row("solve, 6000²", 0.8, general, lambda lib, a, b: dense(lib).solve(a, b)),
    "gaussian": Row(
        "gaussian_filter, 256³, sigma 2",
        1.7,
        volume,
        lambda lib, x: lib.ndimage.gaussian_filter(x, 2),
    ),
    "median": Row(
        "median_filter, 256³, size 3", 1.7, volume, lambda lib, x: lib.ndimage.median_filter(x, 3)
    ),
    "label": Row("label, 256³", 1.2, blobs, lambda lib, x: lib.ndimage.label(x)[0]),
}


def measure(row, lib, args):
    """The best time, the norm of the result, and the peak in shards of the first operand."""
    operands, comm = row.make(np.random.default_rng(0), args.shrink), Alone()
    if lib is dk:
        operands = [
            (dk.sparse.csr_array if dk.sparse.issparse(x) else dk.split_data)(x) for x in operands
        ]
        comm = dk.get_mesh().comm

    def run():
        result = row.call(lib, *operands)
        if lib is dk:
            result.mesh.barrier()
        return result

    result, extra = with_peak(run)
    size = float((result.astype(float) ** 2).sum()) ** 0.5
    del result
    best = min(seconds_per_call(run, 1, comm) for _ in range(args.rounds))
    is_square = row.make in (general, definite)
    return best, size, is_square and 1 + max(comm.allgather(extra)) * comm.size / operands[0].nbytes


def line(name, args):
    row = ROWS[name]
    flags = ["--rows", name, "--rounds", args.rounds, "--shrink", args.shrink]
    ours, size, peak = json.loads(rerun(2, flags))
    with threadpool_limits(2):
        theirs, expected, _ = measure(row, scipy, args)
    np.testing.assert_allclose(size, expected, 1e-6, err_msg=f"{name} differs from its peer")
    times, speedup = [figure(1e3 * ours), figure(1e3 * theirs)], theirs / ours
    goal = [f"{speedup:.2f}×", f"{row.target}×", verdict(speedup >= row.target)]
    return [row.title, *times, *goal, f"{peak:.2f}" if peak else ""]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", **some_of(ROWS))
    parser.add_argument("--rounds", type=int, default=5, help="timed calls for each contender")
    parser.add_argument("--shrink", type=int, default=1, help="divide the lengths by this")
    parser.add_argument("--tiny", action="store_true", help="only check that everything runs")
    args = parser.parse_args()
    if args.tiny:
        args.rounds, args.shrink = 1, 10
    if is_rank():
        found = measure(ROWS[args.rows[0]], dk, args)
        if dk.get_mesh().rank == 0:
            print(json.dumps(found))
        return
    lines = [line(name, args) for name in args.rows]
    print(f"Solvers on 2 ranks. {machine(['scipy'])}\n\n{table(HEADER, lines)}\n")


if __name__ == "__main__":
    main()
