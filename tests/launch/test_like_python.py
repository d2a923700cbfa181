"""A script cannot tell the launcher from `python`, nor, with --torch-env, from torchrun."""

import py_compile
import sys
import zipapp

import pytest

MAIN = """
import atexit, pickle, sys
class Point: pass
@atexit.register
def save():
    print(type(pickle.loads(pickle.dumps(Point()))) is Point, sys.argv, sys.path[0])
print(sorted(globals()), __file__, __spec__ and __spec__.name, __package__, type(__loader__))
"""


@pytest.mark.parametrize("target", ["app/__main__.py", "app", "app.pyz", "app.pyc", "-m"])
def test_main_is_the_script_to_the_end(shell, target):
    source = shell.write("app/__main__.py", MAIN)
    zipapp.create_archive(source.parent, shell.folder / "app.pyz")
    py_compile.compile(source, shell.folder / "app.pyc")
    words = ["-m", "app", "x"] if target == "-m" else [shell.folder / target, "x"]
    expected = shell.run(sys.executable, *words)
    assert "True" in expected.stdout
    result = shell.succeed(*words)
    assert (result.stdout, result.stderr) == (expected.stdout, "")


@pytest.mark.mpi
def test_only_rank_0_has_input(shell):
    shell.write("job.py", "import os, sys; print(os.environ['RANK'], repr(sys.stdin.readline()))")
    command = 'echo hello | "$0" launch -n 3 --torch-env job.py'
    result = shell.run("sh", "-c", command, shell.executable)
    assert sorted(result.stdout.splitlines()) == ["0 'hello\\n'", "1 ''", "2 ''"]


@pytest.mark.mpi
def test_torch_variables(shell):
    names = "RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR"
    envs = [report["env"] for report in shell.report("-n", "2", "--torch-env", "report.py")]
    seen = [[env[name] for name in names] for env in envs]
    assert seen == [[rank, rank, "2", "2", "127.0.0.1"] for rank in "01"]
    assert envs[0]["MASTER_PORT"] == envs[1]["MASTER_PORT"]
    (chosen,) = shell.report("--torch-env", "report.py", env={"MASTER_PORT": "1234"})
    assert (chosen["env"]["MASTER_PORT"], chosen["env"]["WORLD_SIZE"]) == ("1234", "1")
    assert not {*names, "DISTKIT_LAUNCHER"} & set(shell.report("report.py")[0]["env"])


@pytest.mark.mpi
@pytest.mark.ci_only
def test_a_torchrun_script(shell):
    pytest.importorskip("torch")
    shell.write(
        "job.py",
        """
        import torch, torch.distributed as dist
        dist.init_process_group("gloo")
        total = torch.tensor(dist.get_rank() + 1)
        dist.all_reduce(total)
        print(total.item())
        dist.destroy_process_group()
        """,
    )
    result = shell.succeed("-n", "2", "--torch-env", "job.py", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert result.stdout.splitlines().count("3") == 2
