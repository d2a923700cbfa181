"""Say where each shard lies: a first check of a new machine, cluster or job file."""

import socket
import sys

import numpy as np

import distkit as dk

rows = int(sys.argv[1]) if len(sys.argv) > 1 else 100
mesh = dk.get_mesh()
x = dk.split_data(np.arange(rows))
total = x.sum().item()

devices = ", ".join(map(str, mesh.devices))
lengths = [len(shard) for shard in x.local_shards]
print(f"rank {mesh.rank} of {mesh.num_ranks} on {socket.gethostname()} ({devices}): rows {lengths}")
mesh.barrier()
if mesh.rank == 0:
    print(f"sum of 0..{rows - 1}: {total}")
