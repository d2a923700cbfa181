"""The packages and the C extensions; everything else is in pyproject.toml."""

import os
import sys
from glob import glob

from setuptools import Extension, find_packages, setup

# Other packages own the top-level names `ops` and `launch`, so ours are installed under `distkit`.
FOLDERS = {"distkit": "distkit", "distkit.ops": "ops", "distkit.launch": "launch"}
PACKAGES = {*FOLDERS} | {
    f"{top}.{name}" for top, folder in FOLDERS.items() for name in find_packages(folder)
}

FLAGS = [
    "-O3",
    # The same bits on every machine: whatever CFLAGS says, round each operation as it is written.
    "-fno-fast-math",
    "-ffp-contract=off",
    # These change no value, and let loops with square roots and comparisons vectorise.
    "-fno-math-errno",
    "-fno-trapping-math",
    # Copies move floats as integers of the same size.
    "-fno-strict-aliasing",
]


def extension(name: str, folder: str = "distkit/engine/kernels") -> Extension:
    """The extension `_name`, from `name_module.c`, on the stable ABI of Python 3.11."""
    package = folder.replace("/", ".")
    return Extension(
        f"{package}._{name}",
        sources=[f"{folder}/{name}_module.c"],
        depends=sorted({*glob(f"{folder}/*.h"), "distkit/engine/kernels/dispatch.h"}),
        define_macros=[("Py_LIMITED_API", "0x030B0000"), ("PY_SSIZE_T_CLEAN", None)],
        extra_compile_args=FLAGS,
        libraries=["m"],  # for fma, where the processor has no such instruction
        py_limited_api=True,
    )


# No module, but a library that the launcher preloads into mpiexec.
LOOPBACK = Extension(
    "distkit.launch.launchers._loopback",
    sources=["launch/launchers/loopback_module.c"],
    libraries=["dl"],
    py_limited_api=True,
)

setup(
    packages=sorted(PACKAGES),
    package_dir=FOLDERS,
    ext_modules=[
        *map(extension, ["norm", "picking", "product", "random", "serial", "sweep", "window"]),
        extension("engine", "distkit/engine/fusion"),
        extension("native", "distkit/engine/native"),
        extension("board", "distkit/core/transports/agreement"),
        *([LOOPBACK] if sys.platform == "linux" else []),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}, "build_ext": {"parallel": os.cpu_count()}},
)
