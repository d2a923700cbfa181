"""How long one rank takes to plan a slice, a halo or a concat with 4,096 shards, without MPI.

    python benchmarks/planning.py [--shards 4096] [--ranks 4096]

Cold is the first call on a tensor of a new length, which finds nothing in any cache; its target
is 1 ms. Warm is the same call again. Both cover the result's layout and the rank's schedule.
"""

import argparse
import itertools
import math
import statistics
import time

from harness.text import machine, table, verdict
from harness.timing import milliseconds
from harness.workloads import require

from distkit.core.layout.layouts import balanced, split_layout
from distkit.core.layout.placement import Placement
from distkit.core.layout.plans import copy_plan, schedule
from distkit.core.layout.spans import halo_spans
from distkit.ops.shape.joining import join_plan
from distkit.ops.slicing import slice_plan

TARGET = 1e-3


def sliced(rows):
    return lambda x: slice_plan(x, (range(x.shape[0])[rows], range(x.shape[1])), rows.step < 0)


PLANS = {
    "x[100:-100:3]": sliced(slice(100, -100, 3)),
    "x[::-2]": sliced(slice(None, None, -2)),
    "a halo of 63 rows": lambda x: copy_plan(
        x, split_layout(x.shape, 0, halo_spans(x.spans, 63, x.shape[0]))
    ),
    "concat([x, x])": lambda x: join_plan([x, x], 0, [(i, range(x.shape[0])) for i in (0, 1)]),
}


def seconds(make, source, placement):
    start = time.perf_counter()
    plan = make(source)
    own = schedule(plan, placement)
    elapsed = time.perf_counter() - start
    arriving = sum(math.prod(move.shape) for moves in own.incoming for move in moves)
    blocks = map(plan.target.block_shape, placement.local_blocks(plan.target))
    require(arriving == sum(map(math.prod, blocks)), "the plan does not fill this rank's shards")
    return elapsed


def measure(name, lengths, args):
    placement = Placement((1,) * args.ranks, args.ranks // 3)
    times = []
    for length in itertools.islice(lengths, args.rounds):
        source = balanced((length, 1024), 0, args.shards)
        times.append([seconds(PLANS[name], source, placement) for _ in ("cold", "warm")])
    cold, warm = zip(*times)
    holds = verdict(statistics.median(cold) < TARGET)
    return [name, milliseconds(cold), milliseconds([max(cold)]), milliseconds(warm), holds]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--shards", type=int, default=4096)
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--rounds", type=int, default=51)
    parser.add_argument("--tiny", action="store_true", help="only check that everything runs")
    args = parser.parse_args()
    if args.tiny:
        args.shards, args.ranks, args.rounds = 16, 8, 2
    # Far enough apart that no two results have the same length either.
    lengths = itertools.count(1000 * args.shards + 1, 7)
    rows = [measure(name, lengths, args) for name in PLANS]
    header = ["Plan", "Cold, ms", "Slowest cold, ms", "Warm, ms", "Cold under 1 ms"]
    print(f"Planning for one of {args.ranks:,} ranks, {args.shards:,} shards. {machine()}\n")
    print(f"{table(header, rows)}\n")


if __name__ == "__main__":
    main()
