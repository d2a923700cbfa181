"""RawKernel: really runs the CUDA source, compiled for the host, and checks every argument."""

import ctypes
import functools
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from cupy import _machine
from cupy._array import ndarray
from cupy._machine import Violation

_SHIM = Path(__file__).with_name("_shim.h").read_text()
_CACHE = Path(__file__).with_name("__pycache__")
_COMPILER = ["c++", "-x", "c++", "-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-w"]


def _compile(flags, source):
    done = subprocess.run([*_COMPILER, *flags, "-"], input=source, capture_output=True, text=True)
    if done.returncode:
        raise Violation(f"a kernel does not compile for the host:\n{done.stderr}")
    return done.stdout


@functools.cache
def _library(code):
    path = _CACHE / f"kernels-{hashlib.sha256((_SHIM + code).encode()).hexdigest()[:16]}.so"
    if not path.exists():
        expanded = _compile(["-E", "-D__CUDACC__"], code)
        names = re.findall(r"__global__ void\s+(?:__launch_bounds__\(.*?\)\s*)?(\w+)", expanded)
        source = "\n".join([_SHIM, code, *(f"EXPORT({name})" for name in names)])
        _CACHE.mkdir(exist_ok=True)
        # Ranks compile at the same time, so each moves a whole file into place.
        with tempfile.TemporaryDirectory(dir=_CACHE) as folder:
            _compile(["-O1", "-shared", "-fPIC", "-o", f"{folder}/built"], source)
            os.replace(f"{folder}/built", path)
    return ctypes.CDLL(str(path))


@functools.cache
def _parameters(code, name):
    text = ctypes.create_string_buffer(2**14)
    getattr(_library(code), f"signature_{name}")(text)
    return text.value.decode().split()


def _stored(name, parameter, value):
    """The argument's bytes. CuPy would pass anything, and the kernel would read rubbish."""
    is_pointer = parameter[0] in "*&"
    if not isinstance(value, ndarray if is_pointer else np.generic):
        raise Violation(f"{name}: a {type(value).__name__} is passed for {parameter}")
    if parameter.lstrip("*&") not in ("", value.dtype.str[1:]):
        raise Violation(f"{name}: {value.dtype} is passed for {parameter}")
    if is_pointer and not value.flags.c_contiguous:
        raise Violation(f"{name}: kernels ignore strides")
    return np.array(value.data.ptr, np.uint64) if is_pointer else np.array(value)


class RawKernel:
    def __init__(self, code, name, options=()):
        if type(options) is not tuple:
            raise TypeError("options must be a tuple")
        self.code, self.name = code, name

    def __call__(self, grid, block, args):
        (blocks,), (threads,) = grid, block
        if not (0 < blocks < 2**31 and 0 < threads <= 1024):
            raise Violation(f"{self.name}: CUDA refuses a grid of {blocks} by {threads}")
        pairs = list(zip(_parameters(self.code, self.name), args, strict=True))
        stored = [_stored(self.name, *pair) for pair in pairs]
        reads, writes = ([a.data.mem for p, a in pairs if p[0] == mark] for mark in "&*")
        _machine.queue(reads, writes)
        addresses = (ctypes.c_void_p * len(stored))(*(value.ctypes.data for value in stored))
        getattr(_library(self.code), f"run_{self.name}")(blocks, threads, addresses)
        for memory in writes:
            memory.check_guard()
