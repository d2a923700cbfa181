"""Starts MPI on first need, and explains why when it cannot."""

import atexit
import sys
from typing import Any

from distkit.core.transports.process.environment import detect_launch, is_child_of_rank

_USE_ANOTHER = (
    "Install distkit with its [mpich] extra to get a library and its mpiexec, or set "
    "MPI4PY_LIBMPI to the path of your own MPI's libmpi.so. `distkit doctor` checks the result."
)


def running_mpi() -> Any:
    """mpi4py's MPI module, if this very process has started MPI and not yet ended it."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or is_child_of_rank() or not mpi.Is_initialized() or mpi.Is_finalized():
        return None
    return mpi


def _finalize() -> None:
    if mpi := running_mpi():
        mpi.Finalize()


def start_mpi() -> Any:
    """Import mpi4py's MPI module, with MPI initialised."""
    launch = detect_launch()
    try:
        from mpi4py import MPI  # noqa: TID251
    except (ImportError, RuntimeError) as error:
        starter = f"started by {launch.launcher}, but " if launch else ""
        raise RuntimeError(f"{starter}no MPI library can be loaded. {_USE_ANOTHER}") from error
    if MPI.Is_finalized():
        raise RuntimeError("MPI.Finalize() was called; distkit cannot reach other ranks after it")
    if not MPI.Is_initialized():
        MPI.Init_thread()
        # mpi4py ends MPI only if it started it.
        atexit.register(_finalize)
    if launch and launch.size not in (None, 1) and MPI.COMM_WORLD.size == 1:
        raise RuntimeError(
            f"{launch.size} ranks were started by {launch.launcher}, but mpi4py loaded "
            f"{MPI.get_vendor()[0]}, which sees each as rank 0 of 1: the launcher and the library "
            "do not belong together. Start the job with `distkit launch`, which picks the "
            f"library's own launcher. Or change the library. {_USE_ANOTHER}"
        )
    return MPI
