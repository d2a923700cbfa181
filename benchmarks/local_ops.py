"""Elementwise ops and reductions on 128 MiB and 2 ranks, against NumPy on the local shard.

    python benchmarks/local_ops.py

The same expression runs on a tensor and on this rank's rows. The target is 1.15× NumPy's time.
"""

import argparse
import functools
import operator

import numpy as np
from harness.inputs import Inputs
from harness.processes import move_to_ranks
from harness.text import machine, table, verdict
from harness.timing import alternate, milliseconds, parse_timing_flags, ratio
from harness.workloads import require

import distkit as dk

TARGET = 1.15
OPS = {
    "x + y": lambda x, y: x + y,
    "x * 2": lambda x, y: x * 2,
    "x * y + x": lambda x, y: x * y + x,
    "x += y": operator.iadd,
    "x > y": lambda x, y: x > y,
    "exp(x)": lambda x, y: np.exp(x),
    "maximum(x, 0)": lambda x, y: np.maximum(x, 0),
    "where(x > 0, x, y)": lambda x, y: np.where(x > 0, x, y),
    "x.astype(float64)": lambda x, y: x.astype(np.float64),
    "x.sum()": lambda x, y: x.sum(),
    "x.sum(axis=0)": lambda x, y: x.sum(axis=0),
    "x.sum(axis=1)": lambda x, y: x.sum(axis=1),
    "x.mean()": lambda x, y: x.mean(),
    "x.var()": lambda x, y: x.var(),
    "x.std(axis=0)": lambda x, y: x.std(axis=0),
    "x.max()": lambda x, y: x.max(),
    "x.argmax()": lambda x, y: x.argmax(),
    "x.argmax(axis=1)": lambda x, y: x.argmax(axis=1),
}


def check(result, answer, inputs):
    """Against NumPy on the whole array; the tolerance is for sums in another order."""
    answer = answer if result.split is None else inputs.share(answer)
    slack = 1e-4 * np.abs(answer).max() if answer.dtype.kind == "f" else 0
    own = result.local()
    same = own.shape == answer.shape and own.dtype == answer.dtype
    require(same and np.allclose(own, answer, rtol=0, atol=slack), "not NumPy's answer")


def measure(name, inputs, args):
    op, wholes = OPS[name], [inputs.x.copy(), inputs.x[::-1]]
    tensors, shards = list(map(dk.split_data, wholes)), list(map(inputs.share, wholes))
    check(op(*tensors), op(*wholes), inputs)
    runs = {"distkit": lambda: op(*tensors).local_shards, "NumPy": functools.partial(op, *shards)}
    times = alternate(runs, args.rounds, args.seconds, inputs.comm)
    cost = ratio(times["distkit"], times["NumPy"])
    return [f"`{name}`", *map(milliseconds, times.values()), cost, verdict(cost.median <= TARGET)]


def main():
    args = parse_timing_flags(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    move_to_ranks(2)
    mesh = dk.get_mesh()
    inputs = Inputs(args.shrink, mesh.comm)
    rows = [measure(name, inputs, args) for name in OPS]
    if mesh.rank == 0:
        header = ["Op", "distkit, ms", "NumPy, ms", "Time over NumPy's", f"Within {TARGET}×"]
        print(f"float32 of shape {inputs.shape} on 2 ranks. {machine()}\n\n{table(header, rows)}\n")


if __name__ == "__main__":
    main()
