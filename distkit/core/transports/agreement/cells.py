"""Ranks that are IPython engines: a cell that raises on one must not leave the others waiting.

The shell catches the exception, so the rank lives on. It joins the next round as a failed rank.
Ranks that come to that round in the same cell raise; those that finish the cell without
communicating skip the round when their next cell starts.
"""

import sys
from collections import Counter
from typing import Any

from xxhash import xxh3_64_intdigest

from distkit.core.errors import MismatchError, RankError
from distkit.core.transports.agreement.control import Control
from distkit.core.transports.agreement.joining import controls
from distkit.core.transports.agreement.watch import SPINS


class _Cells:
    shell: Any = None
    runs: Counter[int] = Counter()  # noqa: RUF012 (by the digest of a cell's source)
    current: tuple[int, int] | None = None  # the same on ranks that are in the same cell
    request = result = None  # the latest of each that was dealt with; magics nest cells


def watch_cells() -> None:
    """If this process is an IPython kernel, have it say when each cell starts and ends."""
    ipython = sys.modules.get("IPython")
    shell = ipython and ipython.get_ipython()
    if not _Cells.shell and shell and hasattr(shell, "get_parent"):
        _Cells.shell, _Cells.result = shell, shell.last_execution_result
        # Not the events of `run_cell`, which miss what a view's `execute` sends.
        shell.events.register("pre_execute", _before)
        shell.events.register("post_execute", _after)


def _groups() -> list[Control]:
    shared = (control for control in controls.values() if len(control.members) > 1)
    return [c for c in shared if not c.watch.broken and not c.mpi.Is_finalized()]


def _before() -> None:
    request = _Cells.shell.get_parent()
    if request is _Cells.request:
        return
    _Cells.request, code = request, request.get("content", {}).get("code", "")
    source = xxh3_64_intdigest(code.encode(errors="replace"))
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


def _after() -> None:
    result, seen = _Cells.shell.last_execution_result, _Cells.result
    _Cells.result = result
    if not result or result is seen or result.success:
        return
    error = result.error_before_exec or result.error_in_exec
    for control in _groups():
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
