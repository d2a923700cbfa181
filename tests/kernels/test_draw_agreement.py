"""Ranks whose generators have drifted apart get an error, not a wrong array."""

import pytest

from support.ranks import run_script

SCRIPT = """
    import distkit as dk

    rank = dk.init(seed=0, timeout=60).rank
    if rank == 1:
        {drift}
    try:
        dk.normal(shape=8, split=0).numpy()
    except dk.MismatchError as error:
        print("mismatch" if "generator" in str(error) else error)
    else:
        print("agreed")
"""


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("drift", "outcome"),
    [
        ("dk.seed(1)", "mismatch"),
        ("dk.uniform(shape=3)", "mismatch"),
        ("dk.normal([0.0], [1.0], generator=dk.Generator(rank))", "agreed"),
    ],
)
def test_a_shared_generator_is_compared(tmp_path, drift, outcome):
    done = run_script(SCRIPT.format(drift=drift), tmp_path, 2)
    assert done.stdout.count(outcome) == 2, done.stdout + done.stderr
