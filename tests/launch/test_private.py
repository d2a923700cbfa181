"""No value of `[env]` is printed, or written where others can read it."""

import os
import stat

import pytest

from distkit.launch.errors import LaunchError
from distkit.launch.jobs.jobfile import read_job_file

JOB = '[job]\nscript = "report.py"\n'


def test_a_dry_run_shows_no_value_and_still_runs(shell):
    env = '[env]\nTOKEN = "hunter2 \'{}\\n"\nPYTHONPATH = "/hunter3"\nDISTKIT_SEED = 1\n'
    shell.write("job.toml", f'{env}[job]\nmodule = "report"')
    result = shell.succeed("--set", "env.KEY=hunter4", "--seed", "2", "--dry-run", "job.toml")
    assert "hunter" not in result.stdout + result.stderr
    assert "--set env.KEY" in shell.run("sh", "-c", result.stdout).stderr
    assert shell.run("sh", "-c", result.stdout, env={"ENV_KEY": "a b"}).returncode == 0
    (report,) = shell.reports()
    seen = [report["env"][name] for name in ("TOKEN", "PYTHONPATH", "KEY", "DISTKIT_SEED")]
    assert seen == ["hunter2 '{}\n", f"{shell.folder}:/hunter3", "a b", "2"]


def test_a_batch_file_with_a_value_is_its_owners_alone(shell):
    shell.write("job.toml", f'[env]\nTOKEN = "hunter2"\n{JOB}')
    batch = shell.write("job.sh", "")
    batch.chmod(0o644)
    shell.succeed("--set", "env.KEY=hunter3", "--sbatch", "job.sh", "job.toml")
    assert stat.S_IMODE(os.stat(batch).st_mode) == 0o600 and "hunter2" not in batch.read_text()
    printed = shell.succeed("--set", "env.KEY=hunter3", "--sbatch", "-", "job.toml").stdout
    assert "hunter" not in printed
    assert shell.run("bash", "-c", printed, env={"ENV_KEY": "a b"}).returncode == 0
    assert shell.reports()[0]["env"]["KEY"] == "a b"


@pytest.mark.parametrize(
    ("text", "override", "says"),
    [
        ('[env]\nTOKEN = ["hunter2"]\n' + JOB, None, "env.TOKEN: expected text"),
        ('[env]\nTOKEN = "hunter2\\u0000"\n' + JOB, None, "NUL"),
        ('[env]\n"TOKEN=hunter2" = ""\n' + JOB, None, "letters"),
        ('[env.TOKEN]\nvalue = "hunter2"\n' + JOB, None, "env.TOKEN"),
        ('[[env]]\nTOKEN = "hunter2"\n' + JOB, None, "expected a table"),
        ('env = "TOKEN=hunter2"\n' + JOB, None, "expected a table"),
        ('[evn]\nTOKEN = "hunter2"\n' + JOB, None, 'mean "env"'),
        ('[job.env]\nTOKEN = "hunter2"\n' + JOB, None, "job.env: unknown key"),
        (JOB + 'env = ["TOKEN=hunter2"]', None, "job.env: unknown key"),
        (JOB + 'TOKEN = "hunter2"', None, "job.TOKEN: unknown key"),
        (JOB + "[env]\nTOKEN = hunter2", None, "TOKEN = ..."),
        (JOB + '[env]\nTOKEN = "hunter2\n', None, "line 4"),
        (JOB + '[env]\nTOKEN = "hunter2\\q"', None, "single quotes"),
        (JOB + '[env]\nTOKEN = "a"\nTOKEN = "hunter2"', None, "not valid TOML"),
        (JOB + '[env]\nTOKEN = """\nhunter2==\n', None, "not valid TOML"),
        (JOB + "[Env]\nTOKEN: hunter2", None, "not valid TOML"),
        ("env = {TOKEN = hunter2}\n" + JOB, None, "not valid TOML"),
        (JOB, "env.TOKEN:hunter2", "table.key=value"),
        (JOB, "env.TOKEN={hunter2", "not a TOML value"),
        (JOB, 'env.TOKEN=["hunter2"]', "expected text"),
        (JOB, "evn.TOKEN=hunter2", 'mean "env"'),
    ],
)
def test_an_error_shows_no_value(shell, text, override, says):
    with pytest.raises(LaunchError) as caught:
        read_job_file(shell.write("job.toml", text), [override] if override else [])
    assert says in str(caught.value) and "hunter2" not in str(caught.value)
