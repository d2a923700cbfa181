"""`normal(out=)` on one core against NumPy's `standard_normal`; in float32 the target is 8×.

python benchmarks/one_core.py
"""

import argparse

import numpy as np
from harness.text import machine, table, verdict
from harness.timing import Alone, alternate, milliseconds, parse_timing_flags, ratio
from harness.workloads import require

import distkit as dk

TARGET = 8


def measure(dtype, count, args):
    x, array, generator = dk.empty(count, dtype), np.empty(count, dtype), np.random.default_rng(0)
    runs = {
        "distkit": lambda: dk.normal(out=x),
        "NumPy": lambda: generator.standard_normal(dtype=dtype, out=array),
        "fill": lambda: array.fill(1),
    }
    times = alternate(runs, args.rounds, args.seconds, Alone())
    require(abs(x.numpy().std(dtype=float) - 1) < 6 / count**0.5, "the deviation is not 1")
    speedup = ratio(times["NumPy"], times["distkit"])
    holds = verdict(speedup.median >= TARGET) if dtype == "float32" else ""
    return [dtype, *map(milliseconds, times.values()), speedup, holds]


def main():
    args = parse_timing_flags(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    dk.init("cpu", seed=0)
    count = 2**24 // args.shrink
    rows = [measure(dtype, count, args) for dtype in ("float32", "float64")]
    header = ["dtype", "distkit, ms", "NumPy, ms", "A fill, ms", "Speed-up", f"At least {TARGET}×"]
    print(f"normal(out=), {count:,} values on one core. {machine()}\n\n{table(header, rows)}\n")


if __name__ == "__main__":
    main()
