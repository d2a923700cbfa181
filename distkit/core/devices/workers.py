"""The threads behind CPU devices.

`concurrent.futures` keeps a task's arguments alive for a moment after it has delivered the
result. Writes are done in place only when nothing else refers to a buffer, so that moment
would cause copies at random. These workers let go first.
"""

import contextvars
import os
import threading
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from distkit.core.devices.modes import in_torchs_modes

_idle: list["_Worker"] = []
# A forked child has none of its parent's threads.
os.register_at_fork(after_in_child=_idle.clear)


class _Worker:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[Any] = SimpleQueue()
        self.outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()
        threading.Thread(target=self._serve, name="distkit-device", daemon=True).start()

    def _serve(self) -> None:
        while True:
            self.outcomes.put(_attempt(*self.jobs.get()))


def _attempt(fn: Callable[..., Any], *args: Any) -> tuple[Any, BaseException | None]:
    try:
        return fn(*args), None
    except BaseException as error:
        return None, error


def _take_worker() -> _Worker:
    try:
        return _idle.pop()
    except IndexError:
        return _Worker()


def as_here(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, to be called on other threads in this one's present context and PyTorch's modes."""
    context, call = contextvars.copy_context(), in_torchs_modes(fn)
    return lambda *args: context.copy().run(call, *args)


def start(fn: Callable[..., Any], *args: Any) -> Callable[[], tuple[Any, BaseException | None]]:
    """Begin `fn(*args)` on a thread.

    Returns a function, to be called once, that waits for the result and the error.
    """
    worker = _take_worker()
    worker.jobs.put((fn, *args))

    def join() -> tuple[Any, BaseException | None]:
        outcome = worker.outcomes.get()
        _idle.append(worker)
        return outcome

    return join


def in_parallel(fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`[fn(item) for item in items]`, a thread each, all in the caller's context.

    Every call ends before the first error, in the items' order, is raised.
    """
    elsewhere = as_here(fn)
    joins = [start(elsewhere, item) for item in items[1:]]
    first = _attempt(fn, items[0])
    # Last to first, so that the next call gives each item the same thread.
    outcomes = [first, *reversed([join() for join in reversed(joins)])]
    for _, error in outcomes:
        if error is not None:
            raise error
    return [result for result, _ in outcomes]
