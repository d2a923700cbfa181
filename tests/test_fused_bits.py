"""Random programs give one digest, fused or not, on every mesh and every CPU path."""

import functools

import pytest

from distkit.engine.kernels import _random
from support.ranks import ROOT, run_python

PROGRAM = ROOT / "tests/support/fused_programs.py"
ROUNDS = [2, pytest.param(10, marks=pytest.mark.ci_only)]


def digests(rounds, ranks=None, devices=1, **env):
    env |= {
        "DISTKIT_DEVICES": ",".join(["cpu"] * devices),
        "DISTKIT_NUM_SHARDS": "3",
        "PYTHONPATH": f"{ROOT}:{ROOT}/tests",
    }
    done = run_python([PROGRAM, rounds], ranks, env=env, timeout=250)
    assert done.returncode == 0, done.stderr[-4000:]
    return done.stdout.splitlines()


@functools.cache
def unfused(rounds):
    lines = digests(rounds, DISTKIT_FUSE="0")
    assert len({line.split()[-1] for line in lines}) == 21 * rounds
    return lines


@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize("path", _random.paths())
def test_paths_and_threads(path, rounds):
    devices = 1 + _random.paths().index(path)
    assert digests(rounds, devices=devices, DISTKIT_CPU_KERNEL=path) == unfused(rounds)


@pytest.mark.mpi
@pytest.mark.parametrize("rounds", ROUNDS)
@pytest.mark.parametrize(("ranks", "devices"), [(2, 2), (3, 1)])
def test_ranks(ranks, devices, rounds):
    assert digests(rounds, ranks, devices) == unfused(rounds)
