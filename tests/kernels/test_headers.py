"""The C code declares what it calls, also on processors without x86's headers."""

import shlex
import subprocess
import sysconfig

import pytest

from support.ranks import ROOT


@pytest.mark.parametrize(
    "source", ["distkit/engine/fusion/engine_module.c", "distkit/engine/kernels/window_module.c"]
)
def test_allocation_is_declared_without_the_intrinsics(source, tmp_path):
    (tmp_path / "immintrin.h").touch()  # the real one includes stdlib.h
    flags = [
        "-M",
        "-DPy_LIMITED_API=0x030B0000",
        "-I",
        tmp_path,
        "-I",
        sysconfig.get_path("include"),
    ]
    words = [*shlex.split(sysconfig.get_config_var("CC")), *flags, ROOT / source]
    assert "/stdlib.h" in subprocess.run(words, capture_output=True, text=True, check=True).stdout
