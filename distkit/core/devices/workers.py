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


def in_parallel(fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`[fn(item) for item in items]`, a thread each, all in the caller's context.

    Every call ends before the first error, in the items' order, is raised.
    """
    workers = [_take_worker() for _ in items[1:]]
    for worker, item in zip(workers, items[1:]):
        worker.jobs.put((contextvars.copy_context().run, fn, item))
    outcomes = [_attempt(fn, items[0]), *(worker.outcomes.get() for worker in workers)]
    _idle.extend(reversed(workers))
    for _, error in outcomes:
        if error is not None:
            raise error
    return [result for result, _ in outcomes]
