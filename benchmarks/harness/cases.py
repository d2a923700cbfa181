"""What a contender hands to the harness for one workload."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Pieces(NamedTuple):
    """This process's NumPy blocks of a result that is split along `axis`, or whole copies."""

    blocks: list
    axis: int | None = 0


class Case(NamedTuple):
    """`run` is timed, and has finished all work when it returns.

    `read` turns its result into a list with `Pieces` for each output, without copying. Only a
    limit, which computes no answer, has none.
    """

    run: Callable[[], Any]
    read: Callable[[Any], list[Pieces]] | None
    note: str = ""


class Refusal(Exception):
    """The library cannot do this workload."""


def objection(attempt):
    """What a library says against `attempt`; nothing if it goes through."""
    try:
        attempt()
    except Exception as error:
        message = str(error).strip().partition("\n")[0]
        return f"{type(error).__name__}: {message[:140]}"
    return ""


def unless_refused(case):
    if reason := objection(case.run):
        raise Refusal(reason)
    return case
