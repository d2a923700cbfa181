"""Running totals of this rank's communication, over all meshes. A profile reads them."""

from typing import Any


class Tally:
    __slots__ = ("moved", "sent", "waited")

    def __init__(self) -> None:
        self.waited = 0.0  # seconds, for other ranks and for their messages
        self.sent = 0  # bytes of array data
        self.moved: Any = None  # the latest plan that moved data between ranks


tally = Tally()
