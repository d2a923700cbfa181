"""What `distkit launch` does with a job: run it, print its command, or write its sbatch file."""

import os
import sys
from pathlib import Path

import click

from distkit.launch.command import build_command
from distkit.launch.errors import LaunchError
from distkit.launch.job import Job
from distkit.launch.launchers import slurm
from distkit.launch.profiles import profiling
from distkit.launch.restarts import run_with_restarts
from distkit.launch.target import check_job
from distkit.launch.variables import job_variables


def launch(job: Job, dry_run: bool) -> int:
    """Check `job`, run it, and return its exit status."""
    variables = job_variables(job)
    check_job(job, variables.complete())
    progress = sys.stderr.isatty() and not job.options.log_dir and not job.options.label
    if dry_run:
        click.echo(build_command(job, variables, progress))
        return 0
    with profiling(job.options.profile):
        outcome = run_with_restarts(job, variables, progress)
    if outcome.status and job.options.log_dir:
        click.echo(f"distkit: the job failed; see {job.options.log_dir}/rank-*.log", err=True)
    # After SIGTERM, the job was either cancelled, or pre-empted and requeued by Slurm itself.
    has_more_to_do = outcome.has_stopped and outcome.was_warned and not outcome.ending_signal
    if has_more_to_do and job.slurm.get("requeue") and slurm.in_allocation(os.environ):
        click.echo("distkit: the job stopped as asked, and goes back in Slurm's queue", err=True)
        slurm.requeue(os.environ)
    return outcome.status


def write_batch_file(job: Job, path: Path, arguments: list[str]) -> None:
    """Write an sbatch file that runs `distkit launch` with `arguments` inside its allocation."""
    if job.options.hosts or job.options.hostfile:
        raise LaunchError("--sbatch: Slurm chooses the hosts; leave out hosts and hostfile")
    check_job(job, job_variables(job).complete())
    command = [sys.executable, "-P", "-m", "distkit", "launch", *arguments]
    request = {"cpus_per_task": job.options.threads, **job.slurm}
    script = slurm.sbatch_script(request, job.options.ranks, command)
    if str(path) == "-":
        click.echo(script, nl=False)
    else:
        slurm.write_sbatch(path, script)
        click.echo(f"wrote {path}; submit it with sbatch", err=True)
