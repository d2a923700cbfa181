"""The program that every rank runs for a steps job.

python -m distkit.launch.steps JOB [--progress] [--set=KEY=VALUE...]
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from tqdm import tqdm

import distkit as dk
from distkit.files.drafts import Drafts
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import StepsJob
from distkit.launch.jobs.jobfile import read_job_file
from distkit.launch.steps.inputs import input_files, load_input
from distkit.launch.steps.labelled import read_labels, write_labelled
from distkit.launch.steps.labels import after_step
from distkit.launch.steps.pipeline import (
    apply_steps,
    blaming,
    describe,
    parse_steps,
    prepare,
    require_real_output,
)
from distkit.launch.supervision.rank import world_rank

_BAR = "{desc:<20.20} {bar} {n}/{total} [{elapsed}]"


def run_steps(job: StepsJob, starting: Callable[[str], object]) -> list[str]:
    """Load, compute and save; return a line about each file."""
    starting("load")
    with blaming("job.input"):
        files = dk.get_mesh().transport.together(lambda: input_files(job))[0]
        x = load_input(job, files)
        labels = read_labels(job, files, x)
    named = files[0] if len(files) == 1 else f"{len(files)} files, from {files[0]}"
    lines = [f"input     {describe(x)}  {named}"]
    x = prepare(job, x)
    y, known = x, {"gradient": labels}
    for step, table in zip(parse_steps(job), job.steps):
        before, y = y.shape, apply_steps(job, [step], y, starting)
        labels = after_step(labels, table, before, y.shape)
    require_real_output(job, y)
    known["output"] = labels
    results = [("output", y.detach(), job.output, job.output_dataset)]
    if job.gradient:
        starting("backward")
        with blaming("job.gradient"):
            y.sum().backward()
        if x.grad is None:
            raise LaunchError("job.gradient: no gradient passes from the output to the input")
        results.append(("gradient", x.grad, job.gradient, job.gradient_dataset))
    with Drafts() as drafts:
        # The output goes last, so that a new one always means that the whole job is done.
        for key, result, path, dataset in reversed(results):
            starting(f"save {key}")
            with blaming(f"job.{key}"):
                write_labelled(drafts, path, result, dataset, known[key])
        with blaming("replacing the results"):
            drafts.publish()
    return lines + [f"{key:<10}{describe(result)}  {path}" for key, result, path, _ in results]


def _run_with_summary(path: Path, mesh: dk.Mesh, flags: list[str]) -> None:
    overrides = [flag.removeprefix("--set=") for flag in flags if flag.startswith("--set=")]
    job = read_job_file(path, overrides).steps
    assert job is not None
    began = time.perf_counter()
    stages = len(job.steps) + (4 if job.gradient else 2)
    hidden = "--progress" not in flags or mesh.rank != 0
    # A rank's stderr is a pipe, whose width tqdm cannot ask for.
    with tqdm(total=stages, bar_format=_BAR, ncols=72, leave=False, disable=hidden) as bar:

        def starting(stage: str) -> None:
            bar.n += bool(bar.desc) if not hidden else 0
            bar.set_description_str(stage)

        lines = run_steps(job, starting)
    if mesh.rank == 0:
        counts = {"step": len(job.steps), "rank": mesh.num_ranks, "shard": mesh.num_shards}
        tally = ", ".join(f"{count} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        print(*lines, f"done in {time.perf_counter() - began:.2f} s: {tally}", sep="\n")


def _failed_everywhere(mesh: dk.Mesh) -> bool:
    """Only if every rank met the error do they all arrive at this barrier."""
    try:
        mesh.barrier()
    except RuntimeError:
        return False
    return True


def _mesh(path: Path) -> dk.Mesh:
    """Only the ranks can tell that a device is missing; `init` then fails on all of them."""
    try:
        return dk.get_mesh()
    except (RuntimeError, ValueError, ImportError) as error:
        sys.exit(f"distkit: {path}: {error}" if world_rank() == 0 else 1)


def main() -> None:
    path = Path(sys.argv[1])
    mesh = _mesh(path)
    try:
        _run_with_summary(path, mesh, sys.argv[2:])
    except LaunchError as error:
        if not _failed_everywhere(mesh):
            sys.exit(f"distkit: {path}: on rank {mesh.rank}: {error}")
        sys.exit(f"distkit: {path}: {error}" if mesh.rank == 0 else 1)


if __name__ == "__main__":
    main()
