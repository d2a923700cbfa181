"""The package installs as a user would install it, and then runs a job from anywhere."""

import os
import platform
import re
import sys
import zipfile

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


def install_and_run(requirement, folder, path):
    """pip and the job have `path` as their PATH."""
    venv, work = folder / "venv", folder / "work"
    succeed(sys.executable, "-m", "venv", venv)
    succeed(venv / "bin/pip", "install", requirement, cwd=folder, env={"PATH": path})
    work.mkdir()
    signal = np.arange(20.0)
    np.save(work / "signal.npy", signal)
    (work / "job.toml").write_text(JOB)

    bare = ["env", "-i", f"PATH={path}", f"HOME={folder}"]
    succeed(*bare, venv / "bin/distkit", "launch", "job.toml", cwd=work)
    noise = np.load(work / "windows.npy") - np.lib.stride_tricks.sliding_window_view(signal, 4)
    assert 0 < np.abs(noise).max() < 0.01

    # The C extensions and the header that NVRTC compiles must have come along.
    where = "import distkit.engine.kernels as kernels; print(kernels.__path__[0])"
    kernels = folder / succeed(*bare, venv / "bin/python", "-c", where, cwd=work).strip()
    assert kernels.is_relative_to(venv)
    assert {".h", ".cu"} <= {path.suffix for path in kernels.iterdir()}
    built = {path.name.split(".")[0] for path in kernels.glob("*.so")}
    assert built == {"_norm", "_picking", "_product", "_random", "_serial", "_sweep", "_window"}


def sources_of(checkout):
    """The paths that the package's files have once they are installed."""
    names = succeed("git", "ls-files", "distkit", "ops", "launch", cwd=checkout).split()
    files = [name for name in names if not (checkout / name).is_symlink()]
    return {name if name.startswith("distkit/") else f"distkit/{name}" for name in files}


def test_the_wheel_is_whole_and_needs_no_compiler(tmp_path):
    source = tmp_path / "source"
    succeed("git", "clone", "--quiet", ROOT, source)
    succeed("make", "wheel", cwd=source)
    (wheel,) = (source / "dist").glob("*.whl")
    assert "-cp311-abi3-" in wheel.name and f"manylinux_2_17_{platform.machine()}" in wheel.name

    with zipfile.ZipFile(wheel) as archive:
        packed = set(archive.namelist())
        libraries = {name for name in packed if name.endswith(".so")}
        assert not [name for name in libraries if bytes(source) in archive.read(name)]
    expected = {re.sub(r"(\w+)_module\.c$", r"_\1.abi3.so", name) for name in sources_of(source)}
    assert not expected - packed

    no_programs = tmp_path / "empty"
    no_programs.mkdir()
    install_and_run(f"{wheel}[mpich]", tmp_path, str(no_programs))


def test_a_git_url(tmp_path):
    # The pip that comes with Python 3.11 refuses a URL that names no host.
    url = ROOT.as_uri().replace("file://", "git+file://localhost", 1)
    install_and_run(f"distkit[mpich] @ {url}", tmp_path, os.environ["PATH"])
