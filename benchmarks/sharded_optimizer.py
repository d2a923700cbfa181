"""The state that a rank holds, and a step's time: AdamW, ShardedOptimizer and PyTorch's ZeRO.

    distkit launch -n 2 --torch-env benchmarks/sharded_optimizer.py [--tiny]

State is the memory behind the optimizer's tensors, on the rank that has most. A step's time is
the median, on the slowest rank. All three must give the same weights.
"""

import argparse
import functools
import statistics
import sys
import time

import torch
import torch.distributed
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer

import distkit as dk

OPTIMIZERS = {
    "AdamW": torch.optim.AdamW,
    "ShardedOptimizer": functools.partial(
        dk.torch.ShardedOptimizer, optimizer_class=torch.optim.AdamW
    ),
    "ZeroRedundancyOptimizer": functools.partial(
        ZeroRedundancyOptimizer, optimizer_class=torch.optim.AdamW
    ),
}


def transformer(width):
    return nn.Sequential(*(nn.TransformerEncoderLayer(width, 4, 4 * width) for _ in range(6)))


def mostly_an_embedding(width):
    return nn.Sequential(nn.Embedding(100 * width, width), nn.Linear(width, width))


def state_bytes(optimizer):
    states = getattr(optimizer, "optim", optimizer).state.values()  # ZeRO wraps the one with state
    return sum(x.untyped_storage().nbytes() for state in states for x in state.values())


def measure(mesh, model, make, steps):
    """The weights, the state in bytes, and the seconds of a step."""
    params, times = list(model.parameters()), []
    optimizer = make(params)
    for _ in range(steps):
        for param in params:
            param.grad = param.detach().cos()
        mesh.barrier()
        start = time.perf_counter()
        optimizer.step()
        times.append(time.perf_counter() - start)
    own = state_bytes(optimizer), statistics.median(times)
    return params, *map(max, zip(*mesh.comm.allgather(own)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a quick run, to see that it works")
    width, steps = (16, 2) if parser.parse_args().tiny else (384, 7)
    mesh = dk.init()
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo")
    rows = ["| Model | Optimizer | State, MB | Of AdamW's | Step, ms |", "|---|---|---|---|---|"]
    for build in transformer, mostly_an_embedding:
        plain = None
        for name, make in OPTIMIZERS.items():
            torch.manual_seed(0)
            params, held, seconds = measure(mesh, build(width), make, steps)
            plain = plain or (params, held)
            if not all(map(torch.equal, params, plain[0])):
                sys.exit(f"{name} gives other weights than AdamW")
            figures = f"{held / 1e6:.0f} | {held / plain[1]:.2f} | {seconds * 1e3:.0f}"
            rows.append(f"| {build.__name__.replace('_', ' ')} | {name} | {figures} |")
    torch.distributed.destroy_process_group()
    if mesh.rank == 0:
        print(*rows, f"{mesh.num_ranks} ranks; the target on 2 is 0.6 of AdamW's state", sep="\n")


if __name__ == "__main__":
    main()
