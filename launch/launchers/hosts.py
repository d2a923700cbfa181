"""Host lists and host files in any MPI's syntax, and how many ranks each host gets."""

import ipaddress
import itertools
import os
import re
from pathlib import Path

from distkit.launch.errors import LaunchError, shown
from distkit.launch.jobs.paths import read_text

# A name goes to ssh and through a remote shell, so it may look like neither a flag nor a command.
_ENTRY = re.compile(
    r"(?P<name>(?:\w[\w.-]*@)?\w[\w.-]*)"
    r"(?:(?:\s*:\s*|\s+slots\s*=\s*)(?P<slots>0*[1-9]\d{0,8}))?"
    r"(?:\s+max[-_]slots\s*=\s*\d+)?",
    re.ASCII,
)

Hosts = dict[str, int]


def parse_hosts(text: str) -> Hosts:
    """Slots by host, from a list such as "a:2,b"."""
    return _collect([("", entry) for entry in text.split(",")])


def read_hostfile(path: Path) -> Hosts:
    """Slots by host, from lines such as "a:2", "a slots=2" or one "a" for each slot."""
    lines = enumerate(read_text(path, "host file").splitlines(), 1)
    entries = [(f"{path}, line {number}: ", line.partition("#")[0]) for number, line in lines]
    return _collect(entries, source=f"{path}: ")


def _collect(entries: list[tuple[str, str]], source: str = "") -> Hosts:
    hosts: Hosts = {}
    for where, entry in entries:
        if not entry.strip():
            continue
        match = _ENTRY.fullmatch(entry.strip())
        if not match:
            raise LaunchError(
                f"{where}{shown(entry.strip())} is not a host; write a name, or name:slots"
            )
        hosts[match["name"]] = hosts.get(match["name"], 0) + int(match["slots"] or 1)
    if not hosts:
        raise LaunchError(f"{source}no host is listed")
    return hosts


def place(ranks: int, slots: Hosts) -> Hosts:
    """Ranks by host: slots fill in order, and ranks beyond them are spread evenly."""
    each, remainder = divmod(max(0, ranks - sum(slots.values())), len(slots))
    placed: Hosts = {}
    for index, (name, count) in enumerate(slots.items()):
        placed[name] = min(ranks, count + each + (index < remainder))
        ranks -= placed[name]
    return {name: count for name, count in placed.items() if count}


def host_of(rank: int, placed: Hosts) -> str | None:
    ends = itertools.accumulate(placed.values())
    return next((name for name, end in zip(placed, ends) if rank < end), None)


def address_of(host: str) -> str:
    """`host` without ssh's user name."""
    return host.rpartition("@")[2]


def is_this_host(name: str) -> bool:
    return is_loopback(name) or name == os.uname().nodename


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"
