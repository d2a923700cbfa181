"""Choosing a CPU path, and the AVX-512 path on processors that lack it."""

import importlib.util
import shlex
import subprocess
import sysconfig
import threading

import numpy as np
import pytest

from distkit.engine.kernels import _random, cpu
from support.ranks import ROOT

choose = cpu.cpu_kernel.__wrapped__

# The AVX-512 path's own source, with 512-bit vectors that the compiler lowers to AVX2. Its one
# intrinsic is replaced by its definition.
EMULATED = """
#include "dispatch.h"
#undef TARGET_AVX512
#define TARGET_AVX512 TARGET_AVX2
#define _mm512_mul_epu32(a, b) (((vector)(a) & 0xFFFFFFFFu) * ((vector)(b) & 0xFFFFFFFFu))
#include "random_module.c"
"""


def test_the_fastest_path_is_the_default(monkeypatch):
    monkeypatch.delenv(cpu.OVERRIDE, raising=False)
    assert choose() == _random.paths()[0]
    assert _random.paths()[-1] == "portable"


@pytest.mark.parametrize("path", _random.paths())
def test_the_environment_can_name_a_path(monkeypatch, path):
    monkeypatch.setenv(cpu.OVERRIDE, path)
    assert choose() == path


def test_an_unknown_path_is_an_error(monkeypatch):
    monkeypatch.setenv(cpu.OVERRIDE, "neon")
    with pytest.raises(ValueError, match=r"DISTKIT_CPU_KERNEL='neon'.*portable"):
        choose()
    with pytest.raises(ValueError, match="no kernel path 'neon'"):
        _random.philox("neon", 0, 0, 0)


@pytest.mark.skipif(len(_random.paths()) < 2, reason="only the portable path runs here")
def test_a_path_with_other_bits_is_passed_over(monkeypatch):
    fastest, second = _random.paths()[:2]
    correct = _random.normal64

    def one_bit_off(path, out, *arguments):
        correct(path, out, *arguments)
        out[-1] ^= path == fastest

    monkeypatch.delenv(cpu.OVERRIDE, raising=False)
    monkeypatch.setattr(_random, "normal64", one_bit_off)
    with pytest.warns(RuntimeWarning, match=f"{fastest} kernels give other bits"):
        assert choose() == second


@pytest.mark.skipif(_random.paths()[0] != "avx2", reason="for processors with AVX2 alone")
def test_the_avx512_path_gives_the_same_bits_when_emulated(tmp_path, monkeypatch):
    source, library = tmp_path / "emulated.c", tmp_path / "emulated.so"
    source.write_text(EMULATED)
    flags = ["-O1", "-ffp-contract=off", "-D__builtin_cpu_supports(name)=1", "-shared", "-fPIC"]
    includes = [f"-I{sysconfig.get_path('include')}", f"-I{ROOT / 'ops' / 'kernels'}"]
    compiler = shlex.split(sysconfig.get_config_var("CC"))
    subprocess.run([*compiler, *flags, *includes, source, "-o", library, "-lm"], check=True)
    spec = importlib.util.spec_from_file_location("_random", library)

    expected = cpu._sample("portable")
    monkeypatch.setattr(cpu, "_random", importlib.util.module_from_spec(spec))
    assert cpu._sample("avx512") == expected


def test_other_threads_run_during_a_fill():
    out = np.zeros(2**24)
    arguments = ("portable", out, 0, 0, 0, out.size, 0, 0.0, 1.0, 1.0, 1.0)
    filler = threading.Thread(target=_random.normal64, args=arguments)
    filler.start()
    seen_half_done = False
    while filler.is_alive() and not seen_half_done:
        seen_half_done = out[[0, -1]].tolist() == [1, 0]
    filler.join()
    assert seen_half_done


def test_buffers_that_cannot_be_filled_are_refused():
    def fill(out, run):
        _random.bits("portable", out, 0, 0, 0, run, run)

    with pytest.raises(ValueError, match="whole rows"):
        fill(np.zeros(7, np.uint64), 2)
    with pytest.raises(ValueError, match="not aligned"):
        fill(np.zeros(17, np.uint8)[1:], 2)
    with pytest.raises(TypeError, match="read-write"):
        fill(np.zeros(8, np.uint64)[::2], 2)
