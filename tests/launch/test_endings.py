"""Failures and signals end every rank, and the launcher's status says so."""

import contextlib
import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from support.ranks import clean_env, wait_until

pytestmark = pytest.mark.mpi

SLEEPER = """
    import os, signal, subprocess, sys, time
    if "stubborn" in sys.argv:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    pids = [os.getpid(), os.getppid()]
    if "child" in sys.argv:
        pids.append(subprocess.Popen(["sleep", "60"], start_new_session=True).pid)
    try:
        with open(f"{os.getpid()}.tmp", "w") as file:
            print(*pids, file=file)
        os.rename(file.name, f"{os.getpid()}.pids")
        time.sleep(60)
    finally:
        time.sleep(0.2)
        open(f"{os.getpid()}.tidied", "w").close()
"""


def is_running(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@contextlib.contextmanager
def sleeping_job(shell, ranks, *args, prefix=(), stdin=subprocess.DEVNULL, restarts=False):
    """Yields the launcher once all ranks sleep, and then demands that none of the job is left."""
    shell.write("sleeper.py", SLEEPER)
    flags = ["-n", str(ranks), "--max-restarts", "1"] if restarts else ["-n", str(ranks)]
    flags += ["--grace", "1"] if "stubborn" in args else []
    command = [*prefix, shell.executable, "launch", *flags, "sleeper.py", *args]
    pids = set()
    with open(shell.folder / "output", "w") as output:
        streams = {"stdin": stdin, "stdout": output, "stderr": output}
        launcher = subprocess.Popen(command, cwd=shell.folder, env=clean_env(), **streams)
    try:
        wait_until(lambda: launcher.poll() or len(list(shell.folder.glob("*.pids"))) == ranks)
        assert launcher.poll() is None, (shell.folder / "output").read_text()
        pids = {int(pid) for it in shell.folder.glob("*.pids") for pid in it.read_text().split()}
        yield launcher
        wait_until(lambda: not any(map(is_running, pids)), seconds=10)
        assert "Traceback" not in (shell.folder / "output").read_text()
    finally:
        launcher.kill()
        launcher.wait()
        for pid in filter(is_running, pids):
            os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("number", "ranks", "kind"),
    [(signal.SIGINT, 2, "child"), (signal.SIGTERM, 2, "child"), (signal.SIGTERM, 2, "stubborn")],
)
def test_a_signal_ends_every_process(shell, number, ranks, kind):
    with sleeping_job(shell, ranks, kind, restarts=True) as launcher:
        launcher.send_signal(number)
        assert launcher.wait(timeout=15) == 128 + number


@pytest.mark.parametrize("starter", [[], ["sh", "-c", 'trap "" INT; exec "$@"', "sh"]])
def test_ctrl_c_at_a_terminal_interrupts_once(shell, starter):
    keyboard, terminal = pty.openpty()
    with sleeping_job(shell, 1, prefix=[*starter, "setsid", "--ctty"], stdin=terminal) as launcher:
        os.write(keyboard, b"\x03")
        assert launcher.wait(timeout=15) == 130
    assert len(list(shell.folder.glob("*.tidied"))) == 1
    os.close(keyboard)
    os.close(terminal)


def test_killing_the_launcher_ends_the_ranks(shell):
    with sleeping_job(shell, 2) as launcher:
        launcher.kill()


def test_killing_mpiexec_ends_the_ranks(shell):
    with sleeping_job(shell, 2) as launcher:
        (mpiexec,) = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        os.kill(int(mpiexec), signal.SIGKILL)
        assert launcher.wait(timeout=15) == 137


@pytest.mark.parametrize("start", ["pass", "from mpi4py import MPI"], ids=["early", "in-mpi"])
def test_one_failed_rank_ends_the_job_with_its_status(shell, start):
    shell.write(
        "fail.py",
        f"""
        import os, sys
        {start}
        if (os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK")) == "1":
            sys.exit(7)
        from mpi4py import MPI
        MPI.COMM_WORLD.Barrier()
        """,
    )
    assert shell.launch("-n", "2", "fail.py").returncode == 7


def test_an_exception_shows_the_scripts_own_traceback(shell):
    script = shell.write("fail.py", "def work():\n    raise KeyError('lost')\nwork()\n")
    result = shell.launch("fail.py")
    assert result.returncode == 1
    assert result.stderr == shell.run(shell.executable.with_name("python"), script).stderr


def test_a_crash_is_named_and_the_logs_are_pointed_to(shell):
    shell.write("crash.py", "import os; os.kill(os.getpid(), 9)")
    result = shell.launch("--log-dir", "logs", "crash.py")
    assert result.returncode == 137
    assert "SIGKILL" in result.stderr and "logs/rank-*.log" in result.stderr
