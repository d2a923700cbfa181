"""The words generated for launchers and clusters that a test cannot start."""

import os
import shlex
import sys

import pytest

from distkit.launch.jobs.job import Options
from distkit.launch.launchers.hosts import parse_hosts, place
from distkit.launch.launchers.mpi import INTEL_MPI, MPICH, OPEN_MPI, Library, Mpiexec, find_mpiexec
from distkit.launch.launchers.mpiexec import mpiexec_command
from support.ranks import is_open_mpi


@pytest.mark.parametrize(
    ("ranks", "hosts", "expected"),
    [
        (5, "a,b", {"a": 3, "b": 2}),
        (3, "a:2, b:4,", {"a": 2, "b": 1}),
        (2, "a:4,b:4", {"a": 2}),
        (6, "a:3,b:1", {"a": 4, "b": 2}),
        (3, "a,me@b.example,a", {"a": 2, "me@b.example": 1}),
    ],
)
def test_placement(ranks, hosts, expected):
    assert place(ranks, parse_hosts(hosts)) == expected


@pytest.mark.parametrize(
    ("family", "version", "expected"),
    [
        (MPICH, "4.2", "-prepend-rank -hosts a:2,b:1 -bind-to socket -n 3 job"),
        (
            INTEL_MPI,
            "2021.9",
            "-prepend-rank -genv I_MPI_PIN_DOMAIN socket -n 2 -host a job : -n 1 -host b job",
        ),
        (
            OPEN_MPI,
            "5.0.1",
            "--oversubscribe --bind-to package:overload-allowed --output tag --host a:2,b:1 "
            "-x NAME -n 3 job",
        ),
        (
            OPEN_MPI,
            "4.1.4",
            "--oversubscribe --bind-to socket:overload-allowed --tag-output --host a:2,b:1 "
            "-x NAME -n 3 job",
        ),
    ],
)
def test_each_mpi_gets_its_own_words(monkeypatch, family, version, expected):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    mpiexec, options = Mpiexec("mpiexec", family, version), Options(label=True, bind="socket")
    words = mpiexec_command(mpiexec, options, 3, {"a": 2, "b": 1}, ["NAME"], ["job"])
    assert words == ["mpiexec", *expected.split()]


def test_the_users_flag_replaces_the_default(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    options = Options(mpi_args=("--bind-to", "l3cache"))
    words = mpiexec_command(Mpiexec("mpiexec", OPEN_MPI, "5.0"), options, 2, {}, [], ["job"])
    assert " ".join(words[1:]) == "--allow-run-as-root --oversubscribe --bind-to l3cache -n 2 job"


def test_the_launcher_beside_the_library_beats_the_one_on_path(shell):
    on_path = shell.program("mpiexec", "echo 'HYDRA build details: 4.0'")
    beside = shell.write("cluster/bin/mpiexec", "#!/bin/sh\necho 'HYDRA build details: 4.3.1'")
    beside.chmod(0o755)
    library = Library("MVAPICH", "4", "", str(shell.folder / "cluster/lib/libmpi.so.12"))
    found = find_mpiexec(library, {"PATH": str(on_path.parent)})
    assert found == Mpiexec(str(beside), MPICH, "4.3.1")


@pytest.mark.mpi
def test_an_allocation_uses_srun(shell):
    env = {"SLURM_JOB_ID": "1", "SLURM_NTASKS": "512", "SLURM_CPUS_PER_TASK": "4"}
    words = shlex.split(shell.succeed("--dry-run", "report.py", env=env).stdout)
    plugin = "--mpi=pmix" if is_open_mpi() else "--mpi=pmi2"
    assert os.path.basename(words[2]) == "srun"
    assert {"--ntasks=512", "--cpus-per-task=4", "--kill-on-bad-exit=1", plugin} <= set(words)


def test_an_sbatch_file_holds_the_request_and_runs_the_job(shell):
    text = "$(touch pwned)\r\n#SBATCH --mail-user=x\n'"
    shell.write(
        "my jobs/job.toml",
        """
        [launch]
        ranks = 4
        [slurm]
        time = "1-00:00:00"
        gpus_per_node = 4
        exclusive = true
        modules = ["gcc/13"]
        [job]
        script = "../report.py"
        """,
    )
    shell.succeed("-n", "1", "--seed", "3", "--sbatch", "job.sh", "my jobs/job.toml", text, "-x")
    script = (shell.folder / "job.sh").read_bytes().decode()
    directives = [line for line in script.splitlines() if line.startswith("#SBATCH")]
    wanted = ["--time=1-00:00:00", "--gpus-per-node=4", "--exclusive", "--ntasks=1"]
    assert sorted(directives) == sorted(f"#SBATCH {option}" for option in wanted)

    module = shell.program("module", 'echo "module $*"')
    result = shell.run("bash", "job.sh", env={"PATH": f"{module.parent}:{os.environ['PATH']}"})
    assert result.stdout == "module load gcc/13\n", result.stderr
    (report,) = shell.reports()
    assert (report["args"], report["env"]["DISTKIT_SEED"]) == ([text, "-x"], "3")
    assert not (shell.folder / "pwned").exists()


def test_help_and_version_load_nothing_heavy(shell):
    for flag, answer in [("--help", "doctor"), ("--version", "distkit 0.")]:
        result = shell.run(sys.executable, "-X", "importtime", "-m", "distkit", flag)
        assert result.returncode == 0 and answer in result.stdout
        loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
        assert "click" in loaded
        assert not loaded & {"pydantic_core", "mpi4py", "cupy", "h5py", "tqdm"}
