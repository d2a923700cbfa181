"""What `distkit launch` does with a job: run it, print its command, or write its sbatch file."""

import signal
import sys
from pathlib import Path

import click

from distkit.launch import slurm
from distkit.launch.command import build_command
from distkit.launch.errors import LaunchError
from distkit.launch.job import Job
from distkit.launch.supervise import supervise
from distkit.launch.target import check_job
from distkit.launch.variables import job_variables


def launch(job: Job, dry_run: bool) -> int:
    """Check `job`, run it, and return its exit status."""
    variables = job_variables(job)
    check_job(job, variables.whole())
    progress = sys.stderr.isatty() and not job.options.log_dir and not job.options.label
    command = build_command(job, variables, progress)
    if dry_run:
        click.echo(command)
        return 0
    status = supervise(command.words, variables.whole(), command.cwd)
    if status:
        _report_failure(job, status)
    return status


def _report_failure(job: Job, status: int) -> None:
    """Add what the ranks could not say themselves."""
    if status - 128 in set(signal.Signals):
        click.echo(f"distkit: the job was ended by {signal.Signals(status - 128).name}", err=True)
    if job.options.log_dir:
        logs = job.options.log_dir / "rank-*.log"
        click.echo(f"distkit: the job failed with status {status}; see {logs}", err=True)


def write_batch_file(job: Job, path: Path, arguments: list[str]) -> None:
    """Write an sbatch file that runs `distkit launch` with `arguments` inside its allocation."""
    if job.options.hosts or job.options.hostfile:
        raise LaunchError("--sbatch: Slurm chooses the hosts; leave out hosts and hostfile")
    check_job(job, job_variables(job).whole())
    command = [sys.executable, "-P", "-m", "distkit", "launch", *arguments]
    request = {"cpus_per_task": job.options.threads, **job.slurm}
    script = slurm.sbatch_script(request, job.options.ranks, command)
    if str(path) == "-":
        click.echo(script, nl=False)
    else:
        slurm.write_sbatch(path, script)
        click.echo(f"wrote {path}; submit it with sbatch", err=True)
