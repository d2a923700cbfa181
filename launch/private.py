"""Keeping `[env]` values, which may be passwords, out of the commands that distkit prints.

    python -m distkit.launch.private JOB NAME=TEXT... -- COMMAND...

runs COMMAND with each NAME set to TEXT, in which `{}` stands for its value in JOB's `[env]`.
"""

import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path

from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import Job


def variable_set_by(override: str) -> str | None:
    """The name in `--set env.NAME=VALUE`; None for any other override."""
    table, _, name = override.partition("=")[0].strip().partition(".")
    return name if table == "env" else None


def from_the_shell(name: str) -> str:
    """Shell text that stands for the value of `--set env.name`, which no file holds."""
    return f'"${{ENV_{name}?export the value of --set env.{name}}}"'


def env_prefix(job: Job, added: Mapping[str, str], dropped: list[str]) -> str:
    """Shell text that gives the command after it these variables, and shows no `[env]` value."""
    plain = ["env", *(word for name in dropped for word in ("-u", shlex.quote(name)))]
    templates = []
    overridden = set(map(variable_set_by, job.overrides))
    for name, value in added.items():
        # The launcher may have added to a value, as it does to PYTHONPATH.
        secret = job.env.get(name)
        before, found, after = value.partition(secret) if secret else ("", "", "")
        if not found:
            plain.append(shlex.quote(f"{name}={value}"))
        elif name in overridden:
            ending = shlex.quote(after) if after else ""
            plain.append(shlex.quote(f"{name}={before}") + from_the_shell(name) + ending)
        else:
            templates.append(f"{name}={before}{{}}{after}")
    if templates and job.file:
        reader = [sys.executable, "-P", "-m", __name__, str(job.file.absolute())]
        plain.append(shlex.join([*reader, *templates, "--"]))
    return " ".join(plain)


def main() -> None:
    from distkit.launch.jobs.jobfile import read_env_table

    path, *words = sys.argv[1:]
    templates, command = words[: words.index("--")], words[words.index("--") + 1 :]
    try:
        table = read_env_table(Path(path))
        for name, _, text in (template.partition("=") for template in templates):
            if name not in table:
                raise LaunchError(f"{path}: env.{name} is gone; run --dry-run again")
            os.environ[name] = text.replace("{}", table[name], 1)
    except LaunchError as error:
        sys.exit(f"distkit: {error}")
    os.execvp(command[0], command)


if __name__ == "__main__":
    main()
