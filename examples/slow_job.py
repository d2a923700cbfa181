"""A job with two flaws, for docs/profiling.md to find. The data is synthetic."""

import time

import distkit as dk

mesh = dk.init(seed=0)
field = dk.normal(size=(2000, 2000), split=0)
forcing = dk.normal(size=(2000, 2000), split=0).T

for _ in range(10):
    if mesh.rank == 1:
        time.sleep(0.15)  # stands for a slow disk under this rank
    energy = (field * field).mean().item()
    field = 0.9 * field + forcing

if mesh.rank == 0:
    print(f"energy {energy:.2f}")
