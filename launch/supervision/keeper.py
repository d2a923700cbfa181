"""A rank's end of its link to the launcher, and the process that keeps watch over the rank.

No `mpiexec` says reliably which rank died of what, and some kill their ranks a second after a
SIGTERM. So each rank forks before its script starts. The child runs the script. The parent, its
keeper, hands it the launcher's signals and reports how it ended.

Like rank.py, which loads this file, it imports no part of distkit.
"""

import contextlib
import ctypes
import json
import os
import resource
import signal
import socket
import sys
import threading
from typing import Any, NoReturn

INVITATION = "DISTKIT_LAUNCHER"  # the variable that says where the launcher listens
LONGEST_CAUSE = 300
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 120  # with --torch-env, the answer waits for rank 0
_ORPHAN_SECONDS = 2
_PR_SET_PDEATHSIG = 1
_RELAYED = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2}


def keep_alive(connection: socket.socket, patience: int) -> None:
    """Make `connection` fail once the other host has been silent for `patience` seconds."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    if sys.platform == "linux":
        for option in (socket.TCP_KEEPIDLE, socket.TCP_KEEPINTVL):
            connection.setsockopt(socket.IPPROTO_TCP, option, patience // 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, patience * 1000)


def encode(message: dict[str, Any]) -> bytes:
    return json.dumps(message).encode() + b"\n"


class Link:
    """Messages are lines of JSON. The rank and its keeper both write; only the keeper reads."""

    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.lines = connection.makefile("rb")
        self.variables: dict[str, str] = {}  # from the launcher, for the script
        self.pid = os.getpid()

    def __del__(self) -> None:
        self.lines.close()
        self.connection.close()

    def tell(self, event: str, **details: Any) -> None:
        if os.getpid() == self.pid:  # the script's own children do not speak for the rank
            with contextlib.suppress(OSError):
                self.connection.sendall(encode({"event": event, **details}))

    def tell_failure(self, error: BaseException, status: int) -> None:
        """Say at once what ended the script, since an abort may end this process first."""
        chain: list[BaseException] = [error]
        while (earlier := chain[-1].__cause__ or chain[-1].__context__) and earlier not in chain:
            chain.append(earlier)
        kinds = [f"{type(one).__module__}.{type(one).__name__}" for one in chain]
        cause = _cause(error, status)
        # Once imported, distkit prints an exception under the number of its rank.
        is_shown = "distkit" in sys.modules and isinstance(error, Exception)
        self.tell("failed", status=status, cause=cause, kinds=kinds[:20], is_shown=is_shown)


def _cause(error: BaseException, status: int) -> str:
    if isinstance(error, SystemExit):
        return f"exited with status {status}"
    import traceback

    summary = traceback.format_exception_only(error)
    line = next(line for line in summary if not line.startswith(" ")).partition("\n")[0]
    return f"failed with {line.removeprefix('distkit.core.errors.').rstrip(':')[:LONGEST_CAUSE]}"


def join(rank: int) -> Link | None:
    """Report to the launcher, if there is one. Returns in the process that is to run the script."""
    invitation = json.loads(os.environ.pop(INVITATION, "") or "null")
    # Only rank 0 has the launcher's input. Hydra gives the others a pipe that never ends, and
    # Open MPI 5 does not even pass on the end of /dev/null.
    if rank or (invitation and not invitation["has_input"]):
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
    if not invitation:
        return None
    if invitation["can_stop"]:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])  # until `should_stop` listens
    link = _connect(invitation, rank)
    if link and invitation["keeper"]:
        _fork(link)
    return link


def _connect(invitation: dict[str, Any], rank: int) -> Link | None:
    hello = {"token": invitation["token"], "rank": rank, "host": socket.gethostname()}
    if rank == 0 and invitation["wants_port"]:
        with socket.socket() as unused:
            unused.bind(("", 0))
            hello["port"] = unused.getsockname()[1]
    for address in invitation["addresses"]:
        with contextlib.suppress(OSError, ValueError):
            link = Link(socket.create_connection((address, invitation["port"]), _CONNECT_SECONDS))
            keep_alive(link.connection, invitation["patience"])
            link.connection.settimeout(_ANSWER_SECONDS)
            link.tell("hello", **hello)
            link.variables = json.loads(link.lines.readline())
            link.connection.settimeout(None)
            return link
    print(
        f"distkit: rank {rank} cannot reach the launcher at {invitation['addresses'][0]}, port "
        f"{invitation['port']}. It runs on, but its failure will not be named, and --grace may "
        "be cut short.",
        file=sys.stderr,
    )
    return None


def _fork(link: Link) -> None:
    keeper = os.getpid()
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_RELAYED, signal.SIGCHLD})
    if child := os.fork():
        _keep(link, child)
    link.pid = os.getpid()
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
    if os.getppid() != keeper:
        os._exit(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _keep(link: Link, child: int) -> NoReturn:
    ended = threading.Event()
    listener = threading.Thread(target=_obey, args=(link, child, ended), daemon=True)
    listener.start()
    status, dismissed = _wait_for(child)
    ended.set()
    link.tell("ended", status=status, dismissed=dismissed)
    # This exit makes `mpiexec` kill the other ranks, which may be saving. So it waits until the
    # launcher hangs up.
    listener.join()
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with contextlib.suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        signal.raise_signal(-status)
    os._exit(status)


def _obey(link: Link, child: int, ended: threading.Event) -> None:
    """Pass on the launcher's signals. Without a launcher, the job may be running elsewhere."""
    with contextlib.suppress(OSError):
        for line in link.lines:
            if not ended.is_set():
                os.kill(child, json.loads(line)["signal"])
    if not ended.wait(_ORPHAN_SECONDS):
        os.kill(child, signal.SIGKILL)


def _wait_for(child: int) -> tuple[int, bool]:
    """The child's status, and whether `mpiexec` had told it to end."""
    dismissed = False
    while sys.platform == "linux":
        received = signal.sigwaitinfo({*_RELAYED, signal.SIGCHLD})
        if received.si_signo == signal.SIGCHLD:
            if os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                break
        elif received.si_pid == os.getppid():
            # Launchers signal the whole process group, so the child has had this one.
            dismissed |= received.si_signo == signal.SIGTERM
        else:
            os.kill(child, received.si_signo)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), dismissed
