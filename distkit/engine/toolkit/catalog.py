"""All declared ops. Every module of this package is imported, so a new one needs no listing."""

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

import distkit.ops
from distkit.engine.toolkit.declaration import Declaration, declarations


@functools.cache
def catalog() -> dict[str, Declaration]:
    """Each public name's declaration, by module and then in the module's own order."""
    for module in pkgutil.walk_packages(distkit.ops.__path__, "distkit.ops."):
        importlib.import_module(module.name)
    ordered = sorted(declarations, key=lambda declared: declared.function.__module__)
    return {name: declared for declared in ordered for name in declared.names}


def namespace(prefix: str) -> dict[str, Callable[..., Any]]:
    """The ops of `distkit.<prefix>`, by their names there."""
    found = ((*name.rpartition("."), declared) for name, declared in catalog().items())
    return {name: declared.function for own, _, name, declared in found if own == prefix}
