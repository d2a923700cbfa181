"""Recover the filter of an echoing channel from a long signal, on every GPU of this machine.

`python examples/multi_gpu.py` drives all GPUs from one process, with no MPI. Under
`distkit launch -n N` each rank takes its share of them. With no GPU it runs on the CPU.
"""

import argparse
import os

import numpy as np

import distkit as dk

TAPS = 32


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=2**22)
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    mesh = dk.init(os.environ.get("DISTKIT_DEVICES", "auto"), seed=0)
    print(f"rank {mesh.rank} computes on {', '.join(map(str, mesh.devices))}", flush=True)

    # Each GPU draws its own part of the signal, and fetches 31 samples from its neighbour.
    sent = dk.normal(shape=args.samples, dtype="float32", split=0)
    frames = dk.unfold(sent, 0, TAPS)
    echoes = (np.cos(np.arange(TAPS)) * 0.8 ** np.arange(TAPS)).astype("float32")
    received = dk.normal(frames @ echoes, 0.1)

    taps = dk.zeros(TAPS, "float32", requires_grad=True)
    for _ in range(args.steps):
        # Nothing here reads a value, so the host runs ahead and keeps all GPUs busy.
        ((frames @ taps - received) ** 2).mean().backward()
        with dk.no_grad():
            taps -= 0.25 * taps.grad
        taps.grad = None

    error = abs(taps - echoes).max().item()
    if mesh.rank == 0:
        print(f"largest error in {TAPS} taps: {error:.5f}")


if __name__ == "__main__":
    main()
