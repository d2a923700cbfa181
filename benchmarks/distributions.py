"""`distkit.numpy.random` beside NumPy's `Generator`, on one core.

python benchmarks/distributions.py
"""

import argparse
import functools
import timeit

import numpy as np
from harness.text import machine, table

import distkit.numpy as dnp

CALLS = [
    *(("exponential", scale) for scale in (1.0, 2.5)),
    *(("gamma", *given) for given in [(0.5,), (1.0,), (2.0, 3.0), (50.0,)]),
    *(("poisson", rate) for rate in (0.5, 4.0, 12.0, 25.0, 1000.0)),
    *[("binomial", 20, 0.3), ("binomial", 1000, 0.3), ("beta", 2.0, 3.0), ("lognormal",)],
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1 << 20)
    size, rows = parser.parse_args().size, []
    for name, *parameters in CALLS:
        ours, theirs = (
            functools.partial(getattr(library.random.default_rng(0), name), *parameters, size=size)
            for library in (dnp, np)
        )
        runs = lambda: ours().local_shards, theirs  # noqa: B023 (called in this turn)
        own, peer = (min(timeit.repeat(run, number=1, repeat=5)) * 1e9 / size for run in runs)
        call = f"{name}({', '.join(map(str, parameters))})"
        rows.append([call, f"{peer:.1f}", f"{own:.1f}", f"{peer / own:.2f}×"])
    print(f"{machine()}\n\n{table(['Call', 'NumPy, ns', 'distkit, ns', 'Speed-up'], rows)}")


if __name__ == "__main__":
    main()
