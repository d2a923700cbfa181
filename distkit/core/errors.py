"""The errors that stand in for a hang, and warnings that point at the user's line.

## Errors that a program can catch

- `MismatchError`, on every rank: The mesh works, but tensors made by the calls that differed are
  wrong.
- An error in arguments, shapes or files, raised on every rank: The mesh works.
- A shard's failure that is the same on every rank: The mesh works.
- A shard's failure on some ranks, and the `RankError` on the others: `dk.init()` makes a new mesh.
  Old tensors give only their `local_shards`.
- A rank left, `RankTimeoutError`, or Ctrl-C during communication: These ranks cannot communicate
  again. The job ends non-zero a few seconds after one of them finishes.

A rank that has finished waits for the others with no limit, so rank 0 may go on plotting alone.

## What ranks compare

Ranks may spell a call differently: by position or keyword, with a list or a tuple, with `1` or
`np.int64(1)`. A memory map of 16 MiB or more is not read whole if every rank maps the same file. A
run on one rank hashes nothing for the check. With `check="off"`, an uncaught exception still ends
the job, but a rank that leaves is found only by the timeout, and a shard's failure is final.

## What cannot be detected

Below, a *departure* is a rank that ends while others still need it.

- **Two split tensors that look alike.** Their values are never compared, so `a.sum()` on one rank
  and `b.sum()` on another pass if shape, dtype and layout are equal.
- **Replicated results that never meet a split tensor,** such as weights after the last update.
- **Reading `x.T`, `x.real` or `x.imag`.** `hasattr` and debuggers do that on one rank, so only the
  calls that use the result are compared.
- **What a function does.** For `map_shards` only its name is compared, and its results near the
  seams when it is new.
- **Waits outside distkit.** A rank in your own `comm.Barrier()` or `recv` has no timeout. An
  uncaught exception on another rank still ends the job, but its `sys.exit` does not, unless the
  status is non-zero and the job runs under `python -m mpi4py`.
- **A departure, until the rest have arrived.** It is reported once every other rank of the mesh has
  reached its next communication; a rank that stalls meanwhile turns it into a timeout.
- **A departure, while the rank still has threads or child processes.** Python first waits for those
  that are not daemons, so the other ranks see a stall. An uncaught exception ends the job at once,
  except under a scheduler before MPI has started.
- **Anything before MPI has started.** A rank that stalls before its first distkit call, or ends
  before it imports distkit, leaves the others in `MPI_Init`, which has no timeout. Import distkit
  first, and on every rank.
- **A departure before `init`, without MPI's name service.** MPICH's and Open MPI's launchers have
  one. Under others, or after an `MPI.Finalize()` that precedes any distkit call, the others time
  out without naming the rank.
- **Calls from several threads.** Make a mesh's calls from one thread at a time, in one order.

## What importing distkit changes

Nothing, in a process that no launcher started. In a rank of `mpiexec`, or one of several tasks of
`srun` or another scheduler, `import distkit` prepares for a failure before the first distkit call:

- It wraps `sys.excepthook` to name the rank, and registers an `atexit` handler.
- It sets `DISTKIT_RANK_PID`, by which the rank's child processes know to run alone.
- Under `mpiexec`, it starts MPI at exit if the program has not, since other ranks may be waiting.

Under `mpiexec`, or once MPI has started, an uncaught exception aborts the whole job at once. The
program's `atexit` handlers are then skipped, because one could wait for ever for another rank.
Clean up in `finally` or `with`.

With `DISTKIT_IMPORT_GUARD=off` the import changes nothing, and all this waits for the first mesh.
Set it for independent tasks that import distkit and never use it. A rank that fails before its
first mesh can then leave the others waiting in `MPI_Init`.
"""

import sys
import warnings
from types import FrameType

OWN_PREFIX = "distkit."
# Modules that are never where the user made a call: PyTorch passes on those on a batch or a model.
NOT_USERS = OWN_PREFIX, "torch."
# Libraries that convert or compute with a tensor on the user's behalf.
_GO_BETWEENS = (
    OWN_PREFIX,
    "numpy.",
    "scipy.",
    "pandas.",
    "xarray.",
    "torch.",
    "sklearn.",
    "matplotlib.",
)


class MismatchError(RuntimeError):
    """Ranks made different calls, or passed different arguments to one."""


class RankError(RuntimeError):
    """Another rank failed or left, so this call cannot complete."""


class RankTimeoutError(RuntimeError):
    """Other ranks did not reach this call within the mesh's timeout."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into distkit, however deep the call has gone."""
    level = 2
    frame: FrameType | None = sys._getframe(1)
    while frame and str(frame.f_globals.get("__name__")).startswith(_GO_BETWEENS):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
