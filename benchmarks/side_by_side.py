"""distkit beside Heat, PyTorch, JAX, Dask and hand-written MPI, on the same two cores.

    make bench                                                      # installs the peers
    python benchmarks/side_by_side.py --rows gather --contenders distkit,mpi,limit

Each contender's first result is checked, and then they take turns. The tables and the chart go
to --out. distkit, threads, mpi and limit need none of the peers' packages.
"""

import argparse
import importlib.util
import os
import sys
import tempfile
from pathlib import Path

from contenders import CONTENDERS
from harness import chart, report
from harness.teams import assembled
from harness.text import machine, some_of
from harness.timing import milliseconds, parse_timing_flags, turns
from harness.workloads import WORKLOADS


def arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", **some_of(WORKLOADS))
    parser.add_argument("--contenders", **some_of(CONTENDERS))
    parser.add_argument("--out", type=Path, help="folder for side_by_side.md and .png")
    args = parse_timing_flags(parser)
    args.packages = [package for name in args.contenders for package in CONTENDERS[name].packages]
    if missing := sorted({name for name in args.packages if not importlib.util.find_spec(name)}):
        parser.error(f"not installed: {', '.join(missing)}; use `make bench` or --contenders")
    return args


def contest(workload, teams, args):
    answers = {name: team.ask("prepare", workload, args.seconds) for name, team in teams.items()}
    times = {name: [] for name, (runs, _) in answers.items() if runs}
    for name in turns(times, args.rounds) if times else ():
        times[name].append(teams[name].ask("time"))
    summary = ", ".join(f"{name} {milliseconds(seconds)}" for name, seconds in times.items())
    print(f"{workload}, ms: {summary}", file=sys.stderr)
    notes = {name: note for name, (_, note) in answers.items() if note}
    measured = times if WORKLOADS[workload].input_bytes else ()
    peaks = {name: teams[name].ask("peak", workload) for name in measured}
    return report.Row(WORKLOADS[workload], times, notes, peaks)


def main():
    args = arguments()
    # Inherited by every contender: on a larger machine JAX's thread pool would take more.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    setting = machine(args.packages)
    with (
        tempfile.TemporaryDirectory() as folder,
        assembled(args.contenders, args.shrink, folder) as teams,
    ):
        rows = [contest(workload, teams, args) for workload in args.rows]
    page = report.page(rows, args, setting)
    print(page)
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)
        (args.out / "side_by_side.md").write_text(page)
        chart.draw(rows, setting, args.out / "side_by_side.png")


if __name__ == "__main__":
    main()
