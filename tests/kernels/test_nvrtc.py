"""Every CUDA kernel compiles. NVRTC needs no GPU."""

import re
from importlib.resources import files

import numpy as np
import pytest

from distkit.engine.fusion import gpu, steps
from distkit.engine.kernels import cuda

nvrtc = pytest.importorskip("cupy.cuda").nvrtc

FILES = sorted(f.name for f in files("distkit.engine.kernels").iterdir() if f.name.endswith(".cu"))


def compile_file(filename, arch, read):
    program = nvrtc.createProgram(cuda.source(filename), filename, [], [])
    try:
        # CuPy always appends -ftz=true.
        nvrtc.compileProgram(program, [*cuda.OPTIONS, f"-arch={arch}", "-ftz=true"])
        assert not nvrtc.getProgramLog(program).strip(), "warnings"
        return read(program)
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(program))
    finally:
        nvrtc.destroyProgram(program)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("filename", FILES)
def test_every_kernel_compiles(filename, arch):
    binary = compile_file(filename, arch, nvrtc.getCUBIN)
    assert binary.startswith(b"\x7fELF")
    for name in re.findall(r"__global__ void (\w+)", cuda.source(filename)):
        assert name.encode() in binary


@pytest.fixture(scope="module")
def random_ptx():
    return compile_file("random.cu", "compute_80", nvrtc.getPTX).decode()


def test_random_kernels_round_every_operation_correctly(random_ptx):
    """An operation marked .rn is correctly rounded, and the assembler may not fuse it."""
    random_ptx += compile_file("variates.cu", "compute_80", nvrtc.getPTX).decode()
    arithmetic = re.findall(r"\b(?:add|sub|mul|mad|fma|div|sqrt|rcp)\.[\w.]*f(?:32|64)", random_ptx)
    assert {"fma.rn.f64", "sqrt.rn.f64", "div.rn.f64"} <= set(arithmetic)
    assert [op for op in arithmetic if ".rn." not in op] == []
    assert ".approx" not in random_ptx


def test_random_kernels_store_whole_blocks_and_keep_to_registers(random_ptx):
    assert re.search(r"st(\.global)?\.v4\.[fb]32", random_ptx)
    assert re.search(r"st(\.global)?\.v2\.[fb]64", random_ptx)
    assert ".local" not in random_ptx


def chain_ptx(program, forms):
    code = nvrtc.createProgram(gpu.source(tuple(program), forms, 2, True), "chain.cu", [], [])
    try:
        nvrtc.compileProgram(code, ["-arch=compute_80", "-ftz=true"])
        return nvrtc.getPTX(code).decode()
    except nvrtc.NVRTCError:
        pytest.fail(nvrtc.getProgramLog(code))
    finally:
        nvrtc.destroyProgram(code)


@pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")])
def test_chains_compile_and_do_not_contract(dtype):
    def step(ufunc):
        return steps.ufunc_step(ufunc, (dtype,) * ufunc.nin, True)

    ptx = chain_ptx([(step(np.multiply), -1, -2), (step(np.add), 0, -2)], ("flat",) * 3)
    assert "mul.rn" in ptx
    assert "fma" not in ptx
    ufuncs = {f for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1}
    found = [step(f) for f in ufuncs if not f.signature]
    usable = [s for s in found if s and gpu.formula(s) and s.inputs[0] == dtype]
    assert len(usable) > 40
    program = [(s, *(-1, -2)[: len(s.inputs)]) for s in usable]
    assert ".entry chain" in chain_ptx(program, ("strided", "number", "flat"))
