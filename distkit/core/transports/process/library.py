"""Which MPI library mpi4py loads, found without initialising MPI.

Run as a script, it prints `describe()` as JSON. The launcher asks that way, so that the job's own
environment chooses the library, and a library that crashes on loading takes nothing with it.
"""

import ctypes
import json
import os


class _SymbolInfo(ctypes.Structure):
    """The `Dl_info` that `dladdr` fills."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("file_address", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("symbol_address", ctypes.c_void_p),
    )


def describe() -> dict[str, str]:
    """Return the library's `vendor`, `version`, `banner` and `path`, or an `error`."""
    try:
        import mpi4py  # noqa: TID251

        mpi4py.rc.initialize = False
        from mpi4py import MPI  # noqa: TID251
    except (ImportError, RuntimeError) as error:
        return {"error": str(error)}
    vendor, version = MPI.get_vendor()
    return {
        "vendor": vendor,
        "version": ".".join(map(str, version)),
        "banner": MPI.Get_library_version().strip("\0\n"),
        "path": _defining_file(MPI.__file__, "MPI_Get_version"),
    }


def _defining_file(extension: str, symbol: str) -> str:
    """The shared library from which `extension` takes `symbol`."""
    info = _SymbolInfo()
    function = getattr(ctypes.CDLL(extension), symbol)
    ctypes.CDLL(None).dladdr(function, ctypes.byref(info))
    return os.path.abspath(os.fsdecode(info.file))


if __name__ == "__main__":
    print(json.dumps(describe()))
