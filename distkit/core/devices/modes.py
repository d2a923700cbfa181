"""PyTorch keeps `no_grad`, `inference_mode` and `autocast` for each thread. This carries them."""

import contextlib
import sys
from collections.abc import Callable
from typing import Any


def in_torchs_modes(fn: Callable[..., Any]) -> Callable[..., Any]:
    """`fn`, to be called on another thread in the modes that this one is in now."""
    torch: Any = sys.modules.get("torch")
    if not hasattr(torch, "autocast"):
        return fn
    is_inference, is_recording = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
    kinds = filter(torch.is_autocast_enabled, ("cpu", "cuda"))
    casts = {kind: torch.get_autocast_dtype(kind) for kind in kinds}
    if is_recording and not (is_inference or casts):
        return fn
    caches = torch.is_autocast_cache_enabled()

    def call(*args: Any) -> Any:
        with contextlib.ExitStack() as modes:
            modes.enter_context(torch.inference_mode(is_inference))
            modes.enter_context(torch.set_grad_enabled(is_recording))
            for kind, dtype in casts.items():
                modes.enter_context(torch.autocast(kind, dtype, cache_enabled=caches))
            return fn(*args)

    return call
