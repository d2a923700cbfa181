"""`--log-dir` and `--profile` lose nothing of another run, and mix nothing in."""

import pytest

import distkit as dk
from support.ranks import running

PROFILE = ["lines.csv", "report.txt", "timeline.svg", "trace.json"]


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_text() for path in files}


def test_earlier_logs_and_profiles_move_aside_together(shell):
    with dk.profile(shell.folder / "out"):
        dk.zeros(1)
    for name in ("rank-0.log", "rank-1.log", "notes.txt"):
        shell.write(f"out/{name}", "old")
    before = texts(shell.folder / "out")
    shell.write("job.py", "import distkit as dk; print(dk.ones(1).size)")
    shell.succeed("--log-dir", "out", "--profile", "out", "job.py")
    after = texts(shell.folder / "out")
    assert after.pop("notes.txt") == before.pop("notes.txt")
    assert {name: after.pop(f"earlier-1/{name}") for name in before} == before
    assert after.pop("rank-0.log") == "1\n"
    assert sorted(after) == PROFILE and ",zeros," not in after["lines.csv"]


def test_two_jobs_at_once_keep_their_logs_apart(shell):
    script = """
        import os, sys, time
        print(sys.argv[1])
        while not os.path.exists(sys.argv[1]):
            time.sleep(0.01)
    """
    shell.write("job.py", script)
    log = shell.folder / "out/rank-0.log"
    with running(
        [shell.executable, "launch", "--log-dir", "out", "job.py", "go"], shell.folder
    ) as first:
        first.wait_until(lambda: log.exists() and log.read_text())
        assert "out/run-1" in shell.succeed("--log-dir", "out", "job.py", ".").stderr
        (shell.folder / "go").touch()
        assert first.wait(60) == 0
    assert texts(shell.folder / "out") == {"rank-0.log": "go\n", "run-1/rank-0.log": ".\n"}


def test_the_launcher_refuses_to_profile_onto_a_foreign_file(shell):
    shell.write("out/report.txt", "mine")
    shell.refuse("--profile", "out", "report.py", says=["report.txt", "another folder"])


def test_a_report_that_the_job_writes_stays(shell):
    shell.write("job.py", "import distkit as dk; dk.ones(1); open('report.txt', 'w').write('mine')")
    assert "run-1/timeline.svg" in shell.succeed("--profile", ".", "job.py").stderr
    assert (shell.folder / "report.txt").read_text() == "mine"
    assert sorted(texts(shell.folder / "run-1")) == PROFILE


@pytest.mark.parametrize("name", PROFILE)
def test_a_block_refuses_a_foreign_file(shell, name):
    shell.write(f"out/{name}", "mine")
    with pytest.raises(FileExistsError, match=name), dk.profile(shell.folder / "out"):
        pytest.fail("the block ran")
    with dk.profile() as profile:
        pass
    with pytest.raises(FileExistsError, match=name):
        profile.save(shell.folder / "out")
    assert texts(shell.folder / "out") == {name: "mine"}
