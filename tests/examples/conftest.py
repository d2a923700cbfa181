import re
import runpy
import sys

import pytest

import distkit as dk
from support.ranks import ROOT, run


class Output(str):
    def numbers(self, start):
        """The numbers in the line that begins with `start`, after those words."""
        (rest,) = re.findall(rf"^{start}(.*)$", self, re.MULTILINE)
        return [float(word) for word in re.findall(r"-?\d+(?:\.\d+)?(?:e[-+]\d+)?", rest)]


@pytest.fixture
def launch(tmp_path):
    """Run an example from its job file, in a new folder, and return what it printed."""

    def launch(name, *args, ranks=None, fails=False):
        flags = ["-n", ranks] if ranks else []
        job = ROOT / "configs" / f"{name}.toml"
        done = run([sys.executable, "-m", "distkit", "launch", *flags, job, *args], cwd=tmp_path)
        assert bool(done.returncode) == fails, done.stdout + done.stderr
        if not fails:
            assert "100%" in done.stderr  # the progress bar
            assert (tmp_path / "out" / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        return Output(done.stdout)

    return launch


@pytest.fixture
def example(monkeypatch):
    """Load an example's functions into this process, on a mesh of five shards."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    dk.init(num_shards=5, seed=0)
    yield lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    dk.init()
