import os
import random
import re
import signal
import sys
import time

import pytest

from support.ranks import ROOT, rank_processes, running

SHORT = "--epochs", 2
LAUNCH, JOB = [sys.executable, "-m", "distkit", "launch"], ROOT / "configs/digits.toml"


def checksum(output):
    return re.search(r"^checksum ([0-9a-f]{16})$", output, re.MULTILINE)[1]


def test_accuracy(launch):
    assert launch("digits", ranks=1).numbers("held-out accuracy")[0] >= 95


@pytest.mark.mpi
def test_one_checksum_on_any_ranks_and_after_a_kill(launch):
    expected = checksum(launch("digits", *SHORT, ranks=1))
    for ranks in 2, 3, 8:
        output = launch("digits", *SHORT, ranks=ranks)
        assert f"ranks: {ranks}, from epoch 0, batch 0" in output
        assert checksum(output) == expected

    assert "checksum" not in launch("digits", *SHORT, "--kill-at", 24, ranks=2, fails=True)
    resumed = launch("digits", *SHORT, "--resume", ranks=3)
    assert "ranks: 3, from epoch 1, batch 5" in resumed
    assert checksum(resumed) == expected

    # The checksum does follow the weights.
    assert checksum(launch("digits", "--epochs", 3, "--resume", ranks=1)) != expected


@pytest.mark.mpi
@pytest.mark.ci_only
def test_random_kills_leave_the_checksum_alone(launch, tmp_path):
    # This also leaves a finished checkpoint, which the restarts must not take for theirs.
    expected = checksum(launch("digits", "--epochs", 5, ranks=1))
    chance, kills = random.Random(17), []
    flags = ["-n", 3, "--max-restarts", 3]
    with running([*LAUNCH, *flags, JOB, "--epochs", 5, "--pause", 0.05], tmp_path) as job:
        for attempt, longest in (1, 0), (2, 1.5), (3, 1.5):
            job.wait_until(lambda attempt=attempt: job.output.count("ranks: 3") == attempt)
            time.sleep(chance.uniform(longest / 2, longest))
            kills.append(chance.randrange(3))
            os.kill(rank_processes(job.pid)[kills[-1]], signal.SIGKILL)
        assert job.wait(200) == 0, job.output
    assert re.findall(r"rank (\d) was killed by SIGKILL", job.output) == list(map(str, kills))
    assert "from epoch 5" not in job.output
    assert checksum(job.output) == expected


@pytest.mark.mpi
@pytest.mark.ci_only
def test_preemption_in_a_long_step_leaves_the_checksum_alone(launch, tmp_path):
    flags = ["-n", 2, "--max-restarts", 1, "--grace", 60]
    with running([*LAUNCH, *flags, JOB, *SHORT, "--pause", 6], tmp_path) as job:
        job.wait_until(lambda: "ranks: 2" in job.output)
        job.terminate()
        assert job.wait(90) == 0, job.output
    assert "stopped after step 1;" in job.output and "checksum" not in job.output
    resumed = launch("digits", *SHORT, "--resume", ranks=3)
    assert "from epoch 0, batch 1" in resumed
    assert checksum(resumed) == checksum(launch("digits", *SHORT, ranks=1))
