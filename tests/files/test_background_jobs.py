"""What becomes of a save in the background when the job ends, fails or is killed."""

import pytest

import distkit as dk
from support.ranks import run_python

pytestmark = pytest.mark.mpi

JOB = """
import errno, os, signal, sys, time
import distkit as dk
from distkit.files.checkpoints import background

def slow(*args, write_at=background.write_at):
    if mesh.rank == mesh.num_ranks - 1:
        time.sleep(0.3)
        if sys.argv[1] == "full":
            raise OSError(errno.ENOSPC, "No space left on device")
        if sys.argv[1] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
    write_at(*args)

mesh, series = dk.init(), dk.Checkpoints("run", keep=1, background=True)
series.save(1, dk.full(6, 1, split=0)).wait()
background.write_at = slow
series.save(2, dk.full(6, 2, split=0))
"""


@pytest.mark.parametrize(
    ("ranks", "fate", "step"),
    [
        (2, "end", 2),
        (2, "full", 1),
        pytest.param(1, "full", 1, marks=pytest.mark.ci_only),
        pytest.param(2, "kill", 1, marks=pytest.mark.ci_only),
    ],
)
def test_a_job_that_never_waits(tmp_path, ranks, fate, step):
    (tmp_path / "job.py").write_text(JOB)
    done = run_python(["-m", "distkit", "launch", "-n", ranks, "job.py", fate], cwd=tmp_path)
    assert (done.returncode == 0) == (fate == "end"), done.stderr
    assert ("in the background failed" in done.stderr) == (fate == "full"), done.stderr
    dk.init()
    series = dk.Checkpoints(tmp_path / "run")
    assert (series.steps(), series.load().tolist()) == ([step], [step] * 6)
