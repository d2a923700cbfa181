"""A job on one host listens on loopback alone. Only the job's own sockets are looked at."""

import ipaddress
import json
import os
import sys

import pytest

from distkit.launch.command import build_command
from distkit.launch.jobs.job import Job, Options
from distkit.launch.jobs.variables import Variables

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Each rank lists where it listens, and each of its ancestors up to the launcher.
LISTENING = """
    import contextlib, json, os, socket, sys
    from pathlib import Path

    def listening(pid):
        own = set()
        for handle in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                own.add(os.readlink(handle))
        for table in Path("/proc/net").glob("tcp*"):
            for row in map(str.split, table.read_text().splitlines()[1:]):
                if row[3] == "0A" and f"socket:[{row[9]}]" in own:
                    yield row[1].partition(":")[0]

    def in_job():
        pid = os.getpid()
        while True:
            yield from listening(pid)
            if b"launch" in Path(f"/proc/{pid}/cmdline").read_bytes().split(bytes(1)):
                return
            pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
"""


def addresses(texts):
    """/proc writes them as 32-bit words in the machine's order."""
    for text in texts:
        words = (int(text[at : at + 8], 16) for at in range(0, len(text), 8))
        address = ipaddress.ip_address(b"".join(w.to_bytes(4, sys.byteorder) for w in words))
        yield getattr(address, "ipv4_mapped", None) or address


@pytest.mark.mpi
@pytest.mark.parametrize(
    "flags",
    [
        [],
        pytest.param(["--mpi-arg=--bind-to", "--mpi-arg=none"], marks=pytest.mark.ci_only),
        pytest.param(["--hosts", f"{os.uname().nodename}:2"], marks=pytest.mark.ci_only),
    ],
)
def test_nothing_listens_to_the_network(shell, flags):
    script = """
    from mpi4py.MPI import COMM_WORLD as world
    assert world.allreduce(1) == 2
    print(json.dumps([list(in_job()), os.getenv("LD_PRELOAD"), os.getenv("LD_LIBRARY_PATH")]))
    world.Barrier()
    """
    shell.write("job.py", LISTENING + script)
    env = {"HYDRA_IFACE": "eth0", "LD_LIBRARY_PATH": "/no/such", "LD_PRELOAD": ""}
    lines = shell.succeed("-n", "2", *flags, "job.py", env=env).stdout.splitlines()
    assert len(lines) == 2
    for found, preload, search in map(json.loads, lines):
        assert found and all(address.is_loopback for address in addresses(found)), found
        assert preload is None and search.endswith("/no/such")  # Open MPI puts its own first


def test_torchs_port_is_on_loopback_and_the_scripts_own_are_not(shell):
    script = """
    with socket.socket() as store, socket.socket() as own:
        store.bind(("", int(os.environ["MASTER_PORT"])))
        own.bind(("", 0))
        print(store.getsockname()[0], own.getsockname()[0])
    """
    shell.write("job.py", LISTENING + script)
    assert shell.succeed("--torch-env", "job.py").stdout == "127.0.0.1 0.0.0.0\n"


@pytest.mark.mpi
def test_other_hosts_and_the_users_transports_are_left_alone(shell):
    def added(given, **options):
        job = Job(Options(ranks=2, **options), module="json")
        return build_command(job, Variables(given, [])).variables.added

    assert added({}, hosts="a,b") == {} == added({}, mpi_args=("-hostfile", "hosts"))
    chosen = added({"UCX_TLS": "tcp,self", "OMPI_MCA_btl": "^smcuda", "FI_TCP_IFACE": "ib0"})
    assert (chosen["UCX_TLS"], chosen["FI_TCP_IFACE"]) == ("tcp,self", "ib0")
    assert chosen["OMPI_MCA_btl"].startswith("^smcuda,tcp")
