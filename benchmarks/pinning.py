"""What pinning `num_shards` costs a training step: 8 shards on 2 ranks, against 2 shards.

    python benchmarks/pinning.py

The step is that of side_by_side.py, on a mesh for each shard count.
"""

import argparse

from contenders.distkit_ranks import sgd
from harness.inputs import Inputs
from harness.processes import move_to_ranks
from harness.text import machine, table
from harness.timing import alternate, milliseconds, parse_timing_flags, ratio
from harness.workloads import took_one_step

import distkit as dk

MESHES = {"2, not pinned": None, "2, pinned": 2, "8, pinned": 8}


def checked_step(num_shards, inputs):
    dk.init(num_shards=num_shards)
    case = sgd(inputs)
    took_one_step(case.read(case.run()), inputs)
    return case.run


def main():
    args = parse_timing_flags(argparse.ArgumentParser(description=__doc__.partition("\n")[0]))
    move_to_ranks(2)
    mesh = dk.get_mesh()
    inputs = Inputs(args.shrink, mesh.comm)
    runs = {name: checked_step(num_shards, inputs) for name, num_shards in MESHES.items()}
    times = alternate(runs, args.rounds, args.seconds, mesh.comm)
    base = times["2, not pinned"]
    rows = [[name, milliseconds(own), ratio(own, base)] for name, own in times.items()]
    if mesh.rank == 0:
        print(f"An SGD step on 2 ranks: MLP {inputs.widths}, batch 256. {machine()}\n")
        print(f"{table(['Shards', 'ms', 'Time over the first'], rows)}\n")


if __name__ == "__main__":
    main()
