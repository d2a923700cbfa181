"""Every shard works on its own copies of the model's buffers. Rules say how those are combined."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from distkit.core.devices.foreign import imported, to_torch
from distkit.engine.storage.buckets import unpacked
from distkit.torch.comparing import as_bytes, version
from distkit.torch.sums import ordered_sum

RULES = ("sum", "mean", "min", "max", "same", "cache")
# By the name of a class of PyTorch's, since some of them are private or slow to import. Running
# statistics get their rule when they are used.
_KNOWN = {
    "_NormBase": {"num_batches_tracked": "max"},
    "MinMaxObserver": {"min_val": "min", "max_val": "max"},
    "PerChannelMinMaxObserver": {"min_val": "min", "max_val": "max"},
    "MovingAverageMinMaxObserver": {},
    "MovingAveragePerChannelMinMaxObserver": {},
    "_SpectralNorm": {"_u": "same", "_v": "same"},
}
# The rule and the new values, by the buffers' names. A model may have hundreds of small buffers, so
# those of one rule and dtype are sent and combined as one flat array.
Changes = dict[tuple[str, ...], tuple[str | None, np.ndarray]]


@functools.cache
def _rules_of(kind: type) -> dict[str, str]:
    names = (base.__name__ for base in kind.__mro__ if base.__module__.startswith("torch."))
    return next((_KNOWN[name] for name in names if name in _KNOWN), {})


def _known_rule(module: torch.nn.Module, key: str) -> str | None:
    for hook in module._forward_pre_hooks.values():
        if type(hook).__name__ == "SpectralNorm" and key in (f"{hook.name}_u", f"{hook.name}_v"):
            return "same"
    kind: Any = type(module)
    return _rules_of(kind).get(key)


class _Buffer(NamedTuple):
    module: torch.nn.Module
    key: str
    tensor: Any
    version: int
    rule: str | None
    is_copied: bool  # what is outside the state_dict is mostly a large constant


class Buffers:
    """The buffers of `modules`, by their full names, as they are before a pass."""

    def __init__(self, op: str, modules: Mapping[str, Any], rules: Mapping[str, str]) -> None:
        self.op = op
        self.all: dict[str, _Buffer] = {}
        for prefix, module in modules.items():
            for key, x in module._buffers.items():
                name = f"{prefix}.{key}".lstrip(".")
                rule = rules.get(name) or _known_rule(module, key)
                if rule != "cache" and (x is None or x.layout == torch.strided):
                    is_kept = key not in module._non_persistent_buffers_set
                    is_copied = x is not None and (is_kept or bool(rule))
                    seen = 0 if x is None else version(x)
                    self.all[name] = _Buffer(module, key, x, seen, rule, is_copied)

    def state(self) -> dict[str, torch.Tensor]:
        return {name: buffer.tensor for name, buffer in self.all.items() if buffer.is_copied}

    @contextlib.contextmanager
    def lent(self) -> Iterator["Copies"]:
        """Within the block, this thread's modules have copies."""
        copies = Copies(self)
        try:
            yield copies
        finally:
            copies.give_back()

    def combined(self, changes: Mapping[int, Changes], counts: tuple[int, ...]) -> dict[str, Any]:
        """The new values, from the `changes` of each shard that has rows."""
        if not _are_alike(list(changes.values())):
            changes = {shard: self._apart(own) for shard, own in changes.items()}
        values: Changes = {}
        for names in dict.fromkeys(names for own in changes.values() for names in own):
            rule = next(own[names][0] for own in changes.values() if names in own)
            tensors = [self.all[name].tensor for name in names]
            is_needed = rule == "sum" or not all(names in own for own in changes.values())
            start = _packed(tensors) if is_needed and tensors[0] is not None else None
            found = {i: own[names][1] if names in own else start for i, own in changes.items()}
            values[names] = rule, self._by_rule(names[0], rule, start, found, counts)
        return {name: value for (name,), (_, value) in self._apart(values).items()}

    def _apart(self, changes: Changes) -> Changes:
        single: Changes = {}
        for names, (rule, values) in changes.items():
            shapes = (self.all[name].tensor.shape for name in names)
            parts = unpacked(values, list(shapes)) if len(names) > 1 else [values]
            single |= {(name,): (rule, part) for name, part in zip(names, parts)}
        return single

    def _by_rule(
        self, name: str, rule: str | None, start: Any, found: dict[int, Any], counts: Any
    ) -> Any:
        first, *others = found.values()
        if not others:
            return first
        if rule is None:
            raise self.refusal(name, "and there is no rule for combining the shards' values")
        if any(x is None or x.shape != first.shape for x in found.values()):
            raise self.refusal(name, "to a different shape in each shard")
        if rule in ("min", "max"):
            return functools.reduce(np.minimum if rule == "min" else np.maximum, others, first)
        if rule == "same":
            if any(other.tobytes() != first.tobytes() for other in others):
                raise self.refusal(name, "to different values in the shards, against its rule")
            return first
        # In double precision, so that an element which no shard changed comes back as it was.
        wide = {"c": np.complex128, "i": np.int64, "u": np.int64}.get(first.dtype.kind, np.float64)
        if rule == "sum":
            steps = {i: x.astype(wide) - start.astype(wide) for i, x in found.items()}
            return start.astype(wide) + ordered_sum(steps, len(counts))
        weights = np.array([counts[i] / sum(counts) for i in found])
        shares = (np.array(list(found.values()), wide).T * weights).T
        mean = ordered_sum(dict(zip(found, shares)), len(counts))
        return np.rint(mean) if wide is np.int64 else mean

    def refusal(self, name: str, how: str) -> RuntimeError:
        return RuntimeError(
            f"{self.op}: the forward pass changes the buffer {name}, {how}. Change it in the loop, "
            "from the outputs of parallel(x). Or give it a rule, as in DataParallel(model, "
            f"buffer_rules={{{name!r}: 'sum'}}); the rules are {', '.join(RULES)}."
        )

    @torch.no_grad()
    def write(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            module, key, tensor, *_ = self.all[name]
            new = to_torch(np.asarray(value), "cpu")
            if tensor is None:
                module._buffers[key] = new.to(next(module.parameters(), new).device, copy=True)
            else:
                (tensor if tensor.shape == new.shape else tensor.resize_(new.shape)).copy_(new)


class Copies:
    """The buffers that one shard works on."""

    def __init__(self, buffers: Buffers) -> None:
        self._buffers = buffers
        self._before = {name: b.module._buffers[b.key] for name, b in buffers.all.items()}
        self._rules: dict[str, str] = {}
        self._names: dict[int, str] = {}
        self._copies: dict[int, torch.Tensor] = {}  # modules may share a buffer
        for name, buffer in buffers.all.items():
            if buffer.is_copied:
                before = self._before[name]
                if id(before) not in self._copies:
                    self._copies[id(before)] = before.detach().clone()
                buffer.module._buffers[buffer.key] = copy = self._copies[id(before)]
                self._names[id(copy)] = name

    def name_of(self, tensor: Any) -> str | None:
        return self._names.get(id(tensor))

    def set_rule(self, tensor: Any, rule: str) -> None:
        if name := self.name_of(tensor):
            self._rules[name] = rule

    def refuse_shared_writes(self) -> None:
        for name, buffer in self._buffers.all.items():
            if buffer.tensor is not None and version(buffer.tensor) != buffer.version:
                raise self._buffers.refusal(name, "in memory that all shards share")

    def changes(self) -> Changes:
        groups: dict[Any, dict[str, torch.Tensor]] = {}
        for name, buffer in self._buffers.all.items():
            before, now = self._before[name], buffer.module._buffers[buffer.key]
            if now is before or now is None or self._is_cache(name):
                continue
            rule = buffer.rule or self._rules.get(self._names.get(id(now), name))
            # Some calls write without raising a tensor's version, so then only the values tell.
            is_written = name in self._rules or (rule in ("min", "max") and version(now))
            if is_written or before is None or not _same_bits(now, before):
                has_kept_form = before is not None and _form(now) == _form(before)
                groups.setdefault((rule, now.dtype if has_kept_form else name), {})[name] = now
        return {tuple(own): (rule, _packed([*own.values()])) for (rule, _), own in groups.items()}

    def _is_cache(self, name: str) -> bool:
        """Whether a table outside the state_dict was made anew, as for a longer sequence."""
        buffer = self._buffers.all[name]
        if buffer.rule or buffer.key not in buffer.module._non_persistent_buffers_set:
            return False
        before, now = self._before[name], buffer.module._buffers[buffer.key]
        return now is not None and (before is None or _form(now) != _form(before))

    def give_back(self) -> None:
        for name, buffer in self._buffers.all.items():
            if not self._is_cache(name):
                buffer.module._buffers[buffer.key] = self._before[name]


def _packed(tensors: list[torch.Tensor]) -> np.ndarray:
    arrays = [imported(x) for x in tensors]
    return np.concatenate(arrays, axis=None) if len(arrays) > 1 else arrays[0]


def _are_alike(changes: list[Changes]) -> bool:
    """If not, the buffers are combined one by one, so that a refusal names the right one."""

    def outline(own: Changes) -> Any:
        return {names: rule == "same" and x.tobytes() for names, (rule, x) in own.items()}

    return all(outline(own) == outline(changes[0]) for own in changes[1:])


def _form(x: torch.Tensor) -> Any:
    return x.shape, x.dtype, x.device


def _same_bits(a: torch.Tensor, b: torch.Tensor) -> bool:
    return _form(a) == _form(b) and (torch.equal(a, b) or torch.equal(as_bytes(a), as_bytes(b)))
