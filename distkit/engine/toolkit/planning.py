"""Plans are made once: an op works out layouts, dtypes and errors at its first call alone."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

PLANS_KEPT = 1024  # for each kind of plan


def planned(make_plan: F) -> F:
    """Keep the results of a function of layouts, dtypes and other hashable arguments.

    A plan holds no data and reads no mesh, so every rank makes the same one, or the same error.
    """
    return functools.lru_cache(maxsize=PLANS_KEPT, typed=True)(make_plan)  # type: ignore[return-value]
