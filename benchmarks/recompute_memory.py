"""Peak memory and time of a long wave simulation's gradient, with `recompute` and without.

    python benchmarks/recompute_memory.py [--tiny]
    distkit launch -n 2 benchmarks/recompute_memory.py

The simulation is that of examples/wave.py. Memory is rank 0's peak under tracemalloc, which sees
NumPy's arrays and Python's objects. Time comes from a separate run, since tracing is slow.
"""

import argparse
import runpy
import sys
import time
import tracemalloc
from pathlib import Path

import distkit as dk

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def gradient(tank, velocity, recompute):
    velocity = velocity.detach().requires_grad_()
    (tank.record(velocity, recompute) ** 2).sum().backward()
    return velocity.grad


def measure(*problem):
    """The gradient, the peak in MiB, and the time in seconds."""
    start = time.perf_counter()
    result = gradient(*problem)
    seconds = time.perf_counter() - start
    tracemalloc.start()
    gradient(*problem)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak / 2**20, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a quick run, to see that it works")
    size, shots, steps = (24, 1, 50) if parser.parse_args().tiny else (128, 4, 1000)

    sys.path.append(str(EXAMPLES))
    wave = runpy.run_path(str(EXAMPLES / "wave.py"))  # `import wave` finds Python's own
    tank = wave["Tank"](size, shots, steps)
    velocity = wave["hidden_velocity"](tank)
    expected, *plain = measure(tank, velocity, False)
    found, *recomputed = measure(tank, velocity, True)
    if not dk.allclose(found, expected, rtol=1e-4, atol=1e-5 * abs(expected).max().item()):
        sys.exit("the two gradients differ")

    if velocity.mesh.rank == 0:
        print(f"{steps} steps, {size} × {size} cells, {shots} shots, float32, {velocity.mesh}")
        print("whole tape  {:8.1f} MiB {:6.2f} s".format(*plain))
        print("recompute   {:8.1f} MiB {:6.2f} s".format(*recomputed))
        print(f"memory ratio {recomputed[0] / plain[0]:.3f} (target at 1000 steps: under 0.2)")


if __name__ == "__main__":
    main()
