"""A launcher whose MPI library is missing, or is another MPI's."""

import pytest

from faults.jobs import Job, running
from support.ranks import ROOT

pytestmark = pytest.mark.mpi

HYDRA = ROOT / ".venv/bin/mpiexec"
OPEN_MPI_PYTHON = ROOT / ".venv-openmpi/bin/python"


@running(Job("", ranks=2, env={"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}))
def test_no_library(job):
    assert job.status != 0
    assert "no MPI library can be loaded" in job.err
    assert "[mpich]" in job.err and "MPI4PY_LIBMPI" in job.err


@pytest.mark.skipif(
    not (HYDRA.exists() and OPEN_MPI_PYTHON.exists()),
    reason="needs both venvs; `make test test-openmpi` makes them",
)
def test_hydra_with_open_mpis_library(tmp_path):
    job = Job("tell('ran')", launcher=(HYDRA, "-n", "2"), python=(OPEN_MPI_PYTHON,)).run(tmp_path)
    assert job.status != 0
    for phrase in ("2 ranks were started by Hydra", "loaded Open MPI", "`distkit launch`"):
        assert phrase in job.err
    assert not job.told("ran")
