"""Hosts on this machine: each a network namespace, joined to the others by a bridge.

They share the files and the cores. Everything is made inside namespaces of the calling script's
own, so it touches nothing of the machine's network, and ends with the script.
"""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

HOSTS = ("node1", "node2", "node3")
FOLDER = Path("/run/cluster")
# UCX and libfabric would find that the hosts share a kernel, and use its memory.
OVER_TCP = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp", "OMPI_MCA_btl": "tcp,self"}


def _do(command):
    return subprocess.run(command.split(), check=True, stdout=subprocess.PIPE, text=True).stdout


def isolate():
    """Run this script again as the first process of new namespaces."""
    if os.getpid() != 1:
        flags = ["--net", "--uts", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
        os.execvp("unshare", ["unshare", *flags, sys.executable, *sys.argv])


def build():
    """Make the hosts. The caller's own is `head`, from which jobs are launched."""
    _do("mount -t tmpfs tmpfs /run")
    (FOLDER / "bin").mkdir(parents=True)
    (FOLDER / "bin/ssh").symlink_to(Path(__file__).resolve().with_name("ssh"))
    names = [f"10.77.0.{number} {name}" for number, name in enumerate(("head", *HOSTS), 1)]
    (FOLDER / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
    for command in (
        f"mount --bind {FOLDER}/hosts /etc/hosts",
        "hostname head",
        "ip link set lo up",
        "ip link add switch type bridge",
        "ip address add 10.77.0.1/24 dev switch",
        "ip link set switch up",
    ):
        _do(command)
    for number, host in enumerate(HOSTS, 2):
        (FOLDER / host).mkdir()
        for command in (
            f"ip netns add {host}",
            f"ip link add {host} type veth peer name eth0 netns {host}",
            f"ip link set {host} master switch up",
            f"ip -n {host} address add 10.77.0.{number}/24 dev eth0",
            f"ip -n {host} link set eth0 up",
            f"ip -n {host} link set lo up",
        ):
            _do(command)


def limit(gigabits):
    """Hold what each host sends to this many gigabits a second, as a cable does."""
    for host in HOSTS:
        rate = f"rate {gigabits * 1000:.0f}mbit burst 256kb latency 50ms"
        _do(f"tc -n {host} qdisc add dev eth0 root tbf {rate}")


def bytes_sent(host):
    """By `host`, which is what the bridge's end of its cable has received."""
    lines = Path("/proc/net/dev").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.split()[0] == f"{host}:")


def plug(host, is_in=True):
    _do(f"ip link set {host} {'up' if is_in else 'down'}")


def processes(host):
    return [int(pid) for pid in _do(f"ip netns pids {host}").split()]


def crash(host):
    """Its processes die, their connections close, and it cannot be reached again."""
    for pid in processes(host):
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    plug(host, False)
