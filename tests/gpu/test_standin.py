"""The stand-in offers nothing that the installed CuPy lacks, and refuses what it should."""

import functools
import inspect
import json
import pkgutil
import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from gpu.simulated import assert_passed, stand_in

from distkit.core.devices import scatter, searching
from distkit.core.devices.arrays import is_unshared
from support.ranks import run_python, run_script

cupy = pytest.importorskip("cupy")
NCCL = "cupy.cuda.nccl."


@pytest.fixture(scope="module")
def offered():
    script = Path(__file__).with_name("describe_standin.py")
    return json.loads(assert_passed(run_python([script], env=stand_in())))


def real_parameters(value):
    """Compiled functions state their signatures at the top of their docstrings."""
    try:
        return [name for name in inspect.signature(value).parameters if name != "self"]
    except ValueError:
        listed = re.match(r"[\w.]+\((.*)\)", (value.__doc__ or "").strip())
        return listed and written_parameters(listed[1])


def written_parameters(text):
    text = re.sub(r"\([^()]*\)|\[[^\[\]]*\]", "", text)
    names = [re.split("[=:]", part)[0].split()[-1] for part in text.split(",") if part.strip()]
    return [name for name in names if name not in ("self", "*")]


def assert_narrower(path, ours, theirs):
    by_position = [name for name, positional in ours if positional]
    assert by_position == theirs[: len(by_position)], path
    assert {name for name, _ in ours} <= set(theirs), path


def test_every_name_and_signature_is_cupys(offered):
    compared = 0
    for path, ours in offered["names"].items():
        if path.startswith(NCCL):
            continue
        real = pkgutil.resolve_name(path)
        theirs = None if ours is None else real_parameters(real)
        if theirs is not None and not any("args" in name for name in theirs):
            assert_narrower(path, ours, theirs)
            compared += 1
    assert compared > 60


@functools.cache
def nccl_binary():
    """CuPy's wrapper cannot be imported without NCCL, but its signatures are in the file."""
    return Path(find_spec("cupy_backends.cuda.libs.nccl").origin).read_bytes().decode("latin-1")


def test_nccl_calls_are_cupys(offered):
    calls = {
        path.removeprefix(NCCL): ours
        for path, ours in offered["names"].items()
        if path.startswith(NCCL) and ours is not None and "Error" not in path
    }
    assert {"NcclCommunicator", "NcclCommunicator.send", "groupStart"} <= calls.keys()
    for name, ours in calls.items():
        listed = re.search(rf"\0{re.escape(name)}\(([^()]*)\)", nccl_binary())
        assert listed, name
        assert_narrower(name, ours, written_parameters(listed[1]))


def test_cupy_has_a_loop_wherever_the_stand_in_has(offered):
    ufuncs = {n: u for n, u in vars(np).items() if isinstance(u, np.ufunc) and not u.signature}
    missing = {name for name in ufuncs if f"cupy.{name}" not in offered["names"]}
    assert missing == {name for name in ufuncs if not hasattr(cupy, name)}
    lacking = set()
    for name in ufuncs.keys() - missing:
        theirs = [loop.split("->")[0] for loop in getattr(cupy, name).types]
        theirs = [loop for loop in theirs if "E" not in loop]  # bfloat16, which NumPy lacks
        for loop in (loop.split("->")[0] for loop in ufuncs[name].types):
            if set(loop) <= set("?bBhHiIlLefdFD") and not any(
                all(map(np.can_cast, loop, other)) for other in theirs
            ):
                lacking.add((name, np.dtype(loop[0]).kind))
    assert lacking == {(name, "c") for name in offered["real only"]}


@pytest.fixture
def real_array():
    """Makes real CuPy arrays over host memory, for which no driver is needed."""
    backing = np.zeros(8)

    def make(is_foreign=False):
        if is_foreign:
            memory = cupy.cuda.UnownedMemory(backing.ctypes.data, backing.nbytes, backing, 0)
        else:
            memory = Unfreed.__new__(Unfreed)
            memory.ptr, memory.size = backing.ctypes.data, backing.nbytes
        return cupy.ndarray(8, float, cupy.cuda.MemoryPointer(memory, 0))

    class Unfreed(cupy.cuda.Memory):
        def __del__(self):
            self.ptr = 0

    return make


