"""Ranks on one host compare digests on a board: shared memory, at first zero, with a seat each.

Every rank comes to rounds 1, 2, 3 and so on, by `meet` or `dissent`, and all that `meet` get the
same verdict. After `DIFFERENT`, unless a rank dissented, none may go on before all have heard it.
"""

SEAT_BYTES: int
DIFFERENT: int  # negative

def meet(board: memoryview, rank: int, number: int, digest: int, size: int, /) -> int | None:
    """The largest `size` if all digests are equal, or `DIFFERENT`. On None, ask again."""

def dissent(board: memoryview, rank: int, number: int, /) -> None:
    """Make the round's verdict `DIFFERENT`, without waiting for anybody."""
