"""The random generators that a dataset, collator or sampler keeps: finding and seeding them."""

import contextlib
import functools
import itertools
import random
import sysconfig
import types
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from xxhash import xxh3_64_intdigest

_KINDS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_PLAIN = (str, bytes, int, float, type(None), np.ndarray, torch.Tensor, random.SystemRandom)
_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_DEPTH = 50
_LOOKED_AT = 256  # entries of a container; the rest count only if these had a generator


def global_generators() -> list[Any]:
    return [torch.default_generator, np.random.mtrand._rand, random.random.__self__]  # type: ignore[attr-defined]


def state_of(generator: Any) -> Any:
    """In values that a checkpoint can hold, and that `torch.load` takes without unpickling."""
    if isinstance(generator, torch.Generator):
        return generator.get_state()
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        return _listed(generator.get_state(legacy=False))
    return _listed(generator.bit_generator.state)


def _listed(state: Any) -> Any:
    if isinstance(state, dict):
        return {key: _listed(value) for key, value in state.items()}
    return state.tolist() if isinstance(state, np.ndarray) else state


def set_state(generator: Any, state: Any) -> None:
    if isinstance(generator, torch.Generator):
        generator.set_state(state.cpu())
    elif isinstance(generator, random.Random):
        generator.setstate(state)
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    else:
        generator.bit_generator.state = state


def state_digest(generator: Any) -> int:
    state = state_of(generator)
    is_torch = isinstance(state, torch.Tensor)
    return xxh3_64_intdigest(state.numpy().tobytes() if is_torch else repr(state).encode())


def reseed(generator: Any, seed: int) -> None:
    if isinstance(generator, torch.Generator):
        generator.manual_seed(seed)
    elif isinstance(generator, np.random.Generator):
        generator.bit_generator.state = type(generator.bit_generator)(seed).state
    elif isinstance(generator, random.Random):
        generator.seed(seed)
    else:
        generator.seed(seed % 2**32)


def rewind(generator: Any) -> None:
    """To a state that does not depend on the draws so far. Only PyTorch's remember their seed."""
    reseed(generator, generator.initial_seed() if isinstance(generator, torch.Generator) else 0)


@contextlib.contextmanager
def kept(generators: Iterable[Any]) -> Iterator[None]:
    """Their states return after the block."""
    states = [(generator, state_of(generator)) for generator in generators]
    try:
        yield
    finally:
        for generator, state in states:
            set_state(generator, state)


def generators_in(**roots: Any) -> dict[str, Any]:
    """The generators that `roots` can reach, by the way to each. The global ones are left out."""
    found: dict[str, Any] = {}
    seen = {id(generator): generator for generator in global_generators()}

    def visit(way: str, value: Any, depth: int) -> None:
        if issubclass(type(value), _PLAIN) or id(value) in seen or depth > _DEPTH:
            return
        seen[id(value)] = value
        if issubclass(type(value), _KINDS):
            found[way] = value
            return
        entries, before = _entries(value), len(found)
        for name, part in itertools.islice(entries, _LOOKED_AT):
            visit(f"{way}.{name}", part, depth + 1)
        for name, part in itertools.chain(entries if len(found) > before else (), _parts(value)):
            visit(f"{way}.{name}", part, depth + 1)

    for name, root in roots.items():
        visit(name, root, 0)
    return found


def _entries(value: Any) -> Iterator[tuple[Any, Any]]:
    """Read past a subclass's own methods, which may load samples."""
    if issubclass(type(value), dict):
        return enumerate(dict.values(value))
    kind: Any = next((kind for kind in (list, tuple, deque) if issubclass(type(value), kind)), None)
    return enumerate(kind.__iter__(value) if kind else ())


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind is types.FunctionType:
        yield from _used_by(value)
    elif kind in (types.MethodType, types.BuiltinMethodType):
        yield from {"self": value.__self__, "function": getattr(value, "__func__", None)}.items()
    elif kind is functools.partial:
        yield from {"function": value.func, "args": value.args, "keywords": value.keywords}.items()
    elif kind in (staticmethod, classmethod, property):
        yield "function", value.fget if kind is property else value.__func__
    elif issubclass(kind, type):
        yield from list(vars(value).items())
        yield "bases", value.__bases__
    elif not issubclass(kind, types.ModuleType):
        yield from _attributes(value)
        yield "class", kind


def _attributes(value: Any) -> Iterator[tuple[str, Any]]:
    with contextlib.suppress(AttributeError, TypeError):
        yield from list(object.__getattribute__(value, "__dict__").items())
    for base in type(value).__mro__:
        for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
            if type(slot) is types.MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    yield name, slot.__get__(value)


def _used_by(function: Any) -> Iterator[tuple[str, Any]]:
    yield "defaults", (function.__defaults__, function.__kwdefaults__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        with contextlib.suppress(ValueError):  # not assigned yet
            yield name, cell.cell_contents
    # A library's globals are its own affair: `tempfile` must not repeat its names.
    if function.__code__.co_filename.startswith((*_LIBRARIES, "<frozen")):
        return
    names = list(_names(function.__code__))
    for name in names:
        yield name, (value := function.__globals__.get(name))
        if type(value) is types.ModuleType and not _is_library(value):
            yield from ((f"{name}.{inner}", vars(value).get(inner)) for inner in names)


def _is_library(module: types.ModuleType) -> bool:
    return (vars(module).get("__file__") or _LIBRARIES[0]).startswith(_LIBRARIES)


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)
