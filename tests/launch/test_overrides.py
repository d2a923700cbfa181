"""`--set` changes any key of a job file, and is checked like the file."""

import pytest

from distkit.launch.errors import LaunchError
from distkit.launch.jobs.jobfile import read_job_file

CODE = '[launch]\nhostfile = "hosts"\nseed = 1\n[job]\nscript = "report.py"\nargs = ["a", "b"]'
STEPS = '[job]\ninput = "a.npy"\noutput = "b.npy"\n[[job.steps]]\nop = "unfold"\nsize = 4'


@pytest.mark.parametrize(
    ("text", "field", "expected"),
    [
        ("launch.seed=7", "options.seed", 7),
        (" launch.grace = 2.5", "options.grace", 2.5),
        ("launch.grace=30", "options.grace", 30),
        ("launch.torch_env=true", "options.torch_env", True),
        ("launch.check=off", "options.check", "off"),
        ("launch.hosts=a:2,b", "options.hosts", "a:2,b"),
        ("launch.hosts=a:2,b", "options.hostfile", None),
        ("launch.devices=['cpu', 'cpu']", "options.devices", "cpu,cpu"),
        ("env.X=true", "env", {"X": "true"}),
        ("env.X=1e-3", "env", {"X": "1e-3"}),
        ("env.X=a=b # $(c)", "env", {"X": "a=b # $(c)"}),
        ('env.X="[a]"', "env", {"X": "[a]"}),
        ("env.X=", "env", {"X": ""}),
        ("slurm.time=00:05:00", "slurm", {"time": "00:05:00"}),
        ("slurm.signal=60", "slurm", {"signal": "B:USR1@60"}),
        ("slurm.signal=SIGTERM@5", "slurm", {"signal": "B:TERM@5"}),
        ('job.args=["--lr", 0.10]', "args", ("--lr", "0.10")),
        ("job.args[1]=true", "args", ("a", "true")),
        ("job.module=json", "script", None),
    ],
)
def test_values(shell, text, field, expected):
    found = read_job_file(shell.write("job.toml", CODE), [text])
    for name in field.split("."):
        found = getattr(found, name)
    assert found == expected


def test_steps_and_paths(shell):
    changes = ["job.steps[0].size=8", "job.steps.0.step=2", "job.output=2024"]
    job = read_job_file(shell.write("jobs/job.toml", STEPS), changes).steps
    assert job.steps == [{"op": "unfold", "size": 8, "step": 2}]
    assert job.output == shell.folder / "jobs/2024"


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("seed=3", "table.key=value"),
        ("launch.seed", "table.key=value"),
        ("launch.sed=3", '^--set: launch.sed = 3: unknown key; did you mean "seed"'),
        ("lanch.seed=3", '^--set: lanch: .*did you mean "launch"'),
        ("launch.ranks=two", "^--set: .*expected an integer"),
        ("launch.ranks=0", "must be at least 1"),
        ("launch.ranks=2\nseed=3", "expected an integer"),
        ("launch.seed.x=1", "launch.seed is a single value"),
        ("job.args[2]=c", "a list of 2"),
        ("job.args=[--lr]", "needs quotes"),
        ("slurm.signal=USR2@60", "seconds before the time limit"),
    ],
)
def test_mistakes(shell, text, says):
    with pytest.raises(LaunchError, match=says):
        read_job_file(shell.write("job.toml", CODE), [text])


def test_a_flag_wins_and_a_batch_file_keeps_both(shell):
    shell.write("job.toml", '[job]\nscript = "report.py"')
    words = ["--set", "launch.seed=2", "--set", "env.X=$(a) 'b'", "--seed", "3", "--torch-env"]
    shell.succeed(*words, "--sbatch", "job.sh", "job.toml")
    assert shell.run("bash", "job.sh").returncode == 0
    env = shell.reports()[0]["env"]
    assert (env["DISTKIT_SEED"], env["X"], env["RANK"]) == ("3", "$(a) 'b'", "0")
    shell.refuse("--set", "launch.seed=2", "report.py", says=["--set", "job file"])
