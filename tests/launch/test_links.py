"""The launcher's links when things go wrong: strangers, firewalls, and ranks that never start."""

import json
import os
import socket
import sys
from contextlib import closing

import pytest

from distkit.launch.command import Command
from distkit.launch.jobs.variables import Variables
from distkit.launch.supervision import rank
from distkit.launch.supervision.keeper import INVITATION, encode
from distkit.launch.supervision.links import Links

TWO_RANKS = Command([], Variables({}, []), None, ranks=2)


@pytest.mark.parametrize(
    "words", [b"GET / HTTP/1.1\r\n", b"[]\n", encode({"token": "old", "rank": 0, "host": "a"})]
)
def test_a_stranger_is_turned_away(words):
    with closing(Links(TWO_RANKS, patience=20)) as links:
        port = json.loads(links.invitation())["port"]
        with socket.create_connection(("127.0.0.1", port), timeout=60) as stranger:
            stranger.sendall(words)
            links.listen(60)  # the connection
            links.listen(60)  # and its first line
            assert stranger.recv(100) == b""
        assert not links.outcome.hosts and not links.outcome.failures


def test_a_rank_that_cannot_reach_the_launcher_runs_on(shell):
    with closing(Links(TWO_RANKS, patience=20)) as links, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        invitation = json.loads(links.invitation()) | {"port": deaf.getsockname()[1]}
        env = {INVITATION: json.dumps(invitation)}
        result = shell.run(sys.executable, "-P", rank.__file__, "report.py", env=env)
    assert result.returncode == 0 and "rank 0 cannot reach the launcher" in result.stderr
    assert len(shell.reports()) == 1


def test_an_attempt_whose_ranks_never_start_fails(shell):
    shell.write(
        "job.py",
        """
        from distkit.launch.supervision import supervise
        from distkit.launch.command import Command, Variables
        from distkit.launch.jobs.job import Options
        supervise._START_SECONDS = 0
        command = Command(["sleep", "600"], Variables({}, []), None, ranks=2)
        outcome = supervise.supervise(command, Options(min_ranks=1, max_restarts=1))
        print(outcome.status, outcome.explanation(), repr(outcome.objection_to_restart()))
        """,
    )
    result = shell.run(sys.executable, "job.py")
    assert result.stdout == "143 rank 0 did not reach the launcher within 0 s ''\n", result.stderr


def test_a_job_that_loses_its_rank_fails_whatever_its_launcher_says(shell):
    """Open MPI 5 does this when a host crashes. A stand-in for srun needs no second host."""
    srun = shell.program("srun", 'while [ "${1#--}" != "$1" ]; do shift; done; "$@"; exit 0')
    shell.write("job.py", "import os, time; os.kill(os.getppid(), 9); time.sleep(60)")
    env = {"SLURM_JOB_ID": "1", "PATH": f"{srun.parent}:{os.environ['PATH']}"}
    result = shell.launch("--max-restarts", "1", "job.py", env=env)
    assert result.returncode == 1 and result.stderr.count("rank 0 was the first to vanish") == 2
