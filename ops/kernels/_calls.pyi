"""Writes calls for the agreement check, in a bounded form that is equal on ranks that agree.

`marshal.loads` gives back a scalar for a scalar, a list for a short list or tuple, and tuples for
the rest: (length, checksum) for a long list, (start, stop, step) for a slice, and for an array
(shape or layout, dtype code, requires_grad, values). A plain array's code is [byte order, code].
The values are None, or bytes that start with the first element: a sample of the elements or, with
`whole`, a checksum of them all.

Import it through ops/core/describing.py, which calls `configure`.
"""

from collections.abc import Callable
from types import FrameType
from typing import Any

from distkit.transports.agreement.journal import Signature

def configure(
    tensor_type: type,
    array_type: type,
    checksum: Callable[[bytes], bytes],  # 8 bytes
    encode_other: Callable[[Any, bool], bytes],  # any value that `encode` does not know
    encode_values: Callable[[Any, bool], bytes],  # with `whole`: an array's, or a Sharded's
    own_prefix: str,  # of the modules that `user_frame` passes over
    /,
) -> None: ...
def encode(value: Any, whole: bool, /) -> bytes: ...
def encode_call(
    signature: Signature, args: tuple[Any, ...], kwargs: dict[str, Any], whole: bool, /
) -> bytes:
    """A list of the op and its arguments: in the signature's order, completed by the defaults."""

def user_frame(frame: FrameType, /) -> FrameType: ...
