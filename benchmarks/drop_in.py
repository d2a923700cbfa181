"""Plain NumPy programs with the import changed, on 2 ranks, beside NumPy with 2 BLAS threads.

    python benchmarks/drop_in.py --rows jacobi,bootstrap

The programs are in benchmarks/plain_programs. A time is that of a whole call, with making the data
and finishing the results, and is the least of the repeats. Each program is first checked against
NumPy, which gets distkit's random numbers for that.
"""

import argparse
import json
import sys
import time
from statistics import geometric_mean

import numpy as np
from harness.processes import is_rank, rerun
from harness.programs import compare
from harness.same_draws import numpy_with_our_draws
from harness.text import machine, some_of, table, verdict
from plain_programs import PROGRAMS
from threadpoolctl import threadpool_limits

import distkit as dk
import distkit.numpy as dnp

RANKS, MEAN_TARGET, LEAST_TARGET = 2, 1.8, 0.7


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", **some_of(PROGRAMS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--shrink", type=int, default=1, help="divide the long axes by this")
    return parser.parse_args()


def seconds(run, repeats, wait=lambda: None):
    times = []
    for _ in range(repeats):
        wait()
        start = time.perf_counter()
        kept = run()
        wait()
        times.append(time.perf_counter() - start)
        del kept
    return min(times)


def on_ranks(program, scaled, repeats):
    found = [x.numpy() for x in program(dnp, scaled)]
    compare(found, program(numpy_with_our_draws, scaled), tolerance=1e-9)
    del found
    return seconds(lambda: program(dnp, scaled), repeats, dk.get_mesh().barrier)


def report(names, ours, theirs):
    gains = [peer / own for own, peer in zip(ours, theirs)]
    rows = [
        [name, f"{peer * 1e3:.0f}", f"{own * 1e3:.0f}", f"{gain:.2f}×"]
        for name, own, peer, gain in zip(names, ours, theirs, gains)
    ]
    print(f"{machine()}\n\n{table(['Program', 'NumPy, ms', 'distkit, ms', 'Speed-up'], rows)}\n")
    for title, gain, target in (
        ("Geometric mean", geometric_mean(gains), MEAN_TARGET),
        ("Least", min(gains), LEAST_TARGET),
    ):
        print(f"{title}: {gain:.2f}×. At least {target}×: {verdict(gain >= target)}")


def main():
    args = arguments()
    programs = [PROGRAMS[name] for name in args.rows]

    def scaled(length):
        return max(length // args.shrink, 16)

    if is_rank():
        times = [on_ranks(program, scaled, args.repeats) for program in programs]
        if dk.get_mesh().rank == 0:
            print(json.dumps(times))
        return
    ours = json.loads(rerun(RANKS, sys.argv[1:]))
    with threadpool_limits(RANKS, "blas"):
        theirs = [seconds(lambda run=run: run(np, scaled), args.repeats) for run in programs]
    report(args.rows, ours, theirs)


if __name__ == "__main__":
    main()
