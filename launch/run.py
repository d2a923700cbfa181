"""What `distkit launch` does with a job: run it, print its command, or write its sbatch file."""

import os
import sys
from pathlib import Path

import click

from distkit.launch.command import build_command
from distkit.launch.errors import LaunchError, say
from distkit.launch.jobs.job import Job
from distkit.launch.jobs.target import check_job
from distkit.launch.jobs.variables import job_variables
from distkit.launch.launchers import slurm
from distkit.launch.private import from_the_shell, variable_set_by
from distkit.launch.supervision.folders import own_folders
from distkit.launch.supervision.outcome import Outcome
from distkit.launch.supervision.requests import Requests
from distkit.launch.supervision.restarts import run_with_restarts


def launch(job: Job, dry_run: bool) -> int:
    """Check `job`, run it, and return its exit status."""
    variables = job_variables(job)
    check_job(job, variables.complete())
    progress = sys.stderr.isatty() and not job.options.log_dir and not job.options.label
    if dry_run:
        click.echo(build_command(job, variables, progress).for_a_shell(job))
        return 0
    if progress:
        os.environ.setdefault("DISTKIT_PROGRESS", "1")
    requests = Requests()
    with own_folders(job) as job:
        outcome = run_with_restarts(job, job_variables(job), progress, requests)
    if outcome.status and job.options.log_dir:
        say(f"the job failed; see {job.options.log_dir}/rank-*.log")
    if job.slurm.get("requeue") and slurm.in_allocation(os.environ):
        _requeue_if_clean(outcome, requests)
    return outcome.status


def _requeue_if_clean(outcome: Outcome, requests: Requests) -> None:
    # After SIGTERM, the job was either cancelled, or pre-empted and requeued by Slurm itself.
    was_ended = outcome.ending_signal or requests.ending_signal or outcome.rank_was_terminated
    if was_ended or not (outcome.has_stopped and outcome.was_warned):
        return
    if outcome.status:
        # Its last save may have failed, and every allocation would then repeat the same steps.
        say(f"not requeuing the job: it stopped with status {outcome.status}")
        return
    say("the job stopped as asked, and goes back in Slurm's queue")
    slurm.requeue(os.environ)


def write_batch_file(job: Job, path: Path, flags: list[str], target: list[str]) -> None:
    """Write an sbatch file that runs `distkit launch` with these words inside its allocation."""
    if job.options.hosts or job.options.hostfile:
        raise LaunchError("--sbatch: Slurm chooses the hosts; leave out hosts and hostfile")
    check_job(job, job_variables(job).complete())
    # Only a file of its own can be kept from other readers.
    is_shown = str(path) == "-" or (path.exists() and not path.is_file())
    words = [*map(slurm.one_line, [sys.executable, "-P", "-m", "distkit", "launch", *flags])]
    for text in job.overrides:
        name = variable_set_by(text) if is_shown else None
        hidden = name and f"--set=env.{name}={from_the_shell(name)}"
        words.append(hidden or slurm.one_line(f"--set={text}"))
    command = " ".join([*words, *map(slurm.one_line, target)])
    request = {"cpus_per_task": job.options.threads, **job.slurm}
    script = slurm.sbatch_script(request, job.options.ranks, command)
    if str(path) == "-":
        click.echo(script, nl=False)
    else:
        is_private = not is_shown and any(map(variable_set_by, job.overrides))
        slurm.write_sbatch(path, script, is_private)
        click.echo(f"wrote {path}; submit it with sbatch", err=True)
