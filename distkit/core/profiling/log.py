"""What one rank has recorded. It stays bounded however long the job runs."""

import heapq
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

OWN_CODE = (
    "(own code)"  # in place of an op: the time between calls, charged to the later one's line
)
MOST_ROWS = 5000  # further lines share one row
BINS = 1024  # of the timeline; they double in length whenever the job outgrows them


@dataclass(slots=True)
class Row:
    """The totals of one op on one source line. Times are in seconds, and sizes in bytes."""

    file: str
    line: int
    op: str
    calls: int = 0
    compute: float = 0.0
    waiting: float = 0.0
    sent: int = 0
    peak: int = 0  # the most memory that the rank held
    realigned: int = 0  # calls that moved much of an operand to match another
    layouts: str = ""  # from and to which, in the latest of them

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"


class Span(NamedTuple):
    """One call. Spans compare by their length."""

    length: float
    start: float  # since the log began
    waiting: float
    row: int


@dataclass
class Log:
    rank: int
    began: float  # by the wall clock, which lines the ranks up
    most_spans: int
    length: float = 0.0
    rows: list[Row] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)
    dropped: int = 0  # spans, the shortest ones
    bin_length: float = 1e-5
    # For each bin, the seconds spent computing in distkit, and waiting.
    bins: list[list[float]] = field(default_factory=lambda: [[0.0] * BINS, [0.0] * BINS])

    def add_span(self, span: Span) -> None:
        self.spans.append(span)
        if len(self.spans) >= 2 * self.most_spans:
            self.trim()

    def trim(self) -> None:
        self.dropped += max(len(self.spans) - self.most_spans, 0)
        self.spans = heapq.nlargest(self.most_spans, self.spans)

    def add_time(self, start: float, stop: float, compute: float, waiting: float) -> None:
        """Share two amounts of time among the bins from `start` to `stop`."""
        while stop >= BINS * self.bin_length:
            self.bin_length *= 2
            for kind in self.bins:
                kind[:] = [*map(sum, zip(kind[::2], kind[1::2])), *[0.0] * (BINS // 2)]
        width = self.bin_length
        first, last = int(start / width), int(stop / width)
        for index in range(first, last + 1):
            inside = min(stop, (index + 1) * width) - max(start, index * width)
            share = inside / (stop - start) if first < last else 1
            self.bins[0][index] += compute * share
            self.bins[1][index] += waiting * share

    def as_data(self) -> dict[str, Any]:
        """In a form that JSON can hold."""
        self.trim()
        return {**vars(self), "rows": list(map(asdict, self.rows))}

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Log":
        rows, spans = [Row(**row) for row in data["rows"]], [Span(*s) for s in data["spans"]]
        return cls(**{**data, "rows": rows, "spans": spans})
