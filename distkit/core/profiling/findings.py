"""A profile in words: what was found, and then the lines that took the most time."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence

from distkit.core.profiling.log import OWN_CODE, Log, Row

LINES_SHOWN = 10
NOTABLE = 0.05  # of the job's time; less is no finding
OFTEN = 3  # realignments on one line

Line = dict[int, Row]  # one op on one source line, by rank


def report(logs: Sequence[Log]) -> str:
    lines: dict[tuple[str, int, str], Line] = defaultdict(dict)
    for log in logs:
        for row in log.rows:
            lines[row.file, row.line, row.op][log.rank] = row
    ranked = sorted(lines.values(), key=_seconds, reverse=True)
    length = max(log.length for log in logs)
    found = [*_imbalance(ranked, [log.rank for log in logs], length), *_realignments(ranked)]
    longest = f"most time went to {_what(_any(ranked[0]))}: {_time(_seconds(ranked[0]))}"
    ranks = f"{len(logs)} ranks, each column the highest of any" if len(logs) > 1 else "1 rank"
    summary = f"{_time(length)} on {ranks}:"
    return "\n".join([*(found or [longest]), "", summary, *_table(ranked[:LINES_SHOWN])])


def _any(line: Line) -> Row:
    return next(iter(line.values()))


def _seconds(line: Line) -> float:
    return max(row.compute + row.waiting for row in line.values())


def _place(row: Row) -> str:
    return f"{os.path.basename(row.file)}:{row.line}" if row.line else row.file


def _what(row: Row) -> str:
    where = _place(row)
    return (
        f"the program's own code before {where}" if row.op == OWN_CODE else f"{row.op} at {where}"
    )


def _imbalance(lines: list[Line], ranks: list[int], length: float) -> Iterator[str]:
    """Ranks meet in a call, so the one that waits least there is the one that came last."""
    shared = [line for line in lines if len(line) > 1]
    worst = max(shared, key=lambda line: max(row.waiting for row in line.values()), default={})
    waits = {rank: row.waiting for rank, row in worst.items()}
    if not waits or max(waits.values()) < NOTABLE * length:
        return
    late, longest = min(waits, key=waits.__getitem__), max(waits.values())
    if waits[late] > longest / 2:
        yield (
            f"every rank waited at least {_time(waits[late])} at {_place(_any(worst))}: for "
            "messages, or for a different rank each time"
        )
        return
    yield f"others waited {_time(longest - waits[late])} for rank {late} at {_place(_any(worst))}"

    def extra(line: Line) -> float:
        spent = {rank: line[rank].compute if rank in line else 0.0 for rank in ranks}
        return spent.pop(late) - min(spent.values())

    cause = max(lines, key=extra)
    if extra(cause) >= NOTABLE * length:
        yield f"rank {late} spent {_time(extra(cause))} more in {_what(cause[late])}"


def _realignments(lines: list[Line]) -> list[str]:
    rows = [max(line.values(), key=lambda row: row.realigned) for line in lines]
    return [
        f"{_what(row)} realigned an operand {row.realigned} times, sending {_size(row.sent)}; "
        f"give it the other's layout once, with split_data\n  from {row.layouts}"
        for row in rows
        if row.realigned >= OFTEN
    ][:3]


def _table(lines: list[Line]) -> Iterator[str]:
    cells = [("line", "op", "calls", "compute", "waiting", "sent", "peak memory")]
    for line in lines:
        rows, first = line.values(), _any(line)
        cells.append(
            (
                _place(first),
                first.op,
                str(max(row.calls for row in rows)),
                _time(max(row.compute for row in rows)),
                _time(max(row.waiting for row in rows)),
                _size(max(row.sent for row in rows)),
                _size(max(row.peak for row in rows)),
            )
        )
    widths = [max(map(len, column)) for column in zip(*cells)]
    for row in cells:
        aligned = (f"{text:{side}{n}}" for text, side, n in zip(row, "<<>>>>>", widths))
        yield "  ".join(aligned)


def _time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.{0 if seconds >= 0.01 else 1}f} ms" if seconds else "-"


def _size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 1024 or unit == "GiB":
            break
        count /= 1024
    return f"{count:.{1 if count < 10 and unit != 'B' else 0}f} {unit}" if count else "-"
