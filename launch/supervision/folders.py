"""`--log-dir` and `--profile`: each run has its own files, and leaves those of other runs whole."""

import contextlib
import dataclasses
import fcntl
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from distkit.core.profiling.folders import earlier_profile, new_subfolder, set_aside
from distkit.launch.errors import LaunchError, say
from distkit.launch.jobs.job import Job

_LOG = re.compile(r"rank-[0-9]+\.log")


@contextlib.contextmanager
def own_folders(job: Job) -> Iterator[Job]:
    """Around a job's run: `job`, with the folders to which its ranks are to write.

    A job that fails has a profile too, up to its ranks' last records.
    """
    logs, profile = job.options.log_dir, job.options.profile
    with contextlib.ExitStack() as held:
        claimed: dict[str, Path] = {}  # by real path, since both may name one folder
        earlier: dict[Path, list[Path]] = {}
        records = None
        if profile:
            with _writing("profile", profile):
                profile = _claim(profile, claimed, held)
                earlier[profile] = earlier_profile(profile)
                records = Path(tempfile.mkdtemp(prefix=".ranks-", dir=profile))
                held.callback(shutil.rmtree, records, ignore_errors=True)
        if logs:
            with _writing("log_dir", logs):
                logs = _claim(logs, claimed, held)
                found = [path for path in logs.iterdir() if _LOG.fullmatch(path.name)]
                earlier.setdefault(logs, []).extend(found)
        for folder, paths in earlier.items():
            with _writing("an earlier run's files", folder):
                set_aside(folder, paths)
        options = dataclasses.replace(job.options, log_dir=logs, profile=records)
        yield dataclasses.replace(job, options=options)
        if profile and records:
            _join_records(records, profile)


@contextlib.contextmanager
def _writing(role: str, folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LaunchError(f"{role}: cannot write to {folder}: {error.strerror}") from None


def _claim(folder: Path, claimed: dict[str, Path], held: contextlib.ExitStack) -> Path:
    """`folder`, locked until the job ends; or a new one inside it, if a running job has it."""
    folder.mkdir(parents=True, exist_ok=True)
    if (real := os.path.realpath(folder)) not in claimed:
        claimed[real] = folder
        handle = os.open(folder, os.O_RDONLY)
        held.callback(os.close, handle)
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            claimed[real] = new_subfolder(folder, "run")
            say(f"a running job writes to {folder}, so this one uses {claimed[real]}")
        except OSError:
            pass  # Without locks, its open files are moved aside, and it goes on writing to them.
    return claimed[real]


def discard_records(folder: Path | None) -> None:
    """Before a restart: a rank that then leaves no record must not show with its last one."""
    if folder is not None:
        from distkit.core.profiling.results import take_logs

        take_logs(folder)


def _join_records(records: Path, folder: Path) -> None:
    from distkit.core.profiling.results import Profile, take_logs

    if not (logs := take_logs(records)):
        say("no profile: no rank used distkit, or the job ended at once")
        return
    profile = Profile(logs)
    print(profile, end="\n\n", file=sys.stderr)
    # Whatever happens here, the status stays the job's own.
    try:
        try:
            profile.save(folder)
        except FileExistsError:  # the job itself has written a file of one of the names
            profile.save(folder := new_subfolder(folder, "run"))
    except OSError as error:
        say(f"profile: cannot write to {folder}: {error.strerror}")
    else:
        print(f"See {folder}/timeline.svg, trace.json and lines.csv.", file=sys.stderr)
