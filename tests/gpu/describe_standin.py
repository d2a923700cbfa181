"""Print the stand-in's public names, with the parameters of each, as JSON."""

import importlib
import inspect
import json

import cupy

MODULES = "cupy cupy.cuda cupy.cuda.memory cupy.cuda.runtime cupy.fft cupy.lib.stride_tricks"
MODULES += " cupy.linalg cupy.random cupy.cuda.nccl cupyx"


def parameters(fn):
    """Each parameter's name, and whether it can be given by position."""
    found = inspect.signature(fn).parameters.values()
    return [
        (p.name, p.kind is p.POSITIONAL_OR_KEYWORD)
        for p in found
        if p.name != "self" and p.kind is not p.VAR_POSITIONAL
    ]


def members(owner, prefix):
    for name, value in vars(owner).items():
        if (name.startswith("_") and name != "__init__") or inspect.ismodule(value):
            continue
        if name in ("Violation", "ndarray") and owner is not cupy:
            continue
        path = prefix if name == "__init__" else f"{prefix}.{name}"
        yield path, parameters(value) if inspect.isfunction(value) else None
        if inspect.isclass(value) and value.__module__ != "cupy._machine":
            yield from members(value, path)


if __name__ == "__main__":
    names = (members(importlib.import_module(name), name) for name in MODULES.split())
    found = {path: value for module in names for path, value in module}
    print(json.dumps({"names": found, "real only": sorted(cupy._ufuncs.REAL_ONLY)}))
