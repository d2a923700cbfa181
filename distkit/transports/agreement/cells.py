"""Ranks that are IPython engines: a cell that raises on one must not leave the others waiting.

The shell catches the exception, so the rank lives on. It joins the next round as a failed rank.
Ranks that come to that round in the same cell raise; those that finish the cell without
communicating skip the round when their next cell starts.
"""

import sys
from collections import Counter
from typing import Any

from xxhash import xxh3_64_intdigest

from distkit.errors import MismatchError, RankError
from distkit.transports.agreement.control import Control
from distkit.transports.agreement.joining import controls
from distkit.transports.agreement.watch import SPINS


class _Cells:
    is_watching = False
    runs: Counter[int] = Counter()  # noqa: RUF012 (by the digest of a cell's source)
    current: tuple[int, int] | None = None  # the same on ranks that are in the same cell


def watch_cells() -> None:
    """Have IPython's shell, if this process is one, say when each cell starts and ends."""
    ipython = sys.modules.get("IPython")
    if ipython and not _Cells.is_watching and (shell := ipython.get_ipython()):
        _Cells.is_watching = True
        shell.events.register("pre_run_cell", _before)
        shell.events.register("post_run_cell", _after)


def _groups() -> list[Control]:
    shared = (control for control in controls.values() if len(control.members) > 1)
    return [c for c in shared if not c.watch.broken and not c.mpi.Is_finalized()]


def _before(info: Any) -> None:
    source = xxh3_64_intdigest(info.raw_cell.encode(errors="replace"))
    _Cells.runs[source] += 1
    _Cells.current = source, _Cells.runs[source]
    for control in _groups():
        # MPI may need several polls to find a notice that came while this rank was idle.
        for _ in SPINS:
            control.watch.listen()
        failed = control.watch.failed_cells
        while failed.get(control.rounds + 1, _Cells.current) != _Cells.current:
            control.skip_round()
        control.watch.failed_cells = {n: cell for n, cell in failed.items() if n > control.rounds}
        control.regain_step()


def _after(result: Any) -> None:
    error = result and (result.error_before_exec or result.error_in_exec)
    for control in _groups() if error else ():
        if not _is_known(control, error):
            control.watch.announce("cell", control.rounds + 1, _Cells.current)
            control.report_failure(error)


def _is_known(control: Control, error: BaseException) -> bool:
    """Whether the other ranks have heard of `error`, and so are not waiting for this one."""
    if isinstance(error, RankError):
        return bool(
            control.watch.failed_cells.get(control.rounds, _Cells.current) == _Cells.current
        )
    return isinstance(error, MismatchError) or bool(control.reported(error))
