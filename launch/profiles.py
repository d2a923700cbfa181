"""`--profile DIR`: the ranks leave their logs in the folder, and the launcher joins them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import click

from distkit.launch.errors import LaunchError


def discard_logs(folder: Path | None) -> None:
    """Before a restart: a rank that then leaves no log must not show with that of its last run."""
    if folder is not None:
        from distkit.profiling.results import take_logs

        take_logs(folder)


@contextlib.contextmanager
def profiling(folder: Path | None) -> Iterator[None]:
    """Around a job's run. A job that fails has a profile too, up to its ranks' last logs."""
    if folder is None:
        yield
        return
    from distkit.profiling.results import Profile, take_logs

    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError(0, "Permission denied")
        take_logs(folder)
    except OSError as error:
        raise LaunchError(f"profile: cannot write to {folder}: {error.strerror}") from None
    yield
    if not (logs := take_logs(folder)):
        click.echo("distkit: no profile: no rank used distkit, or the job ended at once", err=True)
        return
    profile = Profile(logs)
    profile.save(folder)
    click.echo(f"{profile}\n\nSee {folder}/timeline.svg, trace.json and lines.csv.", err=True)
