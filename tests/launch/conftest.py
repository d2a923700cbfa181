import json
import os
import sys
import textwrap
from pathlib import Path

import pytest

from distkit.launch.supervision.rank import THREAD_VARIABLES
from support import ranks

LAUNCHER_SETS = (*THREAD_VARIABLES, "PYTHONUNBUFFERED")
REPORT = """
    import json, os, sys
    rank = int(os.getenv("PMI_RANK") or os.getenv("OMPI_COMM_WORLD_RANK") or 0)
    found = dict(rank=rank, args=sys.argv[1:], env=dict(os.environ), cwd=os.getcwd(), name=__name__)
    found.update(cores=len(os.sched_getaffinity(0)), mpi="mpi4py" in sys.modules)
    with open(os.path.join(os.environ["REPORTS"], f"report-{rank}.json"), "w") as file:
        json.dump(found, file)
"""


class Shell:
    """Runs the installed `distkit` command in a scratch folder."""

    executable = Path(sys.executable).with_name("distkit")

    def __init__(self, folder):
        self.folder = folder
        self.write("report.py", REPORT)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def program(self, name, body):
        """A stand-in executable, in the folder's bin/."""
        path = self.write(f"bin/{name}", f"#!/bin/sh\n{body}\n")
        path.chmod(0o755)
        return path

    def run(self, *command, env=None):
        env = {"REPORTS": str(self.folder), **(env or {})}
        unset = [word for name in LAUNCHER_SETS if name not in env for word in ("-u", name)]
        return ranks.run(["env", *unset, *command], env=env, cwd=self.folder, timeout=180)

    def launch(self, *words, env=None):
        return self.run(self.executable, "launch", *words, env=env)

    def succeed(self, *words, env=None):
        result = self.launch(*words, env=env)
        assert result.returncode == 0, result.stdout + result.stderr
        return result

    def reports(self):
        """What the ranks of report.py saw, in rank order."""
        paths = sorted(self.folder.glob("report-*.json"))
        found = [json.loads(path.read_text()) for path in paths]
        for path in paths:
            path.unlink()
        return found

    def report(self, *words, env=None):
        self.succeed(*words, env=env)
        return self.reports()

    def refuse(self, *words, says, env=None):
        """Expect one short message that holds all of `says`, and every file left as it was."""
        before = self._files()
        result = self.launch(*words, env=env)
        assert result.returncode == 2, result.stdout + result.stderr
        for part in says:
            assert part in result.stderr, result.stderr
        assert "Traceback" not in result.stderr
        assert len(result.stderr.splitlines()) <= 5 and len(result.stderr) < 1500, result.stderr
        assert result.stdout == ""
        assert self._files() == before

    def _files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}


@pytest.fixture
def shell(tmp_path, monkeypatch):
    for name in os.environ:
        if name.startswith("SLURM_"):
            monkeypatch.delenv(name)
    return Shell(tmp_path)
