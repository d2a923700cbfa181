"""The launcher's links to its ranks: signals go out, and news of each rank comes in.

keeper.py has the other end.
"""

import contextlib
import json
import os
import resource
import secrets
import selectors
import socket
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from distkit.launch.command import Command
from distkit.launch.launchers.hosts import address_of, host_of, is_loopback
from distkit.launch.supervision.keeper import encode, keep_alive
from distkit.launch.supervision.outcome import Outcome

_LONGEST_MESSAGE = 1 << 16
_LAST_WORDS_SECONDS = 1


@dataclass(eq=False)
class _Peer:
    connection: socket.socket
    rank: int | None = None  # until it has shown the token
    unread: bytes = b""
    has_ended: bool = False


class Links:
    """For one run of `command`. A host that is silent for `patience` seconds counts as gone.

    `can_stop` says that the program is known to call `should_stop`.
    """

    def __init__(
        self, command: Command, patience: int, torch_env: bool = False, can_stop: bool = False
    ) -> None:
        self.command, self.patience, self.can_stop = command, patience, can_stop
        self.outcome = Outcome()
        self.selector = selectors.DefaultSelector()
        self._token = secrets.token_hex(16)
        self._peers: set[_Peer] = set()
        self._unanswered: list[_Peer] = []
        self._answer: dict[str, str] | None = None if torch_env else {}
        self._listener = _listen(command.is_local)
        if self._listener:
            self.selector.register(self._listener, selectors.EVENT_READ)

    def invitation(self) -> str:
        """What a rank needs to find this launcher, as the text of a variable."""
        if not self._listener:
            return ""
        fields = {
            "token": self._token,
            "addresses": list(dict.fromkeys(_own_addresses(self.command))),
            "port": self._listener.getsockname()[1],
            "patience": self.patience,
            "keeper": not self.command.is_direct,
            "can_stop": self.can_stop,
            "has_input": _has_input(),
            "wants_port": self._answer is None,
        }
        return json.dumps(fields)

    @property
    def reach_all(self) -> bool:
        return len(self.outcome.hosts) >= self.command.ranks

    def signal(self, number: int) -> None:
        for peer in self._peers:
            if peer.rank is not None and peer not in self._unanswered:
                _send(peer, {"signal": number})

    def release(self, only_together: bool) -> None:
        """Let the keepers of ended ranks exit: at once, or when no rank is left running."""
        ranks = [peer for peer in self._peers if peer.rank is not None]
        if not only_together or all(peer.has_ended for peer in ranks):
            for peer in ranks:
                if peer.has_ended:
                    self._drop(peer)

    def listen(self, seconds: float | None) -> bool:
        """Wait until something that the selector has is ready. Returns whether a rank spoke."""
        ready = [key for key, _ in self.selector.select(seconds)]
        for key in ready:
            if key.fileobj is self._listener:
                self._accept()
            elif key.data:
                self._read(key.data)
        return any(key.data and key.data.rank is not None for key in ready)

    def drain(self) -> None:
        """Hear the last words. A killed rank's link can close a moment after its launcher ends."""
        deadline = time.monotonic() + (0 if self.command.is_direct else _LAST_WORDS_SECONDS)
        while any(peer.rank is not None and not peer.has_ended for peer in self._peers):
            if not self.listen(max(deadline - time.monotonic(), 0)):
                break
        while self.listen(0):
            pass

    def close(self) -> None:
        for peer in list(self._peers):
            self._drop(peer)
        self._stop_listening()
        self.selector.close()

    def _stop_listening(self) -> None:
        if self._listener:
            self.selector.unregister(self._listener)
            self._listener.close()
            self._listener = None

    def _accept(self) -> None:
        assert self._listener
        try:
            peer = _Peer(self._listener.accept()[0])
            keep_alive(peer.connection, self.patience)
        except (ConnectionError, BlockingIOError):
            return
        except OSError:  # out of files; the remaining ranks run without a link
            self._stop_listening()
            return
        self._peers.add(peer)
        self.selector.register(peer.connection, selectors.EVENT_READ, peer)

    def _read(self, peer: _Peer) -> None:
        try:
            data, is_silent = peer.connection.recv(_LONGEST_MESSAGE), False
        except OSError as error:
            data, is_silent = b"", not isinstance(error, ConnectionError)
        *lines, peer.unread = (peer.unread + data).split(b"\n")
        try:
            for line in lines:
                self._receive(peer, json.loads(line))
        except (ValueError, TypeError, KeyError, RecursionError):  # not one of this job's ranks
            data = b""
        if not data or len(peer.unread) > _LONGEST_MESSAGE:
            if peer.rank is not None and not peer.has_ended and not self.command.is_direct:
                self.outcome.lose(peer.rank, is_silent)
            self._drop(peer)

    def _receive(self, peer: _Peer, message: dict[str, Any]) -> None:
        if peer.rank is None:
            self._greet(peer, message)
        else:
            peer.has_ended |= message["event"] == "ended"
            self.outcome.hear(peer.rank, message)

    def _greet(self, peer: _Peer, hello: dict[str, Any]) -> None:
        if not secrets.compare_digest(hello["token"], self._token):
            raise ValueError("wrong token")
        peer.rank = rank = 0 if self.command.is_direct else hello["rank"]
        host = self.outcome.hosts[rank] = host_of(rank, self.command.hosts) or hello["host"]
        if "port" in hello:
            self._answer = self._meeting_point(host, hello["port"])
        self._unanswered.append(peer)
        while self._answer is not None and self._unanswered:
            _send(self._unanswered.pop(), self._answer)
        if self.reach_all:
            self._stop_listening()

    def _meeting_point(self, host: str, port: int) -> dict[str, str]:
        """Where PyTorch's rank 0 is to listen, unless the user has chosen."""
        address = address_of(host)
        if self.command.is_local or is_loopback(address):
            address = next(_own_addresses(self.command))
        found = {"MASTER_ADDR": address, "MASTER_PORT": str(port)}
        given = self.command.variables.complete()
        return {name: given.get(name) or value for name, value in found.items()}

    def _drop(self, peer: _Peer) -> None:
        self._peers.remove(peer)
        self.selector.unregister(peer.connection)
        peer.connection.close()


def _send(peer: _Peer, message: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # the next read finds the link broken
        peer.connection.sendall(encode(message))


def _has_input() -> bool:
    try:
        return not os.path.samestat(os.fstat(0), os.stat(os.devnull))
    except OSError:
        return False


def _listen(is_local: bool) -> socket.socket | None:
    """None where there is no network at all, which a single rank does not need."""
    address = "127.0.0.1" if is_local else ""
    both = not is_local and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        listener = socket.create_server(
            (address, 0), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
        )
    except OSError:
        return None
    listener.setblocking(False)
    return listener


def _own_addresses(command: Command) -> Iterator[str]:
    """By which the ranks may reach this machine, the likeliest first."""
    if command.is_local:
        yield "127.0.0.1"
        return
    remote = [address_of(name) for name in command.hosts if not is_loopback(name)]
    for name in remote[:1] + remote[-1:]:
        # Connecting a UDP socket sends nothing, but picks the address that faces that host.
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
            probe.connect((name, 9))
            if not is_loopback(address := probe.getsockname()[0]):
                yield address
    yield os.uname().nodename


@contextlib.contextmanager
def room_for_links() -> Iterator[None]:
    """Each rank takes a file descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
