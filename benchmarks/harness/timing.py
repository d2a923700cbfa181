"""Timing that treats all contenders alike, and the ratios that come of it."""

import math
import statistics
import time
from typing import NamedTuple


class Alone:
    """What the harness needs of a communicator, for a process that runs without MPI."""

    rank, size = 0, 1

    def Barrier(self):
        """There is nobody to wait for."""

    def allgather(self, value):
        return [value]


def seconds_per_call(run, calls, comm):
    """The slowest rank's mean time. Results are dropped at once, so freeing them is timed too."""
    comm.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        run()
    return max(comm.allgather(time.perf_counter() - start)) / calls


def calls_to_fill(seconds, run, comm):
    """How many calls last `seconds`. Finding out also warms `run` up."""
    calls = 1
    while (each := seconds_per_call(run, calls, comm)) * calls < seconds / 4:
        calls *= 4
    return math.ceil(seconds / each)


def turns(names, rounds):
    """Every name once a round, each round starting one further on."""
    names = list(names)
    for number in range(rounds):
        first = number % len(names)
        yield from names[first:] + names[:first]


def alternate(runs, rounds, seconds, comm):
    """For each of the named functions, its seconds per call in every round."""
    calls = {name: calls_to_fill(seconds, run, comm) for name, run in runs.items()}
    times = {name: [] for name in runs}
    for name in turns(runs, rounds):
        times[name].append(seconds_per_call(runs[name], calls[name], comm))
    return times


class Ratio(NamedTuple):
    """The median of the rounds' ratios, and the lowest and the highest."""

    median: float
    low: float
    high: float

    def __str__(self):
        return f"{figure(self.median)}× ({figure(self.low)} to {figure(self.high)})"


def ratio(above, below):
    """Round by round, so that load which falls on both cancels."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return Ratio(statistics.median(ratios), min(ratios), max(ratios))


def figure(value):
    return f"{value:,.0f}" if value >= 999.5 else f"{value:.3g}"


def milliseconds(times):
    return figure(1e3 * statistics.median(times))


def parse_timing_flags(parser):
    """Add the flags that most benchmarks have, and parse the command line."""
    parser.add_argument("--rounds", type=int, default=15, help="turns for each contender")
    parser.add_argument("--seconds", type=float, default=0.1, help="least length of a turn")
    parser.add_argument("--shrink", type=int, default=1, help="divide the data's size by this")
    parser.add_argument("--tiny", action="store_true", help="only check that everything runs")
    args = parser.parse_args()
    if not (args.rounds >= 1 and args.seconds > 0 and 1 <= args.shrink <= 1024):
        parser.error("--rounds and --seconds must be positive, and --shrink from 1 to 1024")
    if args.tiny:
        args.rounds, args.seconds, args.shrink = 2, 0.001, 1024
    return args
