"""The job files in configs/ work, and the manual lists every key, flag and op."""

import shutil

import numpy as np
import pytest

from distkit.launch import cli
from distkit.launch.jobs import schema
from distkit.launch.jobs.jobfile import read_job_file
from distkit.launch.jobs.target import check_job
from distkit.launch.steps.forms import step_forms
from support.ranks import ROOT, is_open_mpi

CONFIGS = ROOT / "configs"


@pytest.mark.parametrize("path", sorted(CONFIGS.glob("*.toml")), ids=lambda path: path.name)
def test_every_job_file_loads_and_passes_its_checks(path):
    job = read_job_file(path)
    check_job(job, job.env)
    assert path.read_text(encoding="utf-8").startswith("#")


# The job files of the examples run in the examples' own tests.
@pytest.mark.mpi
@pytest.mark.parametrize(
    ("name", "last_rank", "total"),
    [
        ("local", "rank 1 of 2", 4950),
        ("threads", "rows [3, 3, 2, 2]", 45),
        ("hosts", "rank 2 of 3", 4950),
        ("slurm", "rank 1 of 2", 4950),
    ],
)
def test_a_job_file_runs(shell, name, last_rank, total):
    if name == "hosts" and is_open_mpi():
        pytest.skip("simulated hosts need Hydra's fork launcher")
    output = shell.succeed(CONFIGS / f"{name}.toml").stdout
    assert last_rank in output and f": {total}\n" in output


@pytest.mark.mpi
def test_the_steps_job_runs(shell):
    for name in ("steps.toml", "signal.npy"):
        shutil.copy(CONFIGS / name, shell.folder)
    shell.succeed("steps.toml")
    rows = np.lib.stride_tricks.sliding_window_view(np.arange(100, 900), 64)[::16]
    noise = np.load(shell.folder / "windows.npy") - np.sin(rows / 10)
    assert noise.std() == pytest.approx(0.1, rel=0.1)
    uses = np.bincount(rows.ravel(), minlength=1000)
    np.testing.assert_array_equal(np.load(shell.folder / "gradient.npy"), uses)


def test_the_manual_lists_every_key_flag_and_op():
    tables = schema.LAUNCH, schema.SLURM, schema.CODE_JOB, schema.STEPS_JOB
    names = [key for table in tables for key in table]
    names += [flag for option in cli.launch.params for flag in option.opts if flag[0] == "-"]
    names += [name for op, form in step_forms().items() for name in (op, *form.keys)]
    pages = "launch", "clusters", "steps", "reference/steps"
    manual = "".join((ROOT / f"docs/{page}.md").read_text(encoding="utf-8") for page in pages)
    assert [name for name in names if all(f"`{name}{end}" not in manual for end in "` =")] == []