def strided(a):
    return cupy.lib.stride_tricks.as_strided(a, a.shape, a.strides)


VIEWS = [lambda a: a, lambda a: a.view(), lambda a: a[2:], strided, lambda a: strided(a[2:])]


@pytest.mark.parametrize("own", VIEWS)
def test_sharing_among_real_cupy_arrays(real_array, own):
    assert is_unshared([own(real_array())], 0)
    assert not is_unshared([own(real_array(is_foreign=True))], 0)
    for other in VIEWS:
        whole = real_array()
        blocks, held = [own(whole)], other(whole)
        del whole
        assert not is_unshared(blocks, 0)
        del held
        assert is_unshared(blocks, 0)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("module", "names"),
    [
        (scatter, ["add_runs_float32", "add_runs_float64", "add_runs_uint64"]),
        (searching, ["search_uint16", "search_uint32", "search_uint64"]),
    ],
)
def test_the_devices_kernels_compile(arch, module, names):
    nvrtc = cupy.cuda.nvrtc
    program = nvrtc.createProgram(module.SOURCE, "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [f"-arch={arch}", "-ftz=true"])
        binary = nvrtc.getCUBIN(program)
    finally:
        nvrtc.destroyProgram(program)
    assert all(name.encode() in binary for name in names)


@pytest.mark.mpi
def test_the_stand_in_refuses(tmp_path):
    script = """
        import os
        import cupy, cupyx, numpy as np, pytest
        from cupy.cuda import Device, get_current_stream, nccl
        from mpi4py import MPI

        def refused(text, error=cupy._machine.Violation):
            return pytest.raises(error, match=text)

        a = cupy.ones(4)
        with refused("Implicit conversion", TypeError):
            np.asarray(a)
        with refused("Unsupported type", TypeError):
            a + np.ones(4)
        with refused("on GPU 0, the work on 1"), Device(1):
            a + 1

        with Device(1):
            b = cupy.empty(4)
            with refused("after another stream's write"):
                b.data.copy_from_device_async(a.data, 32)
        ready = get_current_stream().record()
        with Device(1):
            get_current_stream().wait_event(ready)
            b.data.copy_from_device_async(a.data, 32)
        with refused("after another stream's read"):
            a += 1
        del a
        with refused("back to its pool"):
            cupy.ones(4)

        a, pinned = cupy.ones(4), cupyx.empty_pinned(4)
        pinned[:] = 1
        a.set(pinned)
        pinned[:] = 2
        with refused("pinned buffer was changed"):
            get_current_stream().synchronize()

        with refused("cannot take it"):
            MPI.COMM_SELF.Bcast(a)
        os.environ["STANDIN_CUDA_AWARE"] = "1"
        a += 1
        with refused("before its stream was synchronised"):
            MPI.COMM_SELF.Bcast(a)
        link = nccl.NcclCommunicator(1, nccl.get_unique_id(), 0)
        with refused("outside a group"):
            link.send(a.data.ptr, 32, nccl.NCCL_UINT8, 0, 0)

        source = 'extern "C" __global__ void k(double *a, int n) { a[n + threadIdx.x] = 0; }'
        kernel = cupy.RawKernel(source, "k")
        for grid, args, text in [
            (0, (a, np.int32(0)), "grid of 0"),
            (1, (a, 0), "int is passed for i4"),
            (1, (a.astype("float32"), np.int32(0)), "float32 is passed"),
            (1, (a[::2], np.int32(0)), "ignore strides"),
            (1, (a, np.int32(4)), "past the end"),
        ]:
            with refused(text):
                kernel((grid,), (1,), args)
    """
    assert_passed(run_script(script, tmp_path, 1, env=stand_in()))
