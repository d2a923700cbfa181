"""SIGTERM and SIGUSR1 reach the ranks, and leave them time to save."""

import os
import signal
import time

import pytest

from support.ranks import running, wait_until

# Each step waits for the test's word, so the signal arrives in the middle of step 1.
STEPPING = """
    import multiprocessing, os, pathlib, sys, time
    import distkit as dk
    rank = dk.get_mesh().rank
    for step in range(1000):
        if step == 1:
            pathlib.Path(f"{rank}.tmp").write_text(str(os.getpid()))
            os.rename(f"{rank}.tmp", f"{rank}.pid")
            while not os.path.exists("go"):
                time.sleep(0.01)
        if dk.should_stop():
            break
        time.sleep(0.01)
    assert dk.should_stop()
    print("saved at", step)
    sys.exit(int(sys.argv[1]))
"""
ci_only = pytest.mark.ci_only


def launch(shell, *words, **options):
    return running([shell.executable, "launch", *words], shell.folder, **options)


def pids(shell, job, ranks):
    job.wait_until(lambda: len(list(shell.folder.glob("*.pid"))) == ranks)
    return [int((shell.folder / f"{rank}.pid").read_text()) for rank in range(ranks)]


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("number", "to", "ranks", "status"),
    [
        (signal.SIGTERM, "group", 2, 0),
        (signal.SIGUSR1, "rank", 2, 3),
        pytest.param(signal.SIGTERM, "launcher", 1, 0, marks=ci_only),
        pytest.param(signal.SIGTERM, "rank", 3, 3, marks=ci_only),
        pytest.param(signal.SIGUSR1, "launcher", 2, 0, marks=ci_only),
    ],
)
def test_all_ranks_stop_at_one_step_and_for_good(shell, number, to, ranks, status):
    shell.write("job.py", STEPPING)
    # With no grace at all, any clock that SIGUSR1 started would show.
    flags = ["-n", ranks, "--max-restarts", 2, "--grace", 60 if number == signal.SIGTERM else 0]
    with launch(shell, *flags, "job.py", status) as job:
        last = pids(shell, job, ranks)[-1]
        os.kill({"launcher": job.pid, "group": -job.pid, "rank": last}[to], number)
        if to == "group":
            time.sleep(2.5)  # Open MPI's mpiexec would have killed its ranks by now
        (shell.folder / "go").touch()
        assert job.wait(60) == status, job.output
    steps = [line for line in job.output.splitlines() if line.startswith("saved at")]
    assert len(steps) == ranks and len(set(steps)) == 1
    assert to != "rank" or steps[0] == "saved at 1"
    assert "attempt 2" not in job.output


@pytest.mark.mpi
@pytest.mark.parametrize("to", ["rank", pytest.param("launcher", marks=ci_only)])
def test_the_kill_follows_sigterm(shell, to):
    shell.write("job.py", STEPPING)
    with launch(shell, "-n", 2, "--max-restarts", 2, "--grace", 0.5, "job.py", 0) as job:
        ranks = pids(shell, job, 2)
        os.kill(ranks[1] if to == "rank" else job.pid, signal.SIGTERM)
        assert job.wait(60) == 143
    assert "ended by SIGTERM" in job.output and "attempt 2" not in job.output
    wait_until(lambda: not any(os.path.exists(f"/proc/{pid}") for pid in ranks))


@pytest.mark.mpi
def test_a_handler_can_save_after_the_other_ranks_have_died(shell):
    shell.write(
        "job.py",
        """
        import os, pathlib, signal, sys, time
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        def save(*_):
            while os.path.exists(f"/proc/{pathlib.Path('1.pid').read_text()}"):
                time.sleep(0.01)
            time.sleep(float(sys.argv[1]))
            print("saved")
            os._exit(0)
        if rank == 0:
            signal.signal(signal.SIGTERM, save)
        pathlib.Path(f"{rank}.tmp").write_text(str(os.getpid()))
        os.rename(f"{rank}.tmp", f"{rank}.pid")
        time.sleep(60)
        """,
    )
    with launch(shell, "-n", 2, "--grace", 60, "job.py", 1.5) as job:
        pids(shell, job, 2)
        job.terminate()
        assert job.wait(50) == 143
    assert job.output.splitlines().count("saved") == 1


def test_forked_workers_still_end_on_sigterm(shell):
    shell.write(
        "job.py",
        """
        import multiprocessing, signal, time, distkit as dk
        assert dk.should_stop() is False
        fork = multiprocessing.get_context("fork")
        ready = fork.Event()
        worker = fork.Process(target=lambda: (ready.set(), time.sleep(30)))
        worker.start()
        ready.wait()
        worker.terminate()
        worker.join()
        assert worker.exitcode == -signal.SIGTERM and not dk.should_stop()
        signal.raise_signal(signal.SIGTERM)
        assert dk.should_stop() is True
        """,
    )
    result = shell.run(shell.executable.with_name("python"), "job.py")
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("number", [signal.SIGUSR1, pytest.param(signal.SIGTERM, marks=ci_only)])
def test_slurm_is_asked_to_requeue_after_its_early_signal(shell, number):
    """With stand-ins for Slurm's commands; real_slurm.sh has the real ones."""
    shell.write("job.py", STEPPING)
    shell.write("job.toml", '[slurm]\nsignal = 90\nrequeue = true\n[job]\nscript = "job.py"')
    shell.succeed("--sbatch", "job.sh", "job.toml", "0")
    lines = (shell.folder / "job.sh").read_text().splitlines()
    for option in ("--signal=B:USR1@90", "--requeue", "--open-mode=append"):
        assert f"#SBATCH {option}" in lines
    shell.program("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"')
    scontrol = shell.program("scontrol", 'echo "scontrol $*"')
    env = {"SLURM_JOB_ID": "77", "PATH": f"{scontrol.parent}:{os.environ['PATH']}"}
    with running(["bash", "job.sh"], shell.folder, env=env) as job:
        pids(shell, job, 1)
        job.send_signal(number)
        (shell.folder / "go").touch()
        assert job.wait(60) == 0, job.output
    assert "saved at" in job.output
    assert ("scontrol requeue 77" in job.output) == (number == signal.SIGUSR1)
