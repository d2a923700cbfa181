"""`all_reduce`, a halo and the SGD step between two hosts, beside bare MPI and PyTorch on gloo.

    sudo python tests/network/run.py --parts timings .venv .venv-openmpi

That makes two hosts as network namespaces, whose link is eth0, and runs this on them. They share
the machine's cores, so the figures hold TCP's cost in software, and none of a cable's delay.
Each contender's first result is checked, and then they take turns in the same two processes.
"""

import argparse
import gc
import importlib.util
import os

import numpy as np
from contenders import by_hand, distkit_ranks
from harness.inputs import Inputs
from harness.text import machine, table
from harness.timing import alternate, milliseconds, parse_timing_flags, ratio
from harness.worker import Worker
from harness.workloads import require

import distkit as dk

comm = by_hand.comm
HALO_ROWS, HALO_COLUMNS = 16, 4096  # few rows, so that the time is the halo's and not the stencil's


def contenders():
    modules = {"distkit": distkit_ranks, "mpi": by_hand}
    if importlib.util.find_spec("torch"):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "eth0")
        modules["torch"] = importlib.import_module("contenders.torch_gloo")
    return modules


def side_by_side(workload, inputs, modules):
    """The runs of one of side_by_side.py's workloads, each checked."""
    runs = {}
    for name, module in modules.items():
        worker = Worker(module, inputs)
        worker.prepare(workload, 0.001)
        runs[name] = worker.case.run
    return runs


def smooth(rows):
    result = rows.copy()
    result[1:-1] = rows[:-2] + rows[2:]
    return result


def halo():
    whole = np.random.default_rng(0).random((2 * HALO_ROWS, HALO_COLUMNS), np.float32)
    x, first = dk.split_data(whole), comm.rank == 0
    extended = (whole[: HALO_ROWS + 1] if first else whole[HALO_ROWS - 1 :]).copy()
    edge, ghost = (extended[-2], extended[-1]) if first else (extended[1], extended[0])
    ghost[...] = 0

    def by_messages():
        comm.Sendrecv(edge, by_hand.OTHER, recvbuf=ghost, source=by_hand.OTHER)
        return smooth(extended)[:-1] if first else smooth(extended)[1:]

    runs = {"distkit": lambda: dk.map_shards(smooth, x, halo=1).local_shards[0], "mpi": by_messages}
    for name, run in runs.items():
        require(np.array_equal(run(), np.split(smooth(whole), 2)[comm.rank]), f"{name}'s halo")
    return runs


def rows(shrink):
    modules, large, small = contenders(), Inputs(shrink, comm), Inputs(1024, comm)
    for inputs in (small, large):
        size = f"{inputs.reduced * 4 // 1024:,} KiB"
        yield f"all_reduce of {size}", side_by_side("all_reduce", inputs, modules)
    yield f"stencil with a halo of {HALO_COLUMNS * 4 // 1024} KiB", halo()
    yield "SGD step of an MLP", side_by_side("sgd", large, modules)


def main():
    args = parse_timing_flags(argparse.ArgumentParser(description=__doc__))
    require(comm.size == 2, "this benchmark needs two ranks")
    dk.init()
    lines = []
    for title, runs in rows(args.shrink):
        gc.freeze()  # or a collection during a turn would walk all of PyTorch's objects
        times = alternate(runs, args.rounds, args.seconds, comm)
        line = [title, milliseconds(times["distkit"])]
        for peer in ("mpi", "torch"):
            ran = times.get(peer)
            line += [milliseconds(ran), ratio(ran, times["distkit"])] if ran else ["", ""]
        lines.append(line)
    if comm.rank == 0:
        header = [
            "Workload",
            "distkit, ms",
            "Bare MPI, ms",
            "Speed-up",
            "gloo or DDP, ms",
            "Speed-up",
        ]
        print(f"{table(header, lines)}\n\n{machine()}")


if __name__ == "__main__":
    main()
