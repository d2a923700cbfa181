"""Which of PyTorch's operators make each row of their result from the same row of their operands.

An operator that is missing here is still right, since it then runs on the whole batch.
"""

from typing import Any

import torch

_BROADCASTING = {
    *("_to_copy", "clone", "copy", "fill", "zero", "masked_fill", "floor_divide", "where"),
    *("zeros_like", "ones_like", "full_like", "empty_like", "_pin_memory"),
}
# These work along the axes that their argument `dim` or `dims` names.
_ALONG = {
    *("sum", "mean", "std", "var", "std_mean", "var_mean", "prod", "any", "all", "logsumexp"),
    *("max", "min", "amax", "amin", "argmax", "argmin", "linalg_vector_norm"),
    *("_softmax", "_log_softmax", "cumsum", "cumprod", "sort", "topk", "flip", "roll"),
    *("cat", "stack"),
}
_OF_IMAGES = {
    *("upsample_nearest2d", "upsample_bilinear2d", "upsample_bicubic2d"),
    *("reflection_pad2d", "replication_pad2d", "avg_pool2d"),
}


def name_of(func: Any) -> str:
    return str(func.overloadpacket.__name__).removesuffix("_")


def is_rowwise(func: Any, given: dict[str, Any], tensors: list[torch.Tensor], rows: int) -> bool:
    """For a call with the arguments `given`, whose operands with the most axes have the batch."""
    name, ndim = name_of(func), max(x.ndim for x in tensors)
    if torch.Tag.nondeterministic_seeded in func.tags:
        return False
    if not all(str(result.type) == "Tensor" for result in func._schema.returns):
        return False
    if torch.Tag.pointwise in func.tags or name in _BROADCASTING:
        return all(x.ndim < ndim or len(x) in (1, rows) for x in tensors)
    if any(x.ndim < ndim or len(x) != rows for x in tensors):
        return False
    if name == "constant_pad_nd":
        return len(given["pad"]) < 2 * ndim
    if name in _ALONG:
        dims = given.get("dim", given.get("dims"))
        dims = [dims] if isinstance(dims, int) else dims or []
        return bool(dims) and all(dim % (ndim + (name == "stack")) for dim in dims)
    return name in _OF_IMAGES
