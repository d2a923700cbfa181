"""Keeps `torch.compile` out of distkit, without importing it, which takes seconds."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

import torch


def _has_compiler() -> bool:
    return "torch._dynamo" in sys.modules


def uncompiled() -> Any:
    """A context in which compiled models run as plain ones: `Calls` cannot see into their code."""
    return torch.compiler.set_stance("force_eager") if _has_compiler() else contextlib.nullcontext()


def never_traced(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that compiled code may call, as in `torch.compile(parallel)(x)`."""
    hidden: list[Callable[..., Any]] = []

    @functools.wraps(fn)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not hidden and _has_compiler():
            hidden.append(torch.compiler.disable(fn))
        return (hidden[0] if hidden else fn)(*args, **kwargs)

    return call
