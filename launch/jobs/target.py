"""From the command line to a job that is known to be runnable."""

import dataclasses
import importlib.machinery
import importlib.util
import math
import os
import sys
import warnings
from pathlib import Path
from typing import Any

from distkit.launch.errors import LaunchError, shown
from distkit.launch.jobs.job import Job, Options
from distkit.launch.jobs.paths import require_existing, require_writable_folder


def make_job(target: str, is_module: bool, args: tuple[str, ...], flags: dict[str, Any]) -> Job:
    """The job that `target` names, with `flags` (those given, and no others) laid over it."""
    flags = dict(flags)
    overrides = flags.pop("overrides", ())
    if not is_module and target.lower().endswith(".toml"):
        # Imported here, so that launching a script does not wait for pydantic.
        from distkit.launch.jobs.jobfile import read_job_file

        job = read_job_file(Path(target), overrides)
    elif overrides:
        raise LaunchError(f"--set changes a job file, and {target} is not a .toml file")
    elif is_module:
        job = Job(module=target)
    else:
        job = Job(script=Path(target).absolute())
    if job.steps and args:
        raise LaunchError(
            f"{target} runs steps, which take no arguments, but {shown(args[0])} follows it; "
            "flags go before the job file"
        )
    return dataclasses.replace(job, options=_overlaid(job.options, flags), args=job.args + args)


def _overlaid(options: Options, flags: dict[str, Any]) -> Options:
    if "hosts" in flags and "hostfile" in flags:
        raise LaunchError("give --hosts or --hostfile, not both")
    if "hosts" in flags or "hostfile" in flags:
        options = dataclasses.replace(options, hosts=None, hostfile=None)
    return dataclasses.replace(options, **flags)


def check_job(job: Job, env: dict[str, str]) -> None:
    """Find the mistakes that every rank would otherwise report for itself."""
    if math.isnan(job.options.grace):
        raise LaunchError("grace = nan: expected a number of seconds")
    if job.options.min_ranks and job.options.max_restarts is None:
        raise LaunchError("min_ranks applies when a job is restarted, so set max_restarts too")
    if job.workdir and not os.path.isdir(job.workdir):
        raise LaunchError(f"{job.where('workdir')}: {job.workdir} is not a folder")
    if job.options.log_dir:
        require_writable_folder(job.options.log_dir.absolute(), "log_dir")
    if job.script:
        _check_script(job.script, job.where("script"))
    elif job.module is not None:
        search = [str(job.workdir or "."), *env.get("PYTHONPATH", "").split(os.pathsep)]
        _check_module(job.module, search, job.where("module"))
    else:
        from distkit.launch.steps.rehearsal import rehearse

        rehearse(job)


def _check_script(script: Path, role: str) -> None:
    require_existing(script, role)
    if script.is_dir():
        require_existing(script / "__main__.py", role)
    elif script.suffix not in (".pyc", ".pyz", ".zip") and script.is_file():
        try:
            with warnings.catch_warnings(action="ignore"):
                compile(script.read_bytes(), script, "exec", dont_inherit=True)
        except (SyntaxError, ValueError) as error:
            raise LaunchError(
                f"{role}: {script} is neither valid Python nor named *.toml: {error}"
            ) from None


def _check_module(module: str, search: list[str], role: str) -> None:
    """Look for `module` without importing its packages, whose code belongs on the ranks."""
    top, *inner = module.split(".")
    find = importlib.machinery.PathFinder.find_spec
    spec = (find(top, [*search, *sys.path]) or importlib.util.find_spec(top)) if top else None
    for name in inner:
        folders = spec.submodule_search_locations if spec else None
        spec = find(name, list(folders)) if folders else None
    if spec is None:
        raise LaunchError(f"{role}: {sys.executable} has no module named {shown(module)}")
    folders = spec.submodule_search_locations
    if folders is not None and find("__main__", list(folders)) is None:
        raise LaunchError(
            f"{role}: {shown(module)} is a package without __main__.py; name a module inside it"
        )
