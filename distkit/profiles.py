"""Starting and ending a profile: for a `with` block, or for a whole launched job."""

import atexit
import contextlib
import os
from pathlib import Path
from typing import Any

from distkit.core.mesh import Mesh, get_mesh, present_default
from distkit.core.profiling import VARIABLE
from distkit.core.profiling.folders import earlier_profile
from distkit.core.profiling.recorder import Recorder, recorders
from distkit.core.profiling.results import Profile, write_log
from distkit.core.transports.process.aborting import say
from distkit.core.transports.process.environment import detect_launch


def _wait_for_gpus() -> None:
    """A call only queues a GPU's work, whose time would go to whichever call waits next."""
    mesh = present_default()
    if mesh and mesh.devices[0].kind != "cpu":
        for device in mesh.devices:
            device.synchronize()


def _prepare(folder: Path) -> None:
    """Refuse a folder before the work, not after it."""
    folder.mkdir(parents=True, exist_ok=True)
    earlier_profile(folder)


class profile(Profile):
    """A `with` block in which every call into distkit is timed. Collective.

    Afterwards the object holds all ranks' results: print it, read its `rows`, or `save` it. With
    a `folder`, rank 0 saves it there.
    """

    def __init__(self, folder: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self._folder = folder

    def __enter__(self) -> "profile":
        self._mesh: Mesh = get_mesh()
        if (folder := self._folder) is not None:
            self._on_first_rank(lambda: _prepare(Path(folder)))
        self._mesh.barrier()
        self._recorder = Recorder(self._mesh.rank, self._mesh.num_ranks, _wait_for_gpus)
        recorders.append(self._recorder)
        return self

    def __exit__(self, kind: Any, *_: Any) -> None:
        try:
            # After an error the other ranks may never come.
            if kind is None:
                self._mesh.barrier()
        finally:
            recorders.remove(self._recorder)
        if kind is None:
            self._recorder.log.trim()
            self._logs = self._mesh.transport.share(self._recorder.log)
            if (folder := self._folder) is not None:
                self._on_first_rank(lambda: self.save(folder))

    def _on_first_rank(self, action: Any) -> None:
        self._mesh.transport.together(lambda: None if self._mesh.rank else action())


def profile_launched_rank() -> None:
    """Record until the end, if the launcher asks for it. Ranks write their logs separately."""
    # Taken out, so that the programs that this rank starts do not write over its log.
    folder = os.environ.pop(VARIABLE, "")
    if not folder:
        return
    launch, pid, due = detect_launch(), os.getpid(), 0.0
    rank, size = (launch.rank, launch.size or 1) if launch else (0, 1)
    if not os.access(folder, os.W_OK):
        # A profile without this rank would blame the wrong ones.
        raise OSError(f"profile: rank {rank} cannot write to {folder}; use a folder that all share")
    recorder = Recorder(rank, size, _wait_for_gpus)

    def write() -> None:
        if os.getpid() == pid:
            write_log(recorder.log, Path(folder))

    def write_if_due() -> None:
        """An aborted or killed job runs no exit handlers, and should leave a profile too."""
        nonlocal due
        if recorder.log.length > due + 1:
            due = recorder.log.length + min(recorder.log.length, 60)
            with contextlib.suppress(OSError):  # a later write replaces this one
                write()

    def finish() -> None:
        recorder.charge_gap(None)
        try:
            write()
        except OSError as error:
            say(f"distkit: rank {rank} cannot write its profile: {error}\n")

    recorder.on_call = write_if_due
    recorders.append(recorder)
    atexit.register(finish)
