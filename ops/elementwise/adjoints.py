"""Runs the rules of derivatives.py: on arrays, or on tensors if they are large or recorded."""

import functools
import inspect
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

import distkit as dk
from distkit.core.devices.base import Array
from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import Layout
from distkit.engine.fusion import sizes
from distkit.engine.storage.blockwise import blockwise
from distkit.engine.storage.sharded import Sharded, Slot
from distkit.engine.tape import Flow, Node, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.broadcasting import spread, unspread, unstretch
from distkit.engine.toolkit.operands import as_tensor
from distkit.engine.toolkit.recording import frozen, gradient_form, needs_grad
from distkit.ops.elementwise.derivatives import RULES, Rule, passed_on

_RESULT = object()  # stands for the result among what is saved, which must not hold its own node


def recorded(name: str, inputs: Sequence[Any], result: Sharded) -> Tensor:
    """The result of the op `name` on aligned `inputs`, with its history."""
    if result.dtype.kind not in INEXACT or not recording.get():
        return Tensor(result)
    if name not in RULES:
        raise NotImplementedError(
            f"{name} has no derivative; detach() its operands, or call it under dk.no_grad()"
        )
    parents, edges, kept = [], [], None
    for x, rule in zip(inputs, RULES[name]):
        if type(x) is Tensor and x._node is not None:
            rule, saved = rule or _zero, []
            for position in _reads(rule):
                value = _RESULT if position < 0 else inputs[position]
                saved.append(frozen(value) if type(value) is Tensor else value)
                kept = result if value is _RESULT else kept
            parents.append(x._node)
            edges.append((x._node, rule, x._data.layout, saved))

    def adjoint(node: Node, grad: Tensor, wanted: Container[Node]) -> Flow:
        for parent, rule, layout, saved in edges:
            if parent in wanted:
                if kept is not None:
                    saved = [Tensor(kept, node) if x is _RESULT else x for x in saved]
                yield parent, _by_rule(rule, layout, parent.dtype, grad, saved)

    return Tensor(result, Node(result.dtype, tuple(parents), adjoint))


@functools.cache
def _reads(rule: Rule) -> list[int]:
    """The positions of the inputs that a rule names; -1 for the result."""
    return ["abc".find(name) for name in list(inspect.signature(rule).parameters)[2:]]


def _zero(xp: Any, g: Any) -> Any:
    return xp.zeros_like(g)


def _by_rule(rule: Rule, layout: Layout, dtype: np.dtype, grad: Tensor, saved: list[Any]) -> Tensor:
    """The gradient of an input that has `layout` and `dtype`."""
    data = grad._data
    if rule is passed_on:
        return unspread(grad, layout)
    if recording.get() and needs_grad(grad, *saved):
        values = [_for_rule(dk, x, data.dtype) for x in saved]
        full = rule(dk, grad, *(as_tensor(x, data.mesh) for x in values))
        return unspread(spread(full, data.layout), layout)
    if data.layout.mean_block >= sizes.LARGE:
        # On tensors the rule joins the chain of the gradient. Numbers stay numbers there.
        with data.mesh:
            full = rule(dk, grad, *(_for_rule(dk, x, data.dtype) for x in saved))
        return unspread(spread(full, data.layout), layout)
    operands = [x._data if type(x) is Tensor else x for x in saved]
    form = gradient_form(layout, dtype, data.layout)
    return Tensor(blockwise(data.mesh, *form, _rule_kernel, rule, data, *operands))


def _rule_kernel(slot: Slot, rule: Rule, grad: Array, *saved: Any) -> Array:
    xp, values = slot.xp, []
    for x in saved:
        values.append(_for_rule(xp, x, grad.dtype))
    return unstretch(slot, rule(xp, grad, *values))


def _for_rule(xp: Any, value: Any, dtype: np.dtype) -> Any:
    """A saved value as a rule wants it: conjugated, and safe for the gradient's arithmetic."""
    # Widened first: integers would wrap, and on a branch cut even a real number's conjugate counts.
    if isinstance(value, int | float | complex | np.generic):
        return dtype.type(value).conjugate() if dtype.kind == "c" else dtype.type(value.real)
    if value.dtype != dtype:
        value = value.astype(np.result_type(value.dtype, dtype), copy=False)
    return xp.conj(value) if value.dtype.kind == "c" else value
