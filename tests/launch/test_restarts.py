"""A failed job is explained and started again, unless that would be pointless."""

import os
import re
import sys

import pytest

from distkit.launch.launchers.hosts import parse_hosts
from distkit.launch.supervision.restarts import remaining_ranks
from support.ranks import is_open_mpi

FAILING = """
    import os, signal, sys
    import distkit as dk
    mesh, attempt = dk.get_mesh(), int(os.environ["DISTKIT_ATTEMPT"])
    dk.should_stop()  # the SIGTERM with which Open MPI ends survivors must not pass for a stop
    if mesh.rank == 0:
        print("attempt", attempt, os.environ["DISTKIT_RUN_ID"], sys.stdin.read())
    dk.arange(4, split=0).sum().item()
    print(*(line.split()[-1] for line in open("/proc/self/maps") if "mpich_shm_" in line))
    if mesh.rank == mesh.num_ranks - 1 and attempt < len(sys.argv):
        exec(sys.argv[attempt])
    assert dk.arange(5, split=0).sum().item() == 10
"""


def said(result):
    # Open MPI 5 can leave a NUL after the last line of its own report.
    return re.findall(
        r"^\0?distkit: (rank \d .*[^:\n]|.*restarting.*|no answer.*)$", result.stderr, re.M
    )


@pytest.mark.mpi
def test_each_failure_is_named_and_the_job_goes_on(shell):
    shell.write("job.py", FAILING)
    shell.write("job.toml", '[launch]\nranks = 2\nmax_restarts = 5\n[job]\nscript = "job.py"')
    faults = ["signal.raise_signal(9)", "raise OSError('disk full')", "sys.exit(3)"]
    result = shell.succeed("job.toml", *faults)
    assert said(result) == [
        "rank 1 was killed by SIGKILL",
        "restarting the job: attempt 2 of 6",
        "rank 1 failed with OSError: disk full",
        "restarting the job: attempt 3 of 6",
        "rank 1 exited with status 3",
        "restarting the job: attempt 4 of 6",
    ]
    attempts, runs = zip(*re.findall(r"^attempt (\d) (\w+)", result.stdout, re.M))
    assert attempts == ("1", "2", "3", "4") and len(set(runs)) == 1
    assert not any(map(os.path.exists, re.findall(r"/dev/shm/\w+", result.stdout)))


def test_attempts_run_out_and_each_has_the_input_and_a_place_in_the_log(shell):
    shell.write("job.py", "print(input()); raise SystemExit(4)")
    shell.write("input", "text\n")
    words = "launch --max-restarts 1 --log-dir logs job.py <input"
    result = shell.run("sh", "-c", f'"$0" {words}', shell.executable)
    assert result.returncode == 4
    assert said(result)[-1] == "not restarting the job: all 2 attempts failed"
    assert (shell.folder / "logs/rank-0.log").read_text() == "text\n" * 2


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("dk.arange(5, split=0).max().item()", "disagree"),
        pytest.param(
            "dk.arange(5, split=0) * 2; sys.exit()", "disagree", marks=pytest.mark.ci_only
        ),
        pytest.param("raise KeyboardInterrupt", "interrupted", marks=pytest.mark.ci_only),
    ],
)
def test_no_second_attempt(shell, fault, reason):
    source = FAILING
    if "exit" in fault:  # the calls differ, but no rank learns of it before the end
        source = FAILING.replace(
            "assert dk.arange(5, split=0).sum().item() == 10", "dk.ones(2, split=0)"
        )
    shell.write("job.py", source)
    result = shell.launch("-n", "2", "--max-restarts", "2", "job.py", fault)
    assert result.returncode != 0 and result.stdout.count("attempt") == 1
    assert re.fullmatch(f"not restarting the job: .*{reason}.*", said(result)[-1])


@pytest.mark.mpi
@pytest.mark.parametrize(
    ("fault", "status", "cause"),
    [
        ("signal.raise_signal(11)", 139, "was killed by SIGSEGV"),
        pytest.param("os._exit(5)", 5, "exited with status 5", marks=pytest.mark.ci_only),
    ],
)
def test_a_rank_that_dies_before_mpi_starts_is_named(shell, fault, status, cause):
    shell.write(
        "job.py",
        f"""
        import os, resource, signal
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if os.environ["RANK"] == "1":
            {fault}
        from mpi4py import MPI
        """,
    )
    result = shell.launch("-n", "3", "--torch-env", "--grace", "0", "job.py")
    assert (result.returncode, said(result)) == (status, [f"rank 1 {cause}"])


@pytest.mark.parametrize(
    ("wanted", "slots", "left", "expected"),
    [(6, "a:2,b:2,c:2", "a:2,c:2", 4), (4, "a:2,b:2,c:2", "b:2,c:2", 4), (7, "a,b", "b", 3)],
)
def test_spare_slots_take_over_but_no_host_is_overfilled(wanted, slots, left, expected):
    assert remaining_ranks(wanted, parse_hosts(slots), parse_hosts(left)) == expected


@pytest.mark.mpi
@pytest.mark.parametrize("least", [2, pytest.param(3, marks=pytest.mark.ci_only)])
def test_without_a_simulated_host(shell, least):
    """tests/network/run.py loses a host that has a network of its own."""
    if is_open_mpi():
        pytest.skip("simulated hosts need Hydra's fork launcher")
    real = f"{sys.prefix}/bin/mpiexec"
    mpiexec = shell.program(
        "mpiexec", f'case "$*" in *127.0.0.2*) test -e gone && exit 255;; esac\nexec "{real}" "$@"'
    )
    shell.write("job.py", f"{FAILING}\n    print('one of', mesh.num_ranks)")
    flags = ["--hosts", "127.0.0.1:2,127.0.0.2", "--mpiexec", mpiexec, "--max-restarts", "1"]
    fault = "open('gone', 'w').close(); signal.raise_signal(9)"
    result = shell.launch(*flags, "--min-ranks", least, "job.py", fault)
    assert said(result)[0] == "rank 2 on 127.0.0.2 was killed by SIGKILL"
    if least == 2:
        assert said(result)[-1] == "no answer from 127.0.0.2; going on with 2 of 3 ranks"
        assert (result.returncode, result.stdout.count("one of 2")) == (0, 2)
    else:
        assert said(result)[-1].endswith("leaves 2 of 3 ranks, and min_ranks is 3")
        assert result.returncode == 137


def test_settings_that_cannot_work(shell):
    shell.refuse("--min-ranks", "1", "report.py", says=["min_ranks", "max_restarts"])
    shell.refuse("--min-ranks", "2", "--max-restarts", "1", "report.py", says=["min_ranks = 2"])
    shell.refuse("--grace", "nan", "report.py", says=["grace", "seconds"])
