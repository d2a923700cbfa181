"""The side-by-side benchmark's results as a Markdown page."""

import shlex
import sys
from typing import NamedTuple

from contenders import CONTENDERS

from harness.inputs import Inputs
from harness.text import table, verdict
from harness.timing import Alone, milliseconds, ratio
from harness.workloads import Workload

NOT_PEERS = ("distkit", "threads", "limit")


class Row(NamedTuple):
    workload: Workload
    times: dict[str, list[float]]  # seconds a call, round by round
    notes: dict[str, str]  # for a contender without times, why it refused
    peaks: dict[str, float]  # memory, in shards of the input; empty if it is not measured

    def speedup(self, ours, theirs):
        both = ours in self.times and theirs in self.times
        return ratio(self.times[theirs], self.times[ours]) if both else None

    def cell(self, name):
        if name in self.times:
            return milliseconds(self.times[name])
        return "refuses" if name in self.notes else ""


def _outcome(speedup, target):
    return [speedup, verdict(speedup.median >= target)] if speedup else ["not run", ""]


def _faster_peers(row):
    peers = [name for name in row.times if name not in NOT_PEERS]
    leads = {name: row.speedup(name, "distkit").median for name in peers}
    faster = sorted((name for name in peers if leads[name] > 1), key=leads.get, reverse=True)
    return "; ".join(f"{CONTENDERS[name].title} {leads[name]:.2f}×" for name in faster)


def _ranks(rows):
    header = ["Workload", "ms", "Target", "Speed-up", "Holds", "Time over limit", "Faster peers"]
    lines = []
    for row in rows:
        title, target, rival, *_ = row.workload
        goal = f"{target}× {CONTENDERS[rival].title}"
        outcome = _outcome(row.speedup("distkit", rival), target)
        over = row.speedup("limit", "distkit")
        over = f"{over.median:.2f}×" if over else ""
        lines.append([title, row.cell("distkit"), goal, *outcome, over, _faster_peers(row)])
    return f"## distkit on 2 ranks\n\n{table(header, lines)}"


def _threads(rows):
    header = ["Workload", "ms", "Dask, ms", "Speed-up", "Wins"]
    lines = [
        [
            row.workload.title,
            *map(row.cell, ["threads", "dask"]),
            *_outcome(row.speedup("threads", "dask"), 1),
        ]
        for row in rows
    ]
    return f"## distkit on 2 threads\n\n{table(header, lines)}"


def _times(rows, names):
    header = ["Workload", *(CONTENDERS[name].title for name in names)]
    lines = [[row.workload.title, *map(row.cell, names)] for row in rows]
    return f"## Median times, ms\n\n{table(header, lines)}"


def _peaks(rows, names):
    header = ["Workload", *(CONTENDERS[name].title for name in names)]
    lines = [
        [row.workload.title, *(f"{row.peaks[n]:.1f}" if n in row.peaks else "" for n in names)]
        for row in rows
        if row.peaks
    ]
    method = (
        "The rise in the fullest process's resident memory during one call, plus its input, over "
        "that input. The target for distkit is 5 at most."
    )
    return f"## Peak memory, in shards\n\n{method}\n\n{table(header, lines)}" if lines else ""


def _notes(rows):
    where = {}
    for name in CONTENDERS:
        for row in rows:
            if name in row.notes:
                note = row.notes[name] if name in row.times else f"refuses: {row.notes[name]}"
                where.setdefault((name, note), []).append(row.workload.title)
    lines = [
        f"- **{CONTENDERS[name].title}**, {'; '.join(f'`{title}`' for title in titles)}: {note}"
        for (name, note), titles in where.items()
    ]
    return "## Refusals, idioms and limits\n\n" + "\n".join(lines) if lines else ""


def _method(args):
    inputs = Inputs(args.shrink, Alone())
    return (
        f"`python {shlex.join(sys.argv)}`\n\n"
        f"Two ranks with one thread each, or one process with two; float32. `X` is "
        f"{inputs.shape[0]:,} × {inputs.shape[1]:,}, split on axis 0; `s` has {inputs.length:,} "
        f"values; `A` is {inputs.tall_shape[0]:,} × {inputs.tall_shape[1]} in float64; `C` is "
        f"{inputs.side}³; `all_reduce` sums {inputs.reduced * 4 / 2**20:.3g} MiB; the MLP is "
        f"{'-'.join(map(str, inputs.widths))}, with a batch of 256. A time is the slower rank's, "
        f"and includes allocating and freeing the result. A speed-up is the median of "
        f"{args.rounds} rounds' ratios, with the lowest and the highest. Targets are against "
        "default settings. NumPy asks Linux for huge pages, and PyTorch, which Heat uses, does so "
        "only with `THP_MEM_ALLOC_ENABLE=1`; Heat also runs that way. Distributed PyTorch is "
        "DTensor on gloo, unless a note says otherwise."
    )


def page(rows, args, setting):
    parts = [
        "# Side by side",
        _method(args),
        setting,
        _ranks(rows) if "distkit" in args.contenders else "",
        _threads(rows) if "threads" in args.contenders else "",
        _peaks(rows, args.contenders),
        _times(rows, args.contenders),
        _notes(rows),
    ]
    return "\n\n".join(filter(None, parts)) + "\n"
