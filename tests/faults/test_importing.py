"""What `import distkit` does to a launched program that has not used it yet."""

import pytest

from faults.jobs import Job, running
from support.ranks import run_python, run_script

SRUN = {"SLURM_PROCID": "1", "SLURM_STEP_NUM_TASKS": "4"}
SCHEDULERS = {
    "srun": SRUN,
    "pmi2": {"PMI_RANK": "1", "PMI_SIZE": "4"},
    "PALS": {"PALS_RANKID": "1"},
}
OFF = {"DISTKIT_IMPORT_GUARD": "off"}

UNUSED = """
    import atexit, sys
    atexit.register(print, "registered before")
    import distkit
    atexit.register(print, "registered after")
    {ending}
"""
HANDLED = ["registered after", "registered before"]


@pytest.mark.parametrize("env", SCHEDULERS.values(), ids=SCHEDULERS)
def test_a_task_that_fails_runs_its_exit_handlers(env, tmp_path):
    done = run_script(UNUSED.format(ending="1 / 0"), tmp_path, env=env)
    assert (done.returncode, done.stdout.splitlines()) == (1, HANDLED)
    assert "rank 1 failed" in done.stderr
    assert done.stderr.count("ZeroDivisionError") == 1


def test_so_does_one_with_its_own_hook(tmp_path):
    ending = "sys.excepthook = lambda *_: None; 1 / 0"
    done = run_script(UNUSED.format(ending=ending), tmp_path, env=SRUN)
    assert (done.returncode, done.stdout.splitlines()) == (1, HANDLED)


def test_so_does_one_under_mpi4pys_runner(tmp_path):
    run_script(UNUSED.format(ending="sys.exit(3)"), tmp_path)
    done = run_python(["-m", "mpi4py", tmp_path / "job.py"], env=SRUN)
    assert (done.returncode, done.stdout.splitlines()) == (3, HANDLED)


def test_with_the_guard_off_the_import_changes_nothing(tmp_path):
    source = """
        import os, sys
        before = dict(os.environ), sys.excepthook
        import distkit
        assert before == (dict(os.environ), sys.excepthook)
    """
    done = run_script(source, tmp_path, env=SRUN | OFF)
    assert done.returncode == 0, done.stderr
    done = run_script(source, tmp_path, env=SRUN | {"DISTKIT_IMPORT_GUARD": "never"})
    assert "DISTKIT_IMPORT_GUARD='never': must be" in done.stderr


@pytest.mark.mpi
@running(Job("1 / (rank - 1); x.sum().item()", ranks=2, env=OFF))
def test_the_first_mesh_is_guarded_all_the_same(job):
    job.assert_failed("rank 1 failed", "ZeroDivisionError")
