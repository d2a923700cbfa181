"""Combining named numbers and arrays over all shards, in the fixed order and in little memory."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from distkit.core.devices.arrays import is_array
from distkit.core.devices.base import Array, Device
from distkit.core.layout.tree import Subtree, evaluate, halves, subtrees
from distkit.core.mesh import Mesh
from distkit.engine.storage.buckets import buckets, packed, unpacked
from distkit.engine.storage.ordered import OrderedReduction
from distkit.engine.storage.sharded import Slot, ragged, slots
from distkit.ops.elementwise.functions import extremes

# What one shard contributes, by name: Python numbers, and C-ordered arrays that may be overwritten.
# A name that a shard lacks counts as nothing.
Terms = dict[Any, Any]
TermsOf = Callable[[Slot], Terms]
_Form = tuple[tuple[int, ...], np.dtype] | None  # an array's shape and dtype; None for a number


class Totals:
    """Combines the terms of `count` shards with the ufunc that `combine` names."""

    def __init__(self, op: str, mesh: Mesh, count: int, combine: str) -> None:
        self.op, self.mesh, self.count, self.combine = op, mesh, count, combine
        self.slots, self.device = slots(mesh, ragged(count)), mesh.devices[0]
        self._held: dict[Subtree, Terms] = {}

    def run(self, terms_of: TermsOf) -> Terms:
        """The totals, with arrays on the mesh's first device. An error is raised on every rank.

        Devices work side by side, each on arrays of its own.
        """
        offers = self.mesh.transport.together(lambda: self._total_all(terms_of))
        forms: dict[Any, _Form] = {}
        numbers: dict[Subtree, Terms] = {}
        for own_forms, own_numbers in offers:
            self._gather_forms(forms, own_forms)
            numbers |= own_numbers
        totals = evaluate((0, self.count), numbers, lambda a, b: self._merged(self.device, a, b))
        return totals | self._settle({name: form for name, form in forms.items() if form})

    def _total_all(self, terms_of: TermsOf) -> tuple[Any, Any]:
        """Combine what this rank can. Returns the forms, and the numbers, which travel whole."""
        tasks: list[tuple[Device, tuple[Any, ...]]] = []
        for device, own in groupby(self.slots, lambda slot: slot.device):
            shards = [slot.index for slot in own]
            trees = subtrees((0, self.count), range(shards[0], shards[-1] + 1))
            tasks += [(device, (tree, device, terms_of)) for tree in trees]
        results = self.device.run(self._subtotal, tasks, True)
        self._held = {task[1][0]: terms for task, terms in zip(tasks, results)}
        forms: dict[Any, _Form] = {}
        for terms in results:
            self._gather_forms(forms, {name: _form(term) for name, term in terms.items()})
        return forms, {
            tree: {name: term for name, term in terms.items() if not is_array(term)}
            for tree, terms in self._held.items()
        }

    def _subtotal(self, tree: Subtree, device: Device, terms_of: TermsOf) -> Terms:
        if tree[1] - tree[0] == 1:
            return terms_of(self.slots[tree[0] - self.slots[0].index])
        first, second = halves(tree)
        left = self._subtotal(first, device, terms_of)
        return self._merged(device, left, self._subtotal(second, device, terms_of))

    def _merged(self, device: Device, left: Terms, right: Terms) -> Terms:
        # As between ranks: which sums one device makes depends on the mesh.
        with np.errstate(all="ignore"):
            for name, term in right.items():
                if name not in left:
                    left[name] = term
                    continue
                self._require_same(name, _form(left[name]), _form(term))
                if is_array(term):
                    getattr(device.xp, self.combine)(left[name], term, out=left[name])
                else:
                    left[name] = _combined(self.combine, left[name], term)
        return left

    def _gather_forms(self, forms: dict[Any, _Form], more: dict[Any, _Form]) -> None:
        for name, form in more.items():
            self._require_same(name, forms.setdefault(name, form), form)

    def _require_same(self, name: Any, one: _Form, other: _Form) -> None:
        if one != other:
            shown = [f"{form[1]} {form[0]}" if form else "a number" for form in (one, other)]
            raise ValueError(
                f"{self.op}: {name} must have one shape and dtype in all shards, but is "
                f"{shown[0]} in one and {shown[1]} in another"
            )

    def _settle(self, forms: dict[Any, Any]) -> Terms:
        names = list(forms)
        totals: Terms = {}
        kinds = [dtype for _, dtype in forms.values()]
        sizes = [math.prod(shape) * dtype.itemsize for shape, dtype in forms.values()]
        for members in buckets(kinds, sizes):
            bucket = {names[member]: forms[names[member]][0] for member in members}
            flat = self._settle_bucket(bucket, kinds[members[0]])
            totals.update(zip(bucket, unpacked(flat, list(bucket.values()))))
        return totals

    def _settle_bucket(self, shapes: dict[Any, Any], dtype: np.dtype) -> Array:
        mesh, device, neutral = self.mesh, self.device, _neutral(self.combine, dtype)

        def take(terms: Terms, name: Any) -> Array:
            if name in terms:
                return device.put(terms.pop(name))
            return device.call(device.xp.full, shapes[name], neutral, dtype)

        try:
            flats: Sequence[Array] = [
                packed(device, [take(terms, name) for name in shapes])
                for terms in self._held.values()
            ]
            size = sum(map(math.prod, shapes.values()))
            out = flats[0] if flats else device.empty((size,), dtype)
        except Exception as error:
            mesh.transport.fail(error)
            raise
        reduction = OrderedReduction(mesh, mesh.placement, self.count, self.combine, device)
        reduction.run(flats, out, (), list(self._held))
        return out


def _form(term: Any) -> _Form:
    return (term.shape, term.dtype) if is_array(term) else None


def _combined(combine: str, a: Any, b: Any) -> Any:
    """Python's numbers keep their own arithmetic, so integers never wrap. NaN wins, as in NumPy."""
    if combine == "add":
        return a + b
    if a != a or b != b:
        return math.nan
    return min(a, b) if combine == "minimum" else max(a, b)


def _neutral(combine: str, dtype: np.dtype) -> Any:
    """What changes no bit of any other value. For a sum that is -0.0, since 0.0 + -0.0 is 0.0."""
    if combine != "add":
        return extremes(dtype)[combine == "minimum"]
    return {"f": -0.0, "c": complex(-0.0, -0.0)}.get(dtype.kind, 0)
