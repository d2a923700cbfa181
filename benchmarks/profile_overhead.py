"""What a profile costs the SGD step of side_by_side.py, on 2 ranks.

python benchmarks/profile_overhead.py
"""

import argparse

from contenders.distkit_ranks import sgd
from harness.inputs import Inputs
from harness.processes import move_to_ranks
from harness.text import machine, table
from harness.timing import alternate, milliseconds, parse_timing_flags, ratio

import distkit as dk
from distkit.core.profiling.recorder import Recorder, recorders


def main():
    args = parse_timing_flags(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    move_to_ranks(2)
    mesh = dk.get_mesh()
    step = sgd(Inputs(args.shrink, mesh.comm)).run
    # One recorder for all turns, as in a long job: starting and ending a profile are not timed.
    recorder = Recorder(mesh.rank, mesh.num_ranks, lambda: None)

    def profiled():
        recorders.append(recorder)
        step()
        recorders.clear()

    times = alternate({"off": step, "profiled": profiled}, args.rounds, args.seconds, mesh.comm)
    rows = [[name, milliseconds(own), ratio(own, times["off"])] for name, own in times.items()]
    if mesh.rank == 0:
        print(f"An SGD step on 2 ranks. {machine()}\n")
        print(f"{table(['Profile', 'ms', 'Time over the first'], rows)}\n")


if __name__ == "__main__":
    main()
