"""Writing a checkpoint in a thread, while the run goes on.

The threads send no messages, since the run is using MPI. Each rank has an empty file in the
workshop, which it removes when its data is on the disk. Rank 0 commits when all are gone.
"""

import atexit
import contextlib
import errno
import os
import threading
import time
from collections import deque
from collections.abc import Callable

import numpy as np

from distkit.core.mesh import Mesh
from distkit.core.transports.process.aborting import abort, say
from distkit.engine.toolkit.calls import note
from distkit.files.access import Access, naming
from distkit.files.writing import write_at

_OP = "save_checkpoint"
_WRITING, _FAILED = "writing-", "failed-"
_POLL = 0.02  # seconds
_PATIENCE = 3600  # seconds that rank 0 waits for a rank that can no longer mark anything

# At most one for each set of ranks, so that memory is bounded and saves stay in order.
_under_way: dict[tuple[int, ...], "Saving"] = {}
os.register_at_fork(after_in_child=_under_way.clear)


class Saving:
    """What `save_checkpoint` returns."""

    def __init__(self, mesh: Mesh, path: str) -> None:
        self._mesh, self._path = mesh, path
        self._copies: deque[tuple[int, np.ndarray]] = deque()
        self._error: Exception | None = None
        self._written = threading.Event()  # this rank's part, well or not
        self._heard = threading.Event()  # by a message, how it went on every rank
        self._all_is_well = False

    def copy(self, offset: int, data: np.ndarray) -> None:
        self._copies.append((offset, data.copy()))

    def start(self, access: Access, fd: int, workshop: str, commit: Callable[[], None]) -> None:
        """Collective. The thread takes over what `access` holds."""
        self._workshop = workshop
        access.everywhere(lambda: open(self._mark(_WRITING), "xb").close())
        # Not a daemon, so a program that ends waits for it.
        self._thread = threading.Thread(
            target=self._run, args=(access.held.pop_all(), fd, commit), daemon=False
        )
        self._thread.start()
        _under_way[self._mesh.transport.members] = self
        # Last in, first out: this has to come before the rank says that it has finished.
        atexit.unregister(_report_unseen_errors)
        atexit.register(_report_unseen_errors)

    def wait(self) -> None:
        """Return when the checkpoint is in place, or raise why it is not. Collective."""
        transport = self._mesh.transport
        if _under_way.get(transport.members) is not self:
            return self._raise()
        note(self._mesh, "waiting for save_checkpoint", path=self._path)
        self._written.wait()
        self._all_is_well = not any(transport.share(self._error is not None))
        self._heard.set()
        self._thread.join()
        del _under_way[transport.members]
        try:
            transport.together(self._raise)
        except Exception as error:
            self._error = error
            raise

    def _raise(self) -> None:
        if self._error:
            raise self._error

    def _mark(self, state: str) -> str:
        return os.path.join(self._workshop, f"{state}{self._mesh.rank}")

    def _run(self, held: contextlib.ExitStack, fd: int, commit: Callable[[], None]) -> None:
        try:
            with naming(_OP, self._path), held:
                self._write(fd)
                self._written.set()
                if self._mesh.rank == 0 and self._others_succeed():
                    commit()
        except Exception as error:
            error.add_note("This save ran in the background.")
            self._error = error
        finally:
            self._copies.clear()
            self._written.set()

    def _write(self, fd: int) -> None:
        try:
            while self._copies:
                write_at(fd, *self._copies.popleft())
            os.fsync(fd)
        except Exception:
            with contextlib.suppress(OSError):
                os.rename(self._mark(_WRITING), self._mark(_FAILED))
            raise
        # The workshop is gone if another rank has failed, and that one will say why.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self._mark(_WRITING))

    def _others_succeed(self) -> bool:
        deadline = time.monotonic() + _PATIENCE
        while not self._heard.is_set():
            # A listing may miss a name while it is changed, but a second one has the new name.
            names = os.listdir(self._workshop) + os.listdir(self._workshop)
            if any(name.startswith(_FAILED) for name in names):
                return False
            if not any(name.startswith(_WRITING) for name in names):
                return True
            if time.monotonic() > deadline:
                raise OSError(
                    errno.ETIMEDOUT, f"other ranks were still writing after {_PATIENCE} s"
                )
            self._heard.wait(_POLL)
        return self._all_is_well


def finish_saving(mesh: Mesh) -> None:
    """Collective: wait for the save that these ranks have under way, if any."""
    if saving := _under_way.get(mesh.transport.members):
        saving.wait()


def _report_unseen_errors() -> None:
    """A job whose last checkpoint was not written must not end as a success."""
    for saving in _under_way.values():
        saving._thread.join()
        if saving._error:
            say(f"distkit: a save in the background failed: {saving._error}\n")
            abort()
