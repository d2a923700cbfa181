"""Profiles. Waits are made by `sleep`, which bounds them from below on any machine."""

import csv
import json
import sys
import time
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

import distkit as dk
from distkit.core.profiling import log, recorder
from distkit.engine.fusion import sizes
from distkit.engine.fusion.expressions import Expression
from support.ranks import ROOT, run, run_script

LATE = """\
import time
import distkit as dk
mesh, x = dk.get_mesh(), dk.ones((300, 300), split=0)
turned = dk.ones((300, 300), split=1)
for step in range(4):
    time.sleep(0.5 * (mesh.rank == 2))
    x.sum()
    x + turned
    x[1:] - x[:-1]
"""


def launch(folder, script, *flags):
    (folder / "train.py").write_text(script)
    return run([sys.executable, "-m", "distkit", "launch", *flags, "train.py"], cwd=folder)


def rows_of(profile, op):
    return [row for row in profile.rows if row["op"] == op]


@pytest.mark.mpi
def test_the_launcher_names_the_late_rank_and_the_realigned_operand(tmp_path):
    done = launch(tmp_path, LATE, "-n", "3", "--profile", "out")
    assert done.returncode == 0, done.stderr
    finding, cause, realigned, layouts, blank, *_ = done.stderr.splitlines()
    assert finding.startswith("others waited ") and finding.endswith(" for rank 2 at train.py:7")
    assert cause.endswith("more in the program's own code before train.py:7")
    assert realigned.startswith("add at train.py:8 realigned an operand 4 times")
    assert ("axis 1" in layouts, blank) == (True, "")
    assert done.stderr.startswith((tmp_path / "out/report.txt").read_text())
    with open(tmp_path / "out/lines.csv") as file:
        added = [row for row in csv.DictReader(file) if row["op"] == "add"]
    # Each rank sends the others two thirds of its 300 x 100 doubles.
    assert [(r["rank"], r["calls"], r["sent"]) for r in added] == [
        (r, "4", "640000") for r in "012"
    ]
    events = json.loads((tmp_path / "out/trace.json").read_text())["traceEvents"]
    assert {e["args"]["name"] for e in events if e["ph"] == "M"} == {"rank 0", "rank 1", "rank 2"}
    assert sum(e["name"] == "sum train.py:7" for e in events) == 12
    picture = ElementTree.parse(tmp_path / "out/timeline.svg").getroot()
    assert "rank 2" in "".join(picture.itertext())
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "lines.csv",
        "report.txt",
        "timeline.svg",
        "trace.json",
    ]


@pytest.mark.mpi
def test_every_rank_gets_all_of_a_blocks_profile(tmp_path):
    script = """
        import time, numpy as np, distkit as dk
        mesh = dk.init()
        with dk.profile("out") as p:
            time.sleep(mesh.rank)
            dk.all_reduce([np.ones(3)])
        assert str(p).startswith("others waited") and "rank 1 at job.py:6" in str(p), p
        assert [row["rank"] for row in p.rows if row["op"] == "all_reduce"] == [0, 1]
    """
    done = run_script(script, tmp_path, 2)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out/trace.json").exists()


def test_a_killed_job_leaves_its_profile(tmp_path):
    script = "import os, time, distkit as dk\nx = dk.ones(3)\ntime.sleep(1.1)\nx.sum()\nos._exit(3)"
    done = launch(tmp_path, script, "--profile", "out")
    assert done.returncode == 3
    assert "own code before train.py:4" in done.stderr


def test_an_earlier_attempts_log_is_not_taken_for_the_last(tmp_path):
    script = """\
import os, sys
if os.environ["DISTKIT_ATTEMPT"] == "1":
    import distkit as dk
    dk.ones(3)
    sys.exit(1)
"""
    done = launch(tmp_path, script, "--profile", "out", "--max-restarts", "1")
    assert done.returncode == 0 and "no profile" in done.stderr, done.stderr


def test_the_launcher_does_not_profile_its_rehearsal(tmp_path):
    np.save(tmp_path / "in.npy", np.arange(4.0))
    job = '[job]\ninput = "in.npy"\noutput = "out.npy"\nsteps = [{op = "exp"}]'
    (tmp_path / "job.toml").write_text(job)
    command = [sys.executable, "-m", "distkit", "launch", "--profile", ".", "--dry-run", "job.toml"]
    done = run(command, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "job.toml"]


def test_should_stop_has_a_row(tmp_path):
    """It is often a step's first collective call, and so the place where ranks wait."""
    done = launch(tmp_path, "import distkit as dk\ndk.should_stop()\n", "--profile", "out")
    assert done.returncode == 0, done.stderr
    assert "train.py,2,should_stop,1," in (tmp_path / "out/lines.csv").read_text()


def test_a_folder_that_cannot_be_made_is_refused_first(tmp_path):
    done = launch(tmp_path, "print('ran')", "--profile", "train.py/out")
    assert (done.returncode, done.stdout) == (2, "")
    assert "cannot write to train.py/out" in done.stderr


