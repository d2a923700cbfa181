"""The errors that stand in for a hang, and warnings that point at the user's line."""

import sys
import warnings
from types import FrameType

OWN_PREFIX = "distkit."  # of the modules whose frames are not the user's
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
