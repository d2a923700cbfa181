"""Peak memory of a pipeline over 512 MiB on 8 ranks, and how it and the time grow with the data.

    python benchmarks/scale.py

The pipeline is `normal`, a reversal, `unfold`, a mean and `backward`. No rank's peak should grow
by more than 6 shards, and ten times the data should take at most 12× the time and the memory.
Each size gets new processes. Memory is the resident set, as Linux counts it.
"""

import argparse
import json
import re
import statistics
from pathlib import Path

import numpy as np
from harness.inputs import WINDOW
from harness.processes import is_rank, rerun
from harness.text import machine, table, verdict
from harness.timing import figure, seconds_per_call
from harness.workloads import require

import distkit as dk

MOST_SHARDS, MOST_GROWTH = 6, 12


def status_mib(field):
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


def pipeline(length):
    s = dk.normal(shape=length, dtype=np.float32, split=0).requires_grad_()
    means = dk.unfold(s[::-1], 0, WINDOW).mean(axis=1)
    means.sum().backward()
    return s, means


def check(s, means):
    """An inner value is in 64 windows, with a weight of 1/64 in each; the first is in one."""
    inner = s.grad[WINDOW:-WINDOW]
    found = [inner.min(), inner.max(), s.grad[0], means[0]]
    wanted = [1, 1, 1 / WINDOW, s[-WINDOW:].numpy().mean()]
    require(np.allclose([x.item() for x in found], wanted, atol=1e-5), "wrong values")


def measure_on_rank(args):
    mesh = dk.get_mesh()
    length = round(args.mib * 2**18)
    # Load the code and open MPI's connections first: neither grows with the data.
    check(*pipeline(4096))
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status_mib("VmRSS")
    results = pipeline(length)
    growth = max(mesh.comm.allgather(status_mib("VmHWM") - before))
    check(*results)
    del results
    times = [seconds_per_call(lambda: pipeline(length), 1, mesh.comm) for _ in range(args.rounds)]
    if mesh.rank == 0:
        print(json.dumps([statistics.median(times), growth]))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--mib", type=float, default=512, help="the larger of the two sizes")
    parser.add_argument("--ranks", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="only check that everything runs")
    args = parser.parse_args()
    if is_rank():
        return measure_on_rank(args)
    if args.tiny:
        args.mib, args.ranks, args.rounds = 10, 2, 1
    results = {
        mib: json.loads(rerun(args.ranks, ["--mib", mib, "--rounds", args.rounds]))
        for mib in (args.mib / 10, args.mib)
    }
    report(results, args.ranks)


def report(results, ranks):
    rows = []
    for mib, (seconds, growth) in results.items():
        shards = growth / (mib / ranks)
        rows.append([*map(figure, [mib, seconds, growth, shards]), verdict(shards <= MOST_SHARDS)])
    header = ["MiB", "Seconds", "Peak growth, MiB", "In shards", f"At most {MOST_SHARDS}"]
    print(f"The pipeline on {ranks} ranks. {machine()}\n\n{table(header, rows)}\n")
    for name, small, large in zip(["time", "memory"], *results.values()):
        holds = verdict(large <= MOST_GROWTH * small)
        times = figure(large / small) if small > 0 else "infinitely many"
        print(f"Ten times the data takes {times}× the {name}. At most {MOST_GROWTH}×: {holds}")
    print()


if __name__ == "__main__":
    main()
