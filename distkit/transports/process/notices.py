"""What a rank tells `distkit launch`, which decides by it whether to start the job again."""

import sys
from typing import Any


def _link() -> Any:
    """Made by launch/rank.py before the script starts; None under any other launcher."""
    return getattr(sys.modules.get("_distkit_keeper"), "link", None)


def tell(event: str) -> None:
    if link := _link():
        link.tell(event)


def tell_failure(error: BaseException) -> None:
    if link := _link():
        link.tell_failure(error, 1)
