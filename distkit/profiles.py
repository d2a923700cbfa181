"""Starting and ending a profile: for a `with` block, or for a whole launched job.

## The folder

- `report.txt`: The findings, and the ten lines that took longest.
- `timeline.svg`: A band for each rank. Of more than 64 ranks, it shows those that waited most and
  least.
- `trace.json`: A track for each rank and a bar for each call, in the trace event format that
  Perfetto opens.
- `lines.csv`: Every rank's figures for every line and op, in seconds and bytes.

An earlier profile in the folder moves to `earlier-1`, the next to `earlier-2`, and so on. If a file
of one of these names is not a profile's, the job is refused before it starts. If the job itself
writes such a file, or another job is still using the folder, the profile goes to `run-1` inside it.

All ranks must be able to write to the folder, or the job fails at its start. A job that is killed
leaves a profile too, since each rank writes its record from time to time: first after a second, and
at least once a minute while it makes calls. After a restart, the profile is that of the last
attempt. The job-file key is `profile`, in `[launch]`.

A block of `with dk.profile()` that raises has no results.

## What the columns mean

- line, op: The line of your program, and what it called. `(own code)` is the time between calls,
  charged to the line of the later one.
- compute: Time in the call that was not waiting.
- waiting: Time spent waiting for other ranks to arrive, and for their messages.
- sent: Bytes of array data that the rank sent.
- peak memory: The most host memory that the rank held. It is exact when the call set a new record
  for the process, and otherwise what was held at the call's end.

The report gives the highest figure of any rank in each column.

Deferred work is charged to the lines that made it, not to the line that happened to need its value.
The ops of a chain run as one, so they share its time equally.

## Limits

- A whole `backward` is charged to its own line, not to the lines of the forward pass.
- Only the thread that starts the profile is timed. Time in your own MPI calls counts as own code.
- On a GPU each call waits for its work to finish, so that the time goes to the right line. That
  slows a job of many small calls.
- A profile's size is bounded. The trace keeps the 100,000 longest calls, and lines past the first
  5,000 share a row. The table and the timeline count every call.
- Hosts' tracks are lined up by their wall clocks.
"""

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
