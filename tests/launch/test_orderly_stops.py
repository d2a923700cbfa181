"""A scheduler's signal ends a job in good order, whenever it comes and whoever gets it."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest

from support.ranks import running

ci_only = pytest.mark.ci_only
WAITING = """
    import os, pathlib, sys, time
    def wait_at(name):
        pathlib.Path(name).touch()
        while not os.path.exists("go"):
            time.sleep(0.01)
"""


def family(pid):
    """The process that a test has started, and all its descendants."""
    found = [pid]
    for each in found:
        with contextlib.suppress(OSError):
            for children in Path(f"/proc/{each}/task").glob("*/children"):
                found += map(int, children.read_text().split())
    return found


def signalled(shell, words, number, places, *, to_all=True, pause=0.1, env=None):
    """Launch, send the signal once the script is at all `places`, and let the job end."""
    with running([shell.executable, "launch", *words], shell.folder, env=env) as job:
        job.wait_until(lambda: all((shell.folder / place).exists() for place in places))
        for pid in family(job.pid) if to_all else [job.pid]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
        time.sleep(pause)
        (shell.folder / "go").touch()
        job.wait(90)
    return job


@pytest.mark.mpi
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_every_process(shell, number):
    script = """
    import distkit as dk
    dk.should_stop()
    wait_at(f"rank{dk.get_mesh().rank}")
    print("stops", dk.should_stop())
    """
    shell.write("job.py", WAITING + script)
    pause = 2.5 if number == signal.SIGTERM else 0.1  # Open MPI would have killed its ranks
    job = signalled(
        shell, ["-n", 2, "--grace", 60, "job.py"], number, ["rank0", "rank1"], pause=pause
    )
    assert (job.returncode, job.output.count("stops True")) == (0, 2), job.output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
@ci_only
def test_loader_workers_outlive_the_signal_but_not_the_job(shell, number):
    pytest.importorskip("torch")
    script = """
    import distkit as dk, distkit.torch
    batches = dk.torch.batches(range(100), batch_size=1, num_workers=1)
    dk.should_stop()
    next(batches)
    wait_at("loading")
    print([next(batches).item() for _ in range(5)], dk.should_stop())
    """
    shell.write("job.py", WAITING + script)
    job = signalled(shell, ["--grace", 60, "job.py"], number, ["loading"])
    assert (job.returncode, job.output) == (0, "[1, 2, 3, 4, 5] True\n")


@pytest.mark.parametrize(
    ("first", "number"),
    [
        ("import distkit as dk; dk.should_stop()", signal.SIGUSR1),
        pytest.param("import distkit as dk; dk.should_stop()", signal.SIGTERM, marks=ci_only),
        ("pass", signal.SIGUSR1),
    ],
)
def test_a_signal_during_exit_leaves_the_status(shell, first, number):
    script = f"""
    {first}
    class Late:  # collected after Python has dropped its signal handlers
        def __del__(self, make=os.mkdir, exists=os.access, sleep=time.sleep):
            make("exiting")
            while not exists("go", 0):
                sleep(0.01)
    late = Late()
    """
    shell.write("job.py", WAITING + script)
    job = signalled(shell, ["--grace", 60, "job.py"], number, ["exiting"])
    assert (job.returncode, job.output) == (0, "")


@pytest.mark.parametrize("ranks", [1, pytest.param(2, marks=[pytest.mark.mpi, ci_only])])
def test_a_warning_waits_for_the_restarted_script(shell, ranks):
    script = """
    import distkit as dk
    if os.environ["DISTKIT_ATTEMPT"] == "1":
        sys.exit(dk.should_stop() + 3)
    wait_at("starting")
    while not dk.should_stop():
        time.sleep(0.01)
    print("saved")
    """
    shell.write("job.py", WAITING + script)
    words = ["-n", ranks, "--max-restarts", 5, "job.py"]
    job = signalled(shell, words, signal.SIGUSR1, ["starting"], to_all=False)
    assert (job.returncode, job.output.count("saved")) == (0, ranks), job.output


@pytest.mark.parametrize(
    ("number", "script", "status", "says"),
    [
        (signal.SIGUSR1, "raise SystemExit(3)", 3, "told to stop"),
        pytest.param(signal.SIGTERM, "raise SystemExit(3)", 143, "told to stop", marks=ci_only),
        pytest.param(
            signal.SIGUSR1,
            "import distkit as dk\nif not dk.should_stop(): raise SystemExit(3)\nprint('saved')",
            0,
            "saved",
            marks=ci_only,
        ),
    ],
)
def test_a_signal_in_the_pause_between_attempts(shell, number, script, status, says):
    shell.write("job.py", script)
    with running([shell.executable, "launch", "--max-restarts", 9, "job.py"], shell.folder) as job:
        job.wait_until(lambda: "attempt 5" in job.output)
        job.send_signal(number)
        assert job.wait(60) == status, job.output
    assert says in job.output and "attempt 6" not in job.output


@pytest.mark.parametrize(("status", "requeued"), [(0, ["scontrol requeue 77_4"]), (1, [])])
def test_only_a_clean_stop_is_requeued_and_only_this_task(shell, status, requeued):
    """With stand-ins for Slurm's commands."""
    script = """
    import distkit as dk
    dk.should_stop()
    wait_at("running")
    while not dk.should_stop():
        time.sleep(0.01)
    sys.exit(int(sys.argv[1]))
    """
    shell.write("job.py", WAITING + script)
    shell.write("job.toml", '[slurm]\nrequeue = true\n[job]\nscript = "job.py"')
    shell.program("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    scontrol = shell.program("scontrol", 'echo "scontrol $*"')
    env = {"SLURM_JOB_ID": "77", "SLURM_ARRAY_JOB_ID": "77", "SLURM_ARRAY_TASK_ID": "4"}
    env["PATH"] = f"{scontrol.parent}:{os.environ['PATH']}"
    job = signalled(shell, ["job.toml", status], signal.SIGUSR1, ["running"], to_all=False, env=env)
    assert job.returncode == status, job.output
    assert [line for line in job.output.splitlines() if line.startswith("scontrol")] == requeued
