"""The whole of tests/suite again, on threads and on real ranks."""

import re

import pytest

from support.ranks import ROOT, run_python

SUITE = ["-m", "pytest", "-q", "-x", "-p", "no:cacheprovider", ROOT / "tests/suite"]


def run_suite(ranks=None, devices="cpu", env=(), **options):
    done = run_python(SUITE, ranks, env=dict(env, DISTKIT_DEVICES=devices), timeout=1400, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-8000:]
    assert len(re.findall(r"\d+ passed", done.stdout)) == (ranks or 1)


pytestmark = pytest.mark.timeout(1500)


def test_three_threads():
    run_suite(devices="cpu,cpu,cpu")


@pytest.mark.mpi
def test_two_ranks():
    run_suite(2)


@pytest.mark.mpi
@pytest.mark.slow
def test_three_ranks():
    run_suite(3)


@pytest.mark.mpi
@pytest.mark.slow
def test_two_ranks_of_two_devices():
    run_suite(2, "cpu,cpu")


@pytest.mark.mpi
@pytest.mark.ci_only
def test_two_simulated_hosts():
    run_suite(3, two_hosts=True)


@pytest.mark.mpi
@pytest.mark.ci_only
def test_every_tensor_goes_through_fusion():
    run_suite(2, env={"FUSE_FROM": "0"})
