"""The job that `distkit doctor` runs on two ranks. Rank 0 prints what it found as JSON."""

import json

import numpy as np

import distkit as dk
from distkit.core.transports import choice

MARK = "distkit-doctor: "


def main() -> None:
    mesh = dk.get_mesh()
    rows = np.arange(100_001)
    # Reversal sends each rank's rows to the other.
    received = dk.split_data(rows)[::-1].numpy()
    found = {
        "ranks": mesh.num_ranks,
        "correct": bool(np.array_equal(received, rows[::-1])),
        **choice.report(mesh),
    }
    if mesh.rank == 0:
        print(MARK + json.dumps(found))


if __name__ == "__main__":
    main()
