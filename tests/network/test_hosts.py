"""Jobs on hosts with networks of their own. run.py makes the hosts, and runs these tests."""

import re
import sys

import pytest

from network import cluster
from support.ranks import HOSTS, ROOT, run, running, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not HOSTS, reason="run by tests/network/run.py")]

LAUNCH = [sys.executable, "-m", "distkit", "launch"]
ON_HOSTS = [*LAUNCH, "--hosts", ",".join(cluster.HOSTS)]
DIGITS = [ROOT / "configs/digits.toml", "--epochs", 3]


def checksum(output):
    return re.search(r"checksum ([0-9a-f]{16})", output)[1]


def succeed(command, folder):
    done = run(command, cwd=folder, timeout=240)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return checksum(succeed([*LAUNCH, "-n", 1, *DIGITS], tmp_path_factory.mktemp("alone")))


@pytest.fixture(autouse=True)
def every_host_is_back():
    yield
    for host in cluster.HOSTS:
        cluster.plug(host)


def test_data_crosses_the_network(tmp_path):
    (tmp_path / "job.py").write_text("import distkit as dk; dk.ones(3 << 20, split=0).numpy()")
    before = cluster.bytes_sent("node3")
    succeed([*ON_HOSTS, "job.py"], tmp_path)
    assert cluster.bytes_sent("node3") - before > 8 << 20


@pytest.mark.parametrize(("host", "loss"), [("node3", "crash"), ("node1", "silence")])
def test_a_restart_without_one_host(tmp_path, undisturbed, host, loss):
    flags = ["-n", 3, "--max-restarts", 2, "--min-ranks", 2]
    with running([*ON_HOSTS, *flags, *DIGITS, "--pause", 0.1], tmp_path) as job:
        job.wait_until((tmp_path / "out/digits.checkpoint").exists)
        cluster.crash(host) if loss == "crash" else cluster.plug(host, False)
        assert job.wait(200) == 0, job.output
    # After a crash, `mpiexec` may end the other ranks before the lost one's link breaks.
    assert loss == "crash" or f"rank 0 on {host} is out of reach" in job.output
    assert f"no answer from {host}; going on with 2 of 3 ranks" in job.output
    assert "ranks: 2, from" in job.output and "ranks: 2, from epoch 0, batch 0" not in job.output
    assert checksum(job.output) == undisturbed
    wait_until(lambda: not cluster.processes(host))


def test_preemption_in_a_step_of_6_seconds(tmp_path, undisturbed):
    with running([*ON_HOSTS, "-n", 3, "--grace", 60, *DIGITS, "--pause", 6], tmp_path) as job:
        job.wait_until(lambda: "ranks: 3" in job.output)
        job.terminate()
        assert job.wait(90) == 0, job.output
    assert "stopped after step 1;" in job.output
    assert checksum(succeed([*ON_HOSTS, *DIGITS, "--resume"], tmp_path)) == undisturbed


def test_a_torchrun_script(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "job.py").write_text(
        "import os, torch, torch.distributed as dist\n"
        "dist.init_process_group('gloo')\n"
        "dist.all_reduce(total := torch.tensor(dist.get_rank()))\n"
        "print(*map(os.getenv, ('RANK', 'LOCAL_RANK', 'LOCAL_WORLD_SIZE')), total.item())\n"
        "dist.destroy_process_group()\n"
    )
    output = succeed([*LAUNCH, "--hosts", "node2:2,node1", "--torch-env", "job.py"], tmp_path)
    assert {"0 0 2 3", "1 1 2 3", "2 0 1 3"} <= set(output.splitlines())
