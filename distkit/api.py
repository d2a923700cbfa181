"""The public names, which `distkit` offers as its own."""

from distkit import constants, declared, fft, linalg
from distkit.constants import *  # noqa: F403
from distkit.core.errors import MismatchError, RankError, RankTimeoutError
from distkit.core.generator import Generator
from distkit.core.mesh import Mesh, get_mesh, init
from distkit.declared import *  # noqa: F403
from distkit.engine.kernels import cpu_kernel
from distkit.engine.tape import no_grad
from distkit.engine.tensors import Tensor
from distkit.files import (
    Checkpoints,
    load,
    load_checkpoint,
    load_table,
    save,
    save_checkpoint,
    save_table,
)
from distkit.ops.interop.inspection import NamespaceInfo
from distkit.ops.tensor_array import TensorArray
from distkit.profiles import profile, profile_launched_rank
from distkit.training.batching import batches
from distkit.training.clipping import clip_global_norm
from distkit.training.collectives import all_reduce, broadcast
from distkit.training.reducing import reduce_shards
from distkit.training.stopping import should_stop

__all__ = [
    "Checkpoints",
    "Generator",
    "Mesh",
    "MismatchError",
    "RankError",
    "RankTimeoutError",
    "Tensor",
    "TensorArray",
    "all_reduce",
    "batches",
    "broadcast",
    "clip_global_norm",
    "cpu_kernel",
    "fft",
    "get_mesh",
    "init",
    "linalg",
    "load",
    "load_checkpoint",
    "load_table",
    "no_grad",
    "profile",
    "reduce_shards",
    "save",
    "save_checkpoint",
    "save_table",
    "should_stop",
]
__all__ += declared.__all__
__all__ += constants.__all__

# Public too, but `from distkit import *` must not bring them: it would hide Python's `bool`.
UNLISTED = {"bool": constants.bool_, "ndarray": Tensor, "__array_namespace_info__": NamespaceInfo}


profile_launched_rank()
