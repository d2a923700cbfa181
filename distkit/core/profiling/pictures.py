"""A profile over time: a trace for Perfetto, and an SVG picture of the ranks' timelines."""

import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

from distkit.core.profiling.log import BINS, Log

_COLUMNS, _COLUMN, _LEFT, _TOP = 240, 3, 64, 30  # the last three in pixels
_MOST_TRACKS = 64
_COMPUTE, _WAITING, _OWN = "#2f6fb0", "#e8833a", "#d9d9d9"


def trace(logs: Sequence[Log]) -> dict[str, Any]:
    """In Chrome's trace event format, with a process for each rank."""
    zero = min(log.began for log in logs)
    events: list[dict[str, Any]] = []
    for log in logs:
        track = {"pid": log.rank + 1, "tid": log.rank + 1}
        for kind in ("process_name", "thread_name"):
            events.append({**track, "ph": "M", "name": kind, "args": {"name": f"rank {log.rank}"}})
        for span in sorted(log.spans, key=lambda span: (span.start, -span.length)):
            row, start = log.rows[span.row], span.start + (log.began - zero)
            # Both ends are rounded, so that neighbours cannot come to overlap.
            first, last = round(start * 1e6), round((start + span.length) * 1e6)
            name = f"{row.op} {os.path.basename(row.file)}:{row.line}"
            details = {"line": row.place, "waiting_ms": round(span.waiting * 1e3, 3)}
            events.append(
                {
                    **track,
                    "ph": "X",
                    "name": name,
                    "ts": first,
                    "dur": last - first,
                    "args": details,
                }
            )
    return {"traceEvents": events, "shortCallsLeftOut": sum(log.dropped for log in logs)}


def timeline(logs: Sequence[Log]) -> str:
    """A band per rank, in which each moment shows its shares of computing and of waiting.

    Of very many ranks, those that waited least and most are drawn.
    """
    zero = min(log.began for log in logs)
    length = max(log.began - zero + log.length for log in logs) or 1.0
    if len(logs) > _MOST_TRACKS:
        ranked, half = sorted(logs, key=lambda log: sum(log.bins[1])), _MOST_TRACKS // 2
        logs = sorted(ranked[:half] + ranked[-half:], key=lambda log: log.rank)
    pitch = max(14, min(40, 400 // len(logs)))
    width, bottom = _LEFT + _COLUMNS * _COLUMN + 24, _TOP + pitch * len(logs)
    parts = [f'<rect width="{width}" height="{bottom + 24}" fill="#fff"/>', *_legend()]
    for track, log in enumerate(logs):
        parts += _band(log, log.began - zero, length, _TOP + track * pitch, pitch - 3)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{bottom + 24}" '
        'font-family="sans-serif" font-size="12">\n'
        + "\n".join([*parts, *_axis(length, bottom), "</svg>\n"])
    )


def _legend() -> Iterator[str]:
    kinds = {"computing in distkit": _COMPUTE, "waiting for others": _WAITING, "own code": _OWN}
    for place, (name, colour) in enumerate(kinds.items()):
        x = _LEFT + 160 * place
        yield f'<rect x="{x}" y="8" width="12" height="12" fill="{colour}"/>'
        yield f'<text x="{x + 17}" y="18">{name}</text>'


def _band(log: Log, offset: float, length: float, top: int, height: int) -> Iterator[str]:
    scale = _COLUMNS * _COLUMN / length
    yield f'<text x="4" y="{top + height / 2 + 4}">rank {log.rank}</text>'
    place = f'x="{_LEFT + offset * scale:.1f}" y="{top}" width="{log.length * scale:.1f}"'
    yield f'<rect {place} height="{height}" fill="{_OWN}"/>'
    each = max(1, round(length / _COLUMNS / log.bin_length))
    step, bars = each * log.bin_length, {_COMPUTE: "", _WAITING: ""}
    for first in range(0, BINS, each):
        start, y = first * log.bin_length, float(top + height)
        covered = min(step, log.length - start)
        for colour, kind in zip(bars, log.bins) if covered > 0 else ():
            bar = round(height * min(sum(kind[first : first + each]) / covered, 1), 1)
            x, across = _LEFT + (offset + start) * scale, covered * scale
            bars[colour] += f"M{x:.1f} {y:.1f}h{across:.1f}v-{bar}h-{across:.1f}z" if bar else ""
            y -= bar
    for colour, path in bars.items():
        yield f'<path d="{path}" fill="{colour}" shape-rendering="crispEdges"/>'


def _axis(length: float, y: int) -> Iterator[str]:
    power = 10 ** math.floor(math.log10(length / 2))
    step = next(power * times for times in (0.5, 1, 2, 5) if length / (power * times) <= 8)
    for tick in range(int(length / step) + 1):
        x = _LEFT + tick * step / length * _COLUMNS * _COLUMN
        yield f'<path d="M{x:.1f} {y - 2}v5" stroke="#000"/>'
        yield f'<text x="{x:.1f}" y="{y + 16}" text-anchor="middle">{tick * step:g} s</text>'
