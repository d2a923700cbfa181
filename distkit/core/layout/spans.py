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
        # Views that give Python ints: lists would cost a pass over all shards on every rank.
        self.starts, self.stops = bounds[0].data, bounds[1].data
        self._held = np.flatnonzero(bounds[1] > bounds[0]).data

    def __len__(self) -> int:
        return len(self.starts)

    def count(self, shard: int) -> int:
        return self.stops[shard] - self.starts[shard]

    @functools.cached_property
    def counts(self) -> tuple[int, ...]:
        return tuple((self.bounds[1] - self.bounds[0]).tolist())

    @functools.cached_property
    def overlap(self) -> bool:
        starts, stops = self.bounds.take(np.asarray(self._held), axis=1)
        return bool((starts[1:] < stops[:-1]).any())

    @functools.cached_property
    def text(self) -> str:
        if len(self) <= _SHOWN and not self.overlap:
            return str(self.counts)
        head = ", ".join(str(self.count(shard)) for shard in range(min(len(self), _SHOWN)))
        return f"({head}, ...; {len(self)} shards, #{xxh3_64_hexdigest(self.bounds.tobytes())})"

    def touching(self, start: int, stop: int) -> list[int]:
        """The shards that hold any row from `start` to `stop`."""
        first = bisect_right(self._held, start, key=self.stops.__getitem__)
        last = bisect_left(self._held, stop, key=self.starts.__getitem__)
        return self._held[first:last].tolist()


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
    shards = np.arange(parts + 1)
    edges = shards * (length // parts) + np.minimum(shards, length % parts)
    return spans_between(edges[:-1], edges[1:])


@functools.lru_cache(maxsize=256)
def spans_within(spans: Spans, rows: range) -> Spans:
    """The spans of the ascending `rows`, each row staying in the shard that holds it."""
    kept = np.minimum(np.maximum(-((rows.start - spans.bounds) // rows.step), 0), len(rows))
    return spans_between(*kept)


@functools.lru_cache(maxsize=256)
def window_spans(windows: Spans, size: int, step: int) -> Spans:
    """The rows that each shard needs in order to hold the given windows."""
    first, last = windows.bounds
    return spans_between(
        first * step, np.where(last > first, (last - 1) * step + size, first * step)
    )


@functools.lru_cache(maxsize=256)
def halo_spans(spans: Spans, halo: int, length: int) -> Spans:
    """Every non-empty shard extended by `halo` rows on both sides, as far as the array goes."""
    starts, stops = spans.bounds
    reach = np.where(stops > starts, min(halo, length), 0)
    return spans_between(np.maximum(starts - reach, 0), np.minimum(stops + reach, length))


@functools.lru_cache(maxsize=256)
def wrapped_halo_spans(spans: Spans, halo: int) -> Spans:
    """`halo_spans` along an axis that has been given `halo` more rows at each end."""
    starts, stops = spans.bounds
    return spans_between(starts, np.where(stops > starts, stops + 2 * halo, starts))
