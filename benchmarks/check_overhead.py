"""What a whole call costs on 2 ranks, with the agreement check and without it.

    distkit launch -n 2 benchmarks/check_overhead.py [--tiny]

Each call is timed on a mesh with check="off" and on one with the default, in short blocks that
take turns, so that load on the machine falls on both alike. Figures are medians on the slower
rank, and "added" is that of the paired differences. The peer is a bare 24-byte Allreduce.
"""

import argparse
import statistics
import time

import numpy as np
from harness.counting import python_calls
from mpi4py import MPI

import distkit as dk

LOCAL, COMMUNICATING = "local", "communicating"
TARGET = 10  # microseconds that the check may add to a communicating call


def calls(rows):
    """By name, a call's kind and the call. Those on `x` take the same time at any size."""
    x = dk.zeros((rows, 4), split=0)
    few, host, weights = x[:: rows // 4].copy(), np.ones(4), dk.ones((4, 1024))
    bias, host_weights = dk.ones(4), weights.numpy()
    return {
        "x.T": (LOCAL, lambda: x.T),
        "x[:, 1]": (LOCAL, lambda: x[:, 1]),
        "x[0]": (COMMUNICATING, lambda: x[0]),
        "few * 2": (LOCAL, lambda: few * 2),
        "few + few": (LOCAL, lambda: few + few),
        "few + bias": (LOCAL, lambda: few + bias),
        "few.sum(axis=1)": (LOCAL, lambda: few.sum(axis=1)),
        "few.sum()": (COMMUNICATING, lambda: few.sum()),
        "few.numpy()": (COMMUNICATING, lambda: few.numpy()),
        "few + host array": (LOCAL, lambda: few + host),
        "few @ replicated": (LOCAL, lambda: few @ weights),
        "few @ host array": (LOCAL, lambda: few @ host_weights),  # hashed at each use
    }


def microseconds(mesh, call, count):
    """The median of `count` calls, which an interruption does not move."""
    mesh.barrier()
    times = []
    for _ in range(count):
        start = time.perf_counter_ns()
        call()
        times.append(time.perf_counter_ns() - start)
    return statistics.median(times) / 1000


def slower_median(mesh, values):
    return mesh.comm.allreduce(statistics.median(values), MPI.MAX)


def compare(rows, names, blocks, count):
    """Yield each call's name, kind, times (unchecked, checked, added) and Python calls."""
    plain = dk.init(check="off"), calls(rows)
    checked = dk.init(check="values"), calls(rows)
    mesh = checked[0]
    for name in names or checked[1]:
        pairs = [
            [microseconds(on, table[name][1], count) for on, table in (plain, checked)]
            for _ in range(blocks)
        ]
        series = [*zip(*pairs), [after - before for before, after in pairs]]
        times = [slower_median(mesh, values) for values in series]
        # The fewest, since a rank that waits for another polls in Python.
        runs = [table[name][1] for _, table in (plain, checked)]
        counts = [min(python_calls(run) for _ in range(count)) for run in runs]
        yield name, checked[1][name][0], times, counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tiny", action="store_true", help="a short run, to see that it works")
    tiny = parser.parse_args().tiny
    blocks, count, large = (3, 5, 10**4) if tiny else (101, 50, 10**7)
    mesh = dk.init()
    if mesh.num_ranks < 2:
        parser.error("one rank has no check; start this on 2")
    say = print if mesh.rank == 0 else lambda *_: None
    say(f"{mesh.num_ranks} ranks, {MPI.get_vendor()[0]}; times in µs")
    say(f"The check should add at most {TARGET} µs to a communicating call.")
    header = f"{'call':20}{'rows':>10}{'kind':>15}{'unchecked':>11}{'checked':>11}{'added':>11}"
    say(f"{header}   Python calls, unchecked and checked")
    for rows, names in ((8, None), (large, ["x.T", "x[:, 1]", "x[0]"])):
        for name, kind, times, counts in compare(rows, names, blocks, count):
            figures = "".join(f"{value:11.1f}" for value in times)
            say(f"{name:20}{rows:10}{kind:>15}{figures}{counts[0]:6}{counts[1]:6}")
    values = np.zeros(3, np.int64)
    peer = [
        microseconds(mesh, lambda: mesh.comm.Allreduce(MPI.IN_PLACE, values, MPI.MAX), count)
        for _ in range(blocks)
    ]
    say(f"{'bare Allreduce':45}{slower_median(mesh, peer):11.1f}")


if __name__ == "__main__":
    main()
