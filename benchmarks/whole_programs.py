"""Whole programs on 2 ranks, beside a peer that has one rank's share and never communicates.

    python benchmarks/whole_programs.py --rows mask,rolling_max

Each rank is bound to a core, and runs the peer on its own share when it is the peer's turn. A time
is the slower rank's, and includes finishing the result. The rows are in benchmarks/programs.
"""

import argparse
import importlib
import os
import pkgutil

import programs
from harness.processes import move_to_ranks
from harness.programs import PEERS, ROWS, checked_runs
from harness.text import machine, some_of, table, verdict
from harness.timing import alternate, milliseconds, parse_timing_flags, ratio

import distkit as dk

HEADER = ["Program", "ms", "Peer", "Peer, ms", "Speed-up", "Target", "Holds"]


def arguments():
    for module in pkgutil.iter_modules(programs.__path__):
        importlib.import_module(f"programs.{module.name}")
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", **some_of(ROWS))
    return parse_timing_flags(parser)


def measure(entry, args, comm):
    times = alternate(checked_runs(entry, args.shrink, comm), args.rounds, args.seconds, comm)
    speedup = ratio(times["peer"], times["distkit"])
    goal = [f"{entry.target}×", verdict(speedup.median >= entry.target)] if entry.target else []
    ours, theirs = map(milliseconds, times.values())
    return [entry.title, ours, entry.peer, theirs, speedup, *(goal or ["", ""])]


def main():
    args = arguments()
    move_to_ranks(2)
    mesh, entries = dk.get_mesh(), [ROWS[name] for name in args.rows]
    setting = machine(PEERS[entry.peer][0] for entry in entries)
    # Before a peer is imported: JAX sizes its thread pool by the cores that it may use.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, [cores[mesh.rank % len(cores)]])
    lines = [measure(entry, args, mesh.comm) for entry in entries]
    if mesh.rank == 0:
        print(f"Whole programs on 2 ranks. {setting}\n\n{table(HEADER, lines)}\n")


if __name__ == "__main__":
    main()
