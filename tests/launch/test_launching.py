"""Scripts, modules and job files on real ranks."""

import os
import sys

import pytest

from support.ranks import is_open_mpi

pytestmark = pytest.mark.mpi

AWKWARD = [
    *(":", "", " two  words ", "$(touch pwned)", "`touch pwned`; *", "'\"\\", "a\nb", "é€"),
    *("-n", "5", "--help", "--", "--dry-run", "-m", "--mca", "--map-by", "--gmca", "literal=:"),
]
CORES = len(os.sched_getaffinity(0))


def test_ranks_form_one_world_without_the_venv_on_path(shell):
    shell.write("world.py", "from mpi4py.MPI import COMM_WORLD as w; print(w.allreduce(w.rank))")
    result = shell.succeed("-n", "3", "world.py", env={"PATH": "/usr/bin:/bin"})
    assert result.stdout == "3\n" * 3


def test_arguments_and_variables_arrive_untouched(shell):
    shell.write(
        "job.toml",
        """
        [env]
        TEXT = "$(touch pwned) 'a' ; \\"b\\" :\\n#SBATCH"
        NUMBER = 4
        [job]
        script = "report.py"
        args = ["--version", 3.10, 7]
        """,
    )
    for report in shell.report("-n", "2", "job.toml", *AWKWARD):
        assert report["args"] == ["--version", "3.10", "7", *AWKWARD]
        assert report["env"]["TEXT"] == "$(touch pwned) 'a' ; \"b\" :\n#SBATCH"
        assert report["env"]["NUMBER"] == "4"
    assert not (shell.folder / "pwned").exists()


def test_dry_run_prints_a_command_that_can_be_pasted(shell):
    shell.write("it's here/job.toml", '[job]\nscript = "../report.py"\nworkdir = "."')
    words = ["-n", "2", "--seed", "5", "--dry-run", "it's here/job.toml", *AWKWARD]
    command = shell.succeed(*words).stdout
    assert shell.reports() == []
    assert shell.run("sh", "-c", command).returncode == 0
    seen = [(it["args"], it["env"]["DISTKIT_SEED"], it["cwd"]) for it in shell.reports()]
    assert seen == [(AWKWARD, "5", str(shell.folder / "it's here"))] * 2


def test_modules(shell):
    reports = shell.report("-n", "2", "-m", "report", "-n", "x")
    assert [(it["name"], it["args"]) for it in reports] == [("__main__", ["-n", "x"])] * 2
    shell.write("jobs/package/inner.py", "print('inner ran')")
    shell.write("jobs/job.toml", '[job]\nmodule = "package.inner"')
    assert shell.succeed("jobs/job.toml").stdout == "inner ran\n"


def test_a_script_imports_its_neighbours_and_spawns_workers(shell):
    shell.write("code/errors.py", "VALUE = 6")
    shell.write(
        "code/main.py",
        """
        import multiprocessing, errors
        def double(x): return 2 * x
        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(double, [errors.VALUE]))
        """,
    )
    assert shell.succeed("-n", "2", "code/main.py").stdout == "[12]\n" * 2


def test_one_rank_needs_no_mpi(shell):
    (report,) = shell.report("report.py", env={"MPI4PY_LIBMPI": "/no/such/libmpi.so"})
    assert not report["mpi"] and not {"PMI_RANK", "OMPI_COMM_WORLD_RANK"} & set(report["env"])


def test_flags_beat_the_file_which_beats_the_environment(shell):
    shell.write(
        "job.toml",
        """
        [launch]
        ranks = 2
        devices = ["cpu", "cpu"]
        seed = 7
        num_shards = 8
        check = "values"
        [env]
        SHARED = "file"
        [job]
        script = "report.py"
        """,
    )
    env = {"DISTKIT_SEED": "9", "DISTKIT_NUM_SHARDS": "9", "DISTKIT_TIMEOUT": "9", "SHARED": "9"}
    names = [f"DISTKIT_{name}" for name in ("DEVICES", "SEED", "NUM_SHARDS", "CHECK", "TIMEOUT")]

    def settings(*flags):
        reports = shell.report(*flags, "job.toml", env=env)
        return [[report["env"][name] for name in [*names, "SHARED"]] for report in reports]

    assert settings() == [["cpu,cpu", "7", "8", "values", "9", "file"]] * 2
    defaults = ["-n", "1", "--devices", "cpu", "--seed", "0", "--check", "calls"]
    assert settings(*defaults) == [["cpu", "0", "8", "calls", "9", "file"]]


