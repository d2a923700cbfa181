"""The package installs as a user would install it, and then runs a job from anywhere."""

import sys

import numpy as np
import pytest

from support.ranks import ROOT, run

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

JOB = """
[launch]
ranks = 2
seed = 0

[job]
input = "signal.npy"
output = "windows.npy"

[[job.steps]]
op = "normal"
std = 0.001

[[job.steps]]
op = "unfold"
axis = 0
size = 4
"""


def succeed(*command, **options):
    result = run(command, timeout=600, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def install_and_run(requirement, folder):
    venv, work = folder / "venv", folder / "work"
    succeed(sys.executable, "-m", "venv", venv)
    succeed(venv / "bin/python", "-m", "pip", "install", requirement, cwd=folder)
    work.mkdir()
    signal = np.arange(20.0)
    np.save(work / "signal.npy", signal)
    (work / "job.toml").write_text(JOB)

    bare = ["env", "-i", "PATH=/usr/bin:/bin", f"HOME={folder}"]
    succeed(*bare, venv / "bin/distkit", "launch", "job.toml", cwd=work)
    noise = np.load(work / "windows.npy") - np.lib.stride_tricks.sliding_window_view(signal, 4)
    assert 0 < np.abs(noise).max() < 0.01

    # The C extensions and the header that NVRTC compiles must have come along.
    where = "import distkit.engine.kernels as kernels; print(kernels.__path__[0])"
    kernels = folder / succeed(*bare, venv / "bin/python", "-c", where, cwd=work).strip()
    assert kernels.is_relative_to(venv)
    assert {".h", ".cu"} <= {path.suffix for path in kernels.iterdir()}
    built = {path.name.split(".")[0] for path in kernels.glob("*.so")}
    assert built == {"_product", "_random", "_sweep", "_window"}


def test_a_wheel_built_from_the_sdist(tmp_path):
    succeed("git", "clone", "--quiet", ROOT, tmp_path / "source")
    # With no flag, `build` makes the sdist, and then the wheel from it.
    succeed(sys.executable, "-m", "build", "--outdir", "dist", "source", cwd=tmp_path)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    install_and_run(f"{wheel}[mpich]", tmp_path)


def test_a_git_url(tmp_path):
    # The pip that comes with Python 3.11 refuses a URL that names no host.
    url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    install_and_run(f"distkit[mpich] @ {url}", tmp_path)
