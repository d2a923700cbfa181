"""What a repeated call costs on small arrays, in time and in Python calls, beside NumPy.

    python benchmarks/small_calls.py [--against REV]

One process, one shard. With --against, that git revision is built in a temporary folder and
measured too. Each contender has a process of its own, and they take turns.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from harness.processes import TIMEOUT, environment
from harness.small_cases import COLUMNS, ELEMENTS, OPS, ROWS, STEP
from harness.text import machine, table
from harness.timing import figure, parse_timing_flags, ratio, turns

BENCHMARKS = Path(__file__).resolve().parent


def build(revision, folder):
    """Install `revision` of distkit, without its dependencies, and return where it is."""
    archive, target = folder / "source.tar", folder / "installed"
    for command in (
        ["git", "archive", "--output", archive, "--prefix", "source/", revision],
        [sys.executable, "-m", "pip", "install", "--no-deps", "--target", target, archive],
    ):
        done = subprocess.run(
            command, cwd=BENCHMARKS.parent, capture_output=True, text=True, timeout=TIMEOUT
        )
        if done.returncode:
            sys.exit(f"cannot build {revision}:\n{done.stderr}")
    return target


def start(library, seconds, installed=None):
    """A process that times `library`. It ends when its input is closed."""
    env = environment() | ({"PYTHONPATH": os.fspath(installed)} if installed else {})
    command = [sys.executable, "-m", "harness.small_cases", library, str(seconds)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    return subprocess.Popen(command, cwd=BENCHMARKS, env=env, text=True, **pipes)


def measure(name, workers, rounds):
    """By contender, the call's seconds in every round, and its Python calls."""
    times, counts = {contender: [] for contender in workers}, {}
    for contender in turns(workers, rounds):
        print(name, file=workers[contender].stdin, flush=True)
        answer = workers[contender].stdout.readline() or sys.exit(f"{contender} failed")
        seconds, counts[contender] = json.loads(answer)
        times[contender].append(seconds)
    return times, counts


def row(name, times, counts):
    micro = {key: figure(1e6 * statistics.median(values)) for key, values in times.items()}
    cells = [name if name == STEP else f"`{name}`", micro["NumPy"], micro["distkit"]]
    cells.append(counts["distkit"])
    if "revision" in times:
        cells += [micro["revision"], counts["revision"], ratio(times["revision"], times["distkit"])]
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--against", metavar="REV", help="also measure this git revision")
    args = parse_timing_flags(parser)
    header = ["Call", "NumPy, µs", "distkit, µs", "Python calls"]
    contenders = {"NumPy": ("numpy", None), "distkit": ("distkit", None)}
    with contextlib.ExitStack() as stack:
        if args.against:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            contenders["revision"] = "distkit", build(args.against, folder)
            header += [f"{args.against}, µs", "Its Python calls", "Speed-up"]
        workers = {
            name: stack.enter_context(start(library, args.seconds, installed))
            for name, (library, installed) in contenders.items()
        }
        rows = [row(name, *measure(name, workers, args.rounds)) for name in [*OPS, ELEMENTS, STEP]]
    print(
        f"float32, `x` of {ROWS} × {COLUMNS} in one shard. {machine()}\n\n{table(header, rows)}\n"
    )


if __name__ == "__main__":
    main()
