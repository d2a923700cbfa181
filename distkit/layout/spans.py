"""The stretch of the split axis that each shard holds."""

import functools
from bisect import bisect_left, bisect_right
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import ArrayLike
from xxhash import xxh3_64_hexdigest

_SHOWN = 8  # longer lists of lengths appear in messages as a few lengths and a digest


class Spans:
    """Shard `i` holds rows `starts[i]` to `stops[i]`. Interned, so compare with `is`.

    A user's tensor has spans that tile the axis. Spans extended by a halo overlap.
    """

    def __init__(self, bounds: np.ndarray) -> None:
        self.bounds = bounds
        lengths = bounds[1] - bounds[0]
        self.counts: tuple[int, ...] = tuple(lengths.tolist())
        self.starts, self.stops = bounds.tolist()
        held = np.flatnonzero(lengths)
        self.overlap = bool(np.any(bounds[0, held[1:]] < bounds[1, held[:-1]]))
        self._held: list[int] = held.tolist()

    def __len__(self) -> int:
        return len(self.counts)

    @functools.cached_property
    def text(self) -> str:
        if len(self) <= _SHOWN and not self.overlap:
            return str(self.counts)
        head = ", ".join(map(str, self.counts[:_SHOWN]))
        return f"({head}, ...; {len(self)} shards, #{xxh3_64_hexdigest(self.bounds.tobytes())})"

    def touching(self, start: int, stop: int) -> list[int]:
        """The shards that hold any row from `start` to `stop`."""
        first = bisect_right(self._held, start, key=self.stops.__getitem__)
        last = bisect_left(self._held, stop, key=self.starts.__getitem__)
        return self._held[first:last]


_interned: WeakValueDictionary[bytes, Spans] = WeakValueDictionary()


def spans_between(starts: ArrayLike, stops: ArrayLike) -> Spans:
    bounds = np.array([starts, stops], dtype=np.int64)
    key = bounds.tobytes()
    found = _interned.get(key)
    if found is None:
        found = _interned[key] = Spans(bounds)
    return found


def spans_of(counts: ArrayLike) -> Spans:
    """Consecutive shards of these lengths."""
    stops = np.cumsum(counts)
    return spans_between(stops - counts, stops)


@functools.lru_cache(maxsize=256)
def even_spans(length: int, parts: int) -> Spans:
    """`np.array_split`'s rule: the first `length % parts` shards are one row longer."""
    return spans_of(length // parts + (np.arange(parts) < length % parts))


@functools.lru_cache(maxsize=256)
def spans_within(spans: Spans, rows: range) -> Spans:
    """The spans of the ascending `rows`, each row staying in the shard that holds it."""
    kept = np.clip(-((rows.start - spans.bounds) // rows.step), 0, len(rows))
    return spans_between(*kept)


@functools.lru_cache(maxsize=256)
def window_spans(windows: Spans, size: int, step: int) -> Spans:
    """The rows that each shard needs in order to hold the given windows."""
    first, last = windows.bounds
    return spans_between(
        first * step, np.where(last > first, (last - 1) * step + size, first * step)
    )


@functools.lru_cache(maxsize=256)
def halo_spans(spans: Spans, halo: int) -> Spans:
    """Every non-empty shard extended by `halo` rows on both sides, as far as the array goes."""
    starts, stops = spans.bounds
    reach = np.where(stops > starts, min(halo, stops[-1]), 0)
    return spans_between(np.maximum(starts - reach, 0), np.minimum(stops + reach, stops[-1]))
