"""Each mistake in a command or job file gets one short message, before any rank starts."""

import pytest

SCRIPT = '[job]\nscript = "report.py"\n'

BAD_FILES = {
    "misspelt key": ("[launch]\nrnaks = 2\n" + SCRIPT, ["launch.rnaks = 2", 'mean "ranks"']),
    "misspelt table": ("[lanch]\n" + SCRIPT, ["lanch", 'mean "launch"']),
    "misspelt job key": ('[job]\nscirpt = "a.py"', ['job.scirpt = "a.py"', 'mean "script"']),
    "misplaced key": ("ranks = 2\n" + SCRIPT, ["ranks = 2", "under [launch]"]),
    "wrong type": ('[launch]\nranks = "2"\n' + SCRIPT, ['launch.ranks = "2"', "an integer"]),
    "misspelt choice": ('[launch]\ncheck = "value"\n' + SCRIPT, ['"value"', 'mean "values"']),
    "unknown device": ('[launch]\ndevices = "gpu"\n' + SCRIPT, ['devices = "gpu"', 'mean "cuda"']),
    "many ranks": ("[launch]\nranks = 1000000\n" + SCRIPT, ["ranks = 1000000", "limit is 65536"]),
    "many local ranks": ("[launch]\nranks = 65536\n" + SCRIPT, ["65536", "on this machine"]),
    "many shards": ("[launch]\nnum_shards = 65537\n" + SCRIPT, ["65537", "limit is 65536"]),
    "host as a flag": ('[launch]\nhosts = ["-oX=y"]\n' + SCRIPT, ['"-oX=y" is not a host']),
    "missing host file": ('[launch]\nhostfile = "h.txt"\n' + SCRIPT, ["h.txt does not exist"]),
    "variable name": ('[env]\n"A;B" = "1"\n' + SCRIPT, ["env.A;B", "letters"]),
    "bad setting": ('[env]\nDISTKIT_SEED = "x"\n' + SCRIPT, ["env.DISTKIT_SEED: "]),
    "second directive": ('[slurm]\nqos = "a --mail-user=b"\n' + SCRIPT, ["slurm.qos", "one word"]),
    "second line": ('[slurm]\ntime = "5\\n"\n' + SCRIPT, ["slurm.time", "one word"]),
    "NUL": (SCRIPT + 'args = ["\\u0000"]', ["job.args[0]", "NUL"]),
    "missing script": ('[job]\nscript = "reprot.py"', ["job.script", 'mean "report.py"']),
    "script and steps": (SCRIPT + 'input = "a.npy"', ["both script and input"]),
    "empty": ("", ["[job] table is missing"]),
    "backslashes": ('[job]\r\nscript = "C:\\Users\\a.py"\r\n', ["line 2", "single quotes"]),
    "too large": (SCRIPT + "#" * 2**20, ["1 MiB"]),
    "deep lists": ("a = " + "[" * 100_000, ["nested too deeply"]),
    "deep key": ("a." * 100_000 + "a = 1", ["more than 16 parts"]),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_bad_job_file(shell, case):
    text, says = BAD_FILES[case]
    shell.write("job.toml", text)
    shell.refuse("job.toml", says=["job.toml", *says])


def test_a_job_file_that_is_not_utf8(shell):
    (shell.folder / "job.toml").write_text(SCRIPT, encoding="utf-16")
    shell.refuse("job.toml", says=["job.toml", "save the file as UTF-8"])


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["job.toml"], ["job.toml does not exist"]),
        (["-m", "json.nothing"], ['no module named "json.nothing"']),
        (["--rnaks", "2", "report.py"], ["--rnaks", "--ranks"]),
        (["-n", "0", "report.py"], ["--ranks", "65536"]),
        (["--log-dir", "report.py/logs", "report.py"], ["log_dir", "not a folder"]),
        (["--sbatch", "report.py", "report.py"], ["report.py exists"]),
    ],
)
def test_bad_command(shell, words, says):
    shell.refuse(*words, says=says)


def test_a_syntax_error_is_not_repeated_by_every_rank(shell):
    shell.write("broken.py", "x = 1\nif x\n")
    shell.refuse("-n", "3", "broken.py", says=["broken.py", "line 2"])


def test_no_mpi_library(shell):
    env = {"MPI4PY_LIBMPI": "/no/such/libmpi.so"}
    shell.refuse("-n", "2", "report.py", env=env, says=["/no/such/libmpi.so", "[mpich]"])


def test_a_package_that_cannot_be_run(shell):
    shell.write("package/__init__.py", "")
    shell.refuse("-n", "2", "-m", "package", says=['"package"', "__main__.py"])
    shell.write("package/__main__.py", "print('ran')")
    assert shell.succeed("-m", "package").stdout == "ran\n"
