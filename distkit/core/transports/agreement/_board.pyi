"""Ranks on one host compare digests on a board: shared memory, at first zero, with a seat each.

Every rank comes to rounds 1, 2, 3 and so on, by `meet` or `dissent`, and all that `meet` get the
same verdict. After `DIFFERENT`, unless a rank dissented, none may go on before all have heard it.
"""

from typing import Any

SEAT_BYTES: int
DIFFERENT: int  # negative

def meet(board: memoryview, rank: int, number: int, digest: int, size: int, /) -> int | None:
    """The largest `size` if all digests are equal, or `DIFFERENT`. On None, ask again."""

def dissent(board: memoryview, rank: int, number: int, /) -> None:
    """Make the round's verdict `DIFFERENT`, without waiting for anybody."""

def post(board: memoryview, rank: int, sends: Any, receives: Any, /) -> bool:
    """Before `meet`, lay out a dict of lists of arrays for other ranks, if they are small enough.

    Returns whether they are, and whether these and the `receives` are all on the host.
    """

def collect(board: memoryview, rank: int, receives: Any, /) -> bool:
    """Fill `receives` with what was posted; False if there has been no agreement since `post`."""
