"""Which ops a `[[job.steps]]` entry may name, and with which keys, from their declarations."""

import contextlib
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any, NamedTuple

from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.arguments import Indices, Operand
from distkit.engine.toolkit.catalog import catalog
from distkit.engine.toolkit.declaration import Declaration
from distkit.launch.errors import LaunchError
from distkit.launch.steps.kinds import Kind, kind_of

# `view` is a method alone, which gives what `reshape` does.
_OTHER_NAMES = {"view": "reshape"}
# The job itself says what needs a gradient and which ranks hold the data.
_NOT_KEYS = ("requires_grad", "root")


class Key(NamedTuple):
    parameter: Parameter
    kind: Kind

    @property
    def required(self) -> bool:
        return self.parameter.default is Parameter.empty


class Form(NamedTuple):
    """An op as a step: the running tensor is its first argument, and `keys` give the others."""

    function: Callable[..., Any]
    keys: dict[str, Key]

    def apply(self, x: Tensor, arguments: dict[str, Any]) -> Any:
        named = {self.keys[key].parameter.name: value for key, value in arguments.items()}
        _, *others = inspect.signature(self.function).parameters.values()
        leading = [named.pop(p.name, p.default) for p in others if p.kind is p.POSITIONAL_ONLY]
        result = self.function(x, *leading, **named)
        if isinstance(result, tuple):  # `where`, of a condition alone
            raise ValueError(f"a step must give one tensor, so it needs {', '.join(self.keys)}")
        return result


def declared_ops() -> dict[str, Declaration]:
    return catalog() | {name: catalog()[own] for name, own in _OTHER_NAMES.items()}


def step_forms() -> dict[str, Form]:
    """Every op that is a step, by name."""
    forms = {}
    for name, declared in declared_ops().items():
        with contextlib.suppress(LaunchError):
            forms[name] = form_of(declared)
    return forms


def form_of(declared: Declaration) -> Form:
    """Raises the reason if the op is no step."""
    if not declared.step:
        raise LaunchError("it is meant for programs alone")
    signature = inspect.signature(declared.function, eval_str=True)
    parameters = list(signature.parameters.values())
    if not parameters or not _is_operand(parameters[0]):
        raise LaunchError("it does not take one tensor first")
    if signature.return_annotation is not Tensor:
        raise LaunchError("it does not return one tensor")
    return Form(declared.function, _keys(parameters[1:]))


def _is_operand(parameter: Parameter) -> bool:
    by_position = parameter.kind in (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
    return by_position and parameter.annotation in (Operand, Indices, Tensor)


def _keys(parameters: list[Parameter]) -> dict[str, Key]:
    single = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p for p in single if p.default is p.empty]
    # Ops of two operands call the second x2, b or y. A job file has one word for them all.
    is_binary = [p.annotation for p in required] == [Operand]
    second = required[0] if is_binary and all(p.name != "value" for p in single) else None
    keys = {}
    for parameter in single:
        if parameter.name not in _NOT_KEYS and (kind := kind_of(parameter.annotation)):
            keys["value" if parameter is second else parameter.name] = Key(parameter, kind)
        elif parameter in required:
            raise LaunchError(f"a job file cannot give its argument {parameter.name}")
    return keys