@pytest.mark.parametrize(
    ("flags", "env", "expected"),
    [
        (["-n", "2"], {}, [max(1, CORES // 2)] * 2),
        (["-n", "1"], {}, [CORES] * 2),
        (["-n", "2"], {"OMP_NUM_THREADS": "5"}, [5, 5]),
        (["-n", "2"], {"OPENBLAS_NUM_THREADS": "5"}, [max(1, CORES // 2), 5]),
        (["-n", "2", "--threads", "3"], {"OMP_NUM_THREADS": "5"}, [3, 3]),
    ],
)
def test_threads_are_capped_unless_the_user_set_them(shell, flags, env, expected):
    reports = shell.report(*flags, "report.py", env=env)
    seen = [[int(it["env"][f"{x}_NUM_THREADS"]) for x in ("OMP", "OPENBLAS")] for it in reports]
    assert seen == [expected] * int(flags[1])
    assert all(report["cores"] == CORES for report in reports)


def test_binding(shell):
    reports = shell.report("-n", "2", "--bind", "core", "report.py")
    with open("/sys/devices/system/cpu/cpu0/topology/thread_siblings") as file:
        per_core = int(file.read().replace(",", ""), 16).bit_count()
    assert [report["cores"] for report in reports] == [min(CORES, per_core)] * 2


@pytest.mark.skipif(CORES > 64, reason="starts more ranks than cores")
@pytest.mark.parametrize("threads", [["--threads", "1"], []])
def test_binding_more_ranks_than_cores(shell, threads):
    reports = shell.report("-n", CORES + 1, "--bind", "core", *threads, "report.py")
    assert len(reports) == CORES + 1


def test_rank0_only_drops_the_others_output_but_not_their_errors(shell):
    shell.write("talk.py", "import sys; print('said'); print('complained', file=sys.stderr)")
    done = shell.succeed("-n", "2", "--rank0-only", "talk.py")
    assert (done.stdout, done.stderr.count("complained")) == ("said\n", 2)


def test_lines_are_whole_labelled_and_not_held_back(shell):
    shell.write(
        "talk.py",
        """
        import os
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        for line in range(100):
            print("rank", rank, "line", line)
        MPI.Finalize()
        os._exit(0)  # drops whatever Python still buffers
        """,
    )
    lines = shell.succeed("-n", "2", "--label", "talk.py").stdout.splitlines()
    lines = [line.replace(">: ", ">:") for line in lines]  # Open MPI 4 has no space there
    label = "[1,{}]<stdout>:" if is_open_mpi() else "[{}] "
    expected = [f"{label.format(r)}rank {r} line {line}" for r in (0, 1) for line in range(100)]
    assert sorted(lines) == sorted(expected)


def test_a_rank_that_skips_its_clean_up_does_not_cut_the_others_short(shell):
    shell.write(
        "hasty.py",
        """
        import os, time
        from mpi4py import MPI
        rank = MPI.COMM_WORLD.rank
        MPI.Finalize()
        time.sleep(0.1 * rank)
        print("done", rank)
        os._exit(0)
        """,
    )
    assert "done 1" in shell.succeed("-n", "2", "hasty.py").stdout


def test_logs_per_rank(shell):
    shell.write(
        "talk.py",
        """
        import os
        from mpi4py.MPI import COMM_WORLD as world
        print("out", world.rank)
        os.write(2, b"err")
        """,
    )
    result = shell.succeed("-n", "2", "--log-dir", "my logs/%r", "talk.py")
    logs = {path.name: path.read_text() for path in (shell.folder / "my logs/%r").iterdir()}
    assert logs == {"rank-0.log": "out 0\nerr", "rank-1.log": "out 1\nerr"}
    assert result.stdout == ""


@pytest.mark.parametrize("source", ["flag", "file"])
def test_two_simulated_hosts(shell, source):
    if is_open_mpi():
        pytest.skip("simulated hosts need Hydra's fork launcher")
    shell.write(
        "nodes.py",
        """
        import os, distkit as dk
        from mpi4py import MPI
        total = dk.arange(10, split=0).sum().item()
        node = MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)
        print(dk.get_mesh().rank, node.size, total, os.environ["GREETING"])
        """,
    )
    hostfile = "\ufeff# ours\r\n127.0.0.1 slots=2\r\n\r\n127.0.0.2:1 # small\r\n"
    shell.write("jobs/hosts.txt", hostfile if source == "file" else "127.0.0.9")
    shell.write(
        "jobs/job.toml",
        '[launch]\nhostfile = "hosts.txt"\n[env]\nGREETING = "a b"\n[job]\nscript = "../nodes.py"',
    )
    flags = ["--hosts", "127.0.0.1:2,127.0.0.2"] if source == "flag" else []
    lines = shell.succeed(*flags, "jobs/job.toml").stdout.splitlines()
    assert sorted(lines) == ["0 2 45 a b", "1 2 45 a b", "2 1 45 a b"]


def test_this_host_by_name_with_more_ranks_than_slots(shell):
    shell.write("job.toml", '[env]\nGREETING = "hi"\n[job]\nscript = "report.py"')
    reports = shell.report("-n", "3", "--hosts", "localhost:2", "job.toml")
    assert [report["env"]["GREETING"] for report in reports] == ["hi"] * 3


def test_a_rank_can_launch_a_job_of_its_own(shell):
    shell.write("inner.py", "import distkit as dk; print('inner of', dk.get_mesh().num_ranks)")
    shell.write(
        "outer.py",
        """
        import subprocess, sys, distkit as dk
        if dk.get_mesh().rank == 0:
            subprocess.run([sys.executable, "-m", "distkit", "launch", "inner.py"], check=True)
        """,
    )
    assert shell.succeed("-n", "2", "outer.py").stdout == "inner of 1\n"


def test_another_mpis_launcher_on_path_is_passed_over_and_refused_if_named(shell):
    banner = "HYDRA build details: 4.1" if is_open_mpi() else "mpiexec (Open MPI) 4.1"
    other = shell.program("mpiexec", f"echo '{banner}'")
    env = {"PATH": f"{other.parent}:{os.environ['PATH']}"}
    assert shell.succeed("-n", "2", "--dry-run", "report.py", env=env).stdout.count(
        f"{sys.prefix}/bin/mpiexec "
    )
    shell.refuse("-n", "2", "--mpiexec", other, "report.py", says=["MPICH", "Open MPI", "Fix:"])


def test_fusion_is_turned_off_by_the_job_file_and_on_again_by_the_flag(shell):
    shell.write("fuse.py", "import distkit as dk; print(dk.get_mesh().fuse)")
    shell.write("job.toml", '[launch]\nfuse = false\n[job]\nscript = "fuse.py"')
    assert shell.succeed("job.toml").stdout == "False\n"
    assert shell.succeed("--fuse", "job.toml").stdout == "True\n"
