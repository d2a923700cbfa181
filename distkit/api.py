"""The public names, which `distkit` offers as its own."""

from distkit.errors import MismatchError, RankError, RankTimeoutError
from distkit.files import load, load_checkpoint, save, save_checkpoint
from distkit.generator import Generator
from distkit.mesh import Mesh, get_mesh, init
from distkit.ops import fft
from distkit.ops.autograd import leaves  # noqa: F401 (Tensor forwards to it)
from distkit.ops.autograd.recomputing import recompute
from distkit.ops.creation import (
    arange,
    empty,
    empty_like,
    full,
    full_like,
    linspace,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from distkit.ops.elementwise import ufuncs
from distkit.ops.elementwise.functions import (
    angle,
    astype,
    clip,
    copy,
    imag,
    isclose,
    real,
    round,
    where,
)
from distkit.ops.elementwise.ufuncs import *  # noqa: F403
from distkit.ops.indexing import assignment  # noqa: F401 (Tensor forwards to it)
from distkit.ops.indexing.reading import take, take_along_axis
from distkit.ops.interop import protocols  # noqa: F401 (Tensor forwards to it)
from distkit.ops.interop.mapping import map_shards
from distkit.ops.kernels import cpu_kernel
from distkit.ops.linalg.products import dot, matmul, tensordot
from distkit.ops.random.distributions import (
    get_generator,
    integers,
    normal,
    permutation,
    seed,
    uniform,
)
from distkit.ops.reductions.extrema import argmax, argmin, max, min
from distkit.ops.reductions.logic import all, allclose, any, array_equal
from distkit.ops.reductions.scans import cumsum
from distkit.ops.reductions.sums import logsumexp, mean, sum
from distkit.ops.reductions.variance import std, var
from distkit.ops.shape.axes import broadcast_to, expand_dims, moveaxis, squeeze, swapaxes, transpose
from distkit.ops.shape.joining import concat, roll, stack
from distkit.ops.shape.padding import pad
from distkit.ops.shape.reshaping import ravel, reshape
from distkit.ops.slicing import flip, slice
from distkit.ops.splitting import from_shards, gather, split_and_load, split_data
from distkit.ops.tensor_array import (
    TensorArray,
    array_length,
    array_read,
    array_write,
    create_array,
    tensor_array_to_tensor,
)
from distkit.ops.windows.views import fold, sliding_window_view, unfold
from distkit.tape import no_grad
from distkit.tensors import Tensor
from distkit.training.batching import batches
from distkit.training.clipping import clip_global_norm
from distkit.training.collectives import all_reduce, broadcast

concatenate = concat

__all__ = [
    "Generator",
    "Mesh",
    "MismatchError",
    "RankError",
    "RankTimeoutError",
    "Tensor",
    "TensorArray",
    "all",
    "all_reduce",
    "allclose",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "array_equal",
    "array_length",
    "array_read",
    "array_write",
    "astype",
    "batches",
    "broadcast",
    "broadcast_to",
    "clip",
    "clip_global_norm",
    "concat",
    "concatenate",
    "copy",
    "cpu_kernel",
    "create_array",
    "cumsum",
    "dot",
    "empty",
    "empty_like",
    "expand_dims",
    "fft",
    "flip",
    "fold",
    "from_shards",
    "full",
    "full_like",
    "gather",
    "get_generator",
    "get_mesh",
    "imag",
    "init",
    "integers",
    "isclose",
    "linspace",
    "load",
    "load_checkpoint",
    "logsumexp",
    "map_shards",
    "matmul",
    "max",
    "mean",
    "min",
    "moveaxis",
    "no_grad",
    "normal",
    "ones",
    "ones_like",
    "pad",
    "permutation",
    "ravel",
    "real",
    "recompute",
    "reshape",
    "roll",
    "round",
    "save",
    "save_checkpoint",
    "seed",
    "slice",
    "sliding_window_view",
    "split_and_load",
    "split_data",
    "squeeze",
    "stack",
    "std",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tensor",
    "tensor_array_to_tensor",
    "tensordot",
    "transpose",
    "unfold",
    "uniform",
    "var",
    "where",
    "zeros",
    "zeros_like",
]
__all__ += ufuncs.__all__
