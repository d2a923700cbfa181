"""`distkit doctor` on a healthy installation, and on broken ones."""

import os
import re
import sys

import pytest

import distkit as dk
from support.ranks import is_open_mpi

pytestmark = pytest.mark.mpi


def doctor(shell, **env):
    """The exit status, and each finding's level and text by topic."""
    result = shell.run(shell.executable, "doctor", env=env)
    assert "Traceback" not in result.stderr
    findings = {}
    for level, topic, text in re.findall(r"^(\w+) {2,}(.{15})(.*(?:\n .*)*)", result.stdout, re.M):
        findings.setdefault(topic.strip(), []).append(f"{level}: {text}")
    return result.returncode, findings


def test_a_healthy_installation_with_a_stray_launcher(shell):
    ours, banner = ("Open MPI", "HYDRA 4.1") if is_open_mpi() else ("MPICH", "(Open MPI) 4.1")
    stray = shell.program("mpiexec", f"echo '{banner}'")
    status, found = doctor(shell, PATH=f"{stray.parent}:{os.environ['PATH']}")
    assert status == 0, found
    assert sys.prefix in found["Python"][0]
    assert found["CPU kernel"] == [f"ok: {dk.cpu_kernel()}"]
    assert found["MPI library"][0].startswith(f"ok: {ours}")
    matching, other = found["Launcher"]
    assert matching.startswith(f"ok: {ours}")
    assert other.startswith("note:") and str(stray) in other and "Fix:" in other
    assert found["Exchange"][0].startswith("ok: 2 ranks")
    assert {"BLAS threads", "GPU", "NCCL", "CUDA-aware MPI"} <= set(found)


def test_no_library(shell):
    status, found = doctor(shell, MPI4PY_LIBMPI="/no/such/libmpi.so")
    assert status == 1
    assert re.match(r"PROBLEM: .*/no/such/libmpi.so.*\n +Fix: .*\[mpich\]", found["MPI library"][0])


def test_ranks_that_cannot_start(shell):
    shell.write(
        "site/sitecustomize.py",
        "import os, sys\nif 'DISTKIT_DEVICES' in os.environ and "
        "'-m' in sys.argv:\n    os.write(2, b'no network\\n')\n    os._exit(3)\n",
    )
    status, found = doctor(shell, PYTHONPATH=str(shell.folder / "site"))
    assert status == 1
    assert re.match(r"PROBLEM: .*no network.*Fix:", found["Exchange"][0], re.S)


def test_an_unbuilt_clone_in_the_current_folder_is_left_alone(shell):
    (shell.folder / "distkit").mkdir()
    (shell.folder / "distkit/__init__.py").write_text("raise ImportError('not built')")
    status, found = doctor(shell)
    assert status == 0, found
    assert found["Exchange"][0].startswith("ok: 2 ranks")
