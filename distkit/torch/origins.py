"""Keeps a shard's tensors to that shard, though the user's code may store them anywhere.

A forward hook that fills a dict, or a `forward` that sets an attribute, was written for one pass
at a time. Here such a place holds the tensor of whichever shard came last.
"""

import weakref
from collections.abc import Iterable
from typing import Any

import torch

from distkit.engine.toolkit.calls import inside_shard

# Only the first argument gives these their values.
_OF_FIRST = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
_SEQUENCES = list, tuple
_FORMS = {int, bool, torch.Size, torch.dtype, torch.device}


class Origins:
    """For the tensors of one pass: the shards whose rows went into them, a bit for each."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[Any, int]] = {}

    def mark(self, values: Iterable[Any], shards: int) -> None:
        for x in values:
            if isinstance(x, torch.Tensor):
                self._known[id(x)] = weakref.ref(x), shards
            elif isinstance(x, _SEQUENCES):
                self.mark(x, shards)

    def of(self, values: Iterable[Any]) -> int:
        shards, known = 0, self._known
        for x in values:
            if (entry := known.get(id(x))) and entry[0]() is x:
                shards |= entry[1]
            elif isinstance(x, _SEQUENCES):
                shards |= self.of(x)
        return shards

    def follow(self, func: Any, args: Any, kwargs: Any, result: Any) -> None:
        """Note a call. What takes only its form from the rows may be cached for all shards."""
        if type(result) in _FORMS:
            return
        name = getattr(func, "__name__", "")
        if name == "__setitem__":
            result = args[0]
        elif name.startswith("new") or name.endswith("_like"):
            return
        if shards := self.of(args[:1] if name in _OF_FIRST else (*args, *kwargs.values())):
            self.mark((result,), shards)

    def require_own(self, op: str, shard: int, results: Iterable[Any]) -> None:
        if self.of(results) & ~(1 << shard):
            raise RuntimeError(
                f"{op}: one shard's result uses a tensor that another has stored, as a forward "
                "hook does in a dict that all shards share. Return that tensor from forward, or "
                "let the hook set an attribute of the wrapped model's module."
            )


def require_shard(_: Any) -> None:
    """A hook for the nodes of a shard's graph, which only that shard's backward pass may run."""
    if not inside_shard.get():
        raise RuntimeError(
            "DataParallel: the loss uses a tensor that forward or a hook has stored, such as an "
            "extra loss in an attribute, but that covers only one shard. Return it from forward, "
            "with a row for each sample."
        )