def test_each_moment_is_charged_once_and_to_the_users_line():
    x = dk.split_data(np.ones(4), 2).requires_grad_()

    def segment(v):
        time.sleep(0.02)
        return dk.logsumexp(v)

    began = time.perf_counter()
    with dk.profile() as p:
        for _ in range(3):
            dk.recompute(segment, x)
    elapsed = time.perf_counter() - began
    assert {row["op"] for row in p.rows} == {"(own code)", "recompute", "logsumexp", "barrier"}
    (outer,), (inner,) = rows_of(p, "recompute"), rows_of(p, "logsumexp")
    assert (outer["calls"], inner["calls"], inner["file"]) == (3, 3, __file__)
    assert inner["line"] == segment.__code__.co_firstlineno + 2
    assert 0.06 <= outer["compute"] <= sum(row["compute"] for row in p.rows) <= elapsed


def test_peak_memory_sees_a_temporary(tmp_path):
    """In a new process, which has no freed memory to use again."""
    script = """
        import numpy as np, distkit as dk
        x = dk.ones(3, split=0)
        with dk.profile() as p:
            dk.arange(3)
            dk.map_shards(lambda a: a * np.ones(2**24).sum(), x)
        peaks = {row["op"]: row["peak"] for row in p.rows}
        assert 120 < (peaks["map_shards"] - peaks["arange"]) / 2**20 < 140, peaks
    """
    done = run_script(script, tmp_path)
    assert done.returncode == 0, done.stderr


def test_a_long_profile_stays_bounded(monkeypatch, tmp_path):
    monkeypatch.setattr(recorder, "MOST_SPANS", 100)
    monkeypatch.setattr(recorder, "MOST_ROWS", 20)
    x = dk.ones(3)
    with dk.profile(tmp_path) as p:
        for step in range(1000):
            eval(compile("x + 1", f"<cell {step}>", "eval"), {"x": x})
        time.sleep(0.5)
    assert len(p.rows) < 25
    assert sum(row["calls"] for row in rows_of(p, "add")) == 1000
    spans = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(spans) == 102
    assert max(span.get("dur", 0) for span in spans) >= 500_000


def test_the_timeline_keeps_every_second_as_it_grows():
    kept = log.Log(0, 0.0, 1)
    for second in range(500):
        kept.add_time(second, second + 0.75, 0.5, 0.25)
    assert [len(kind) for kind in kept.bins] == [log.BINS] * 2
    assert list(map(sum, kept.bins)) == pytest.approx([250, 125])


def test_profiles_nest_and_end_with_an_error():
    with dk.profile() as outer:
        with pytest.raises(ValueError, match="negative"), dk.profile() as failed:
            dk.ones(-1)
        with dk.profile() as inner:
            dk.zeros(1)
    assert not recorder.recorders
    assert len(rows_of(outer, "ones")) == len(rows_of(outer, "zeros")) == 1
    assert (len(rows_of(inner, "ones")), len(rows_of(inner, "zeros"))) == (0, 1)
    with pytest.raises(RuntimeError, match="no results"):
        failed.save("nowhere")


def test_a_file_name_stays_text():
    with dk.profile() as p:
        eval(compile("dk.ones(1)", "<script>", "eval"))
    assert "<script>" in str(p) and "<script>" not in p._repr_html_()


@pytest.mark.mpi
@pytest.mark.ci_only
def test_the_manuals_example_has_both_flaws_found(tmp_path):
    done = launch(
        tmp_path, (ROOT / "examples/slow_job.py").read_text(), "-n", "2", "--profile", "o"
    )
    assert "for rank 1 at train.py:14" in done.stderr
    assert "add at train.py:15 realigned an operand 10 times" in done.stderr


@pytest.mark.parametrize("finish", ["local", "sum", "numpy"])
def test_deferred_work_is_charged_to_the_lines_that_made_it(finish, monkeypatch):
    """By a clock that only the engine moves on."""
    now, recipe = [0.0], Expression.recipe
    monkeypatch.setattr(recorder, "time", SimpleNamespace(perf_counter=lambda: now[0], time=float))
    monkeypatch.setattr(Expression, "recipe", lambda *a: now.insert(0, now[0] + 6) or recipe(*a))
    with dk.init(["cpu"], num_shards=1, fuse=True, set_default=False):
        x = dk.ones(sizes.LARGE, split=0)
        with dk.profile() as p:
            y = dk.exp(x)
            y = y + 1
            getattr(y, finish)()
            del y  # or the end of the profile would finish it
    charged = {row["op"]: row["compute"] for row in p.rows if row["compute"]}
    assert charged == ({"exp": 2, "add": 2, "sum": 2} if finish == "sum" else {"exp": 3, "add": 3})
    assert rows_of(p, "add")[0]["line"] == rows_of(p, "exp")[0]["line"] + 1
