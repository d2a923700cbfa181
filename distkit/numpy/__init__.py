"""NumPy's names, for a program whose large arrays are to be split: `import distkit.numpy as np`.

It has all of NumPy's public names, with `linalg`, `fft` and `random`. Most are distkit's ops.

## Which arrays are split

A new array of more than 65,536 elements is split evenly along one axis. A smaller one is
replicated. The axis follows from the shape alone, so with `num_shards` pinned the bits are the same
on any mesh.

- If one axis is more than 8 times as long as every other, that axis is split.
- Otherwise it is the second to last of the axes that are at least 16 long. If there are not two of
  those, it is the longest axis.

So `(2000, 2000)` and `(60000, 28, 28)` are split along axis 0. `(9, 400, 600)` is split along axis
1, which lines its fields up with `(400, 600)`. A large result's layout depends on where it comes
from:

- Small operands, in arithmetic, products, index arrays, `outer`, `meshgrid`, `tile`, `diag`, `pad`,
  `concatenate`, `stack`, `broadcast_to` or a padded FFT: Split by the rule. No rank ever holds it
  whole.
- Any other function that returns one new array: Split by the rule, after each rank has computed it
  whole.
- A split operand: As ops.md says, however small the result is. But what a mask picks stays in its
  shards, unless one of them would have over 1.5 times its share.
- A large operand that is replicated: Replicated.
- A method that sums the split axis away; a function with several results, such as `histogram2d`:
  Replicated.

Only tensors that descend from `distkit.numpy` split by themselves. They mix freely with those of
`distkit`'s own creation functions, and the results then count as descendants. A checkpoint records
which tensors are.

A square matrix above 512 × 512 that distkit cannot factorise while it is split, as for `eigh`, is
gathered with a warning, and every rank factorises it. Tensors that are not descendants raise an
error there.

## What stays NumPy's

- Names that have nothing to do with split data are NumPy's own: dtypes, `seterr`, `hanning`,
  `polynomial`. They read replicated tensors as arrays, return NumPy arrays, and refuse split
  tensors.
- Arrays of text, dates, objects or records are NumPy's, and are never split.
- A view of a NumPy array, as from `reshape`, is NumPy's too. `asarray` and `ascontiguousarray` copy
  the array into a tensor, so a write to one does not show in the other.
- A ufunc of plain numbers, such as `np.sqrt(2)`, gives NumPy's scalar.

`isinstance(x, np.ndarray)` is true of both kinds of array.

## Files

- `save` to a path, `load` of a `.npy` path: Each rank writes or reads its own shards of the one
  file.
- `savetxt`, `savez`, `savez_compressed`, `x.tofile`, `save` to an open file: Rank 0 collects the
  arrays and writes. The others wait for it, and get its error. A buffer, a compressed stream, or a
  file whose name differs between the ranks, is written by each.
- `loadtxt`, `genfromtxt`, `fromfile`, a member of a `.npz` file: Each rank reads the whole array,
  and keeps its own part.

## Differences from NumPy

These hold for all tensors.

- **Memory order is kept as a fact, not in the shards.** `order=`, `x.flags`, `x.strides`, `x.base`,
  `shares_memory` and `x.shape = ...` act as in NumPy, and so decide what is a view. They change
  neither layouts nor speed. A result of index arrays, a sort, a scan or a product counts as in C
  order.
- **`out=`** takes a tensor of any layout, which it keeps. Apart from the ufuncs, the result is
  computed first and then written, so `out=` saves no memory.

- `argsort`, `partition`, `argpartition`: Where NumPy leaves the order open, it is that of a stable
  sort.
- `qr`, `svd`: A vector may have the other sign, by a rule that is the same on every layout.
- A ufunc with `where=` and no `out`: The other elements are 0, where NumPy leaves them unset.
- `overwrite_input=True`: The input stays as it is.
- A cast of NaN, or of a float beyond the integer type's range: NumPy leaves the value open, and it
  may follow the layout.
- `convolve`, `correlate`: Every rank gets the whole of the shorter vector. For two long ones, use
  `fft`.
- The histograms, `interp`: Complex coordinates are a TypeError.
- `unwrap`: Differences of unsigned integers do not wrap around, as NumPy's do.
- `unique(axis=)`: Rows with NaN come last in float16 too, where NumPy puts them first.
- `lexsort`: Give split keys as a tuple, because NumPy does not look for tensors in a list.
- `frombuffer`, `asarray` of a NumPy array: The tensor is a copy, so writes to one do not show in
  the other.
- `x.view(...)`: It takes a shape, and no dtype but its own.
- `tensordot`, `einsum`: A result without axes is always a scalar, where NumPy may give a 0-d array.
- `matrix_power(x, 1)`, `polyder(p, 0)`: The result is a copy, where NumPy returns the operand
  itself.
- Several: A 0-d or empty input may give another shape, dtype or error. `nanquantile` of nothing has
  `q`'s shape, for example. A result without axes may be a scalar where NumPy has a 0-d array, and
  a list that NumPy returns as a list, as `trim_zeros` does, comes back as a tensor.

In three more ways descendants of `distkit.numpy` follow NumPy, and other tensors do not.
`x == None` compares each element, `[0] * n` repeats the list if `n` is an integer scalar, and
`np.stack(x)` joins the rows of one tensor. Likewise `distkit.numpy.linalg.eig` gives real results
where NumPy does.

Tensors lack the methods that work on raw memory: byteswap, ctypes, data, dump, dumps, getfield,
setfield, and resize in place. Their scalars lack `is_integer` and `bit_length`; use `x.item()`. For
`array[x]` with a plain array and a split index, which NumPy does not hand over, write
`dk.take(array, x, axis=0)`.

A tensor's device is its mesh, so `device=x.device` makes a tensor beside `x`. `x.to_device(mesh)`
copies to another mesh of the same ranks, such as one of their GPUs, and passes gradients back.

DLPack never shares memory with a tensor. `from_dlpack` copies, a replicated tensor exports a copy
on the host, and a split one raises BufferError. Export `x.local_shards` to hand over shards without
a copy.

## What is refused

The calls in the tests of NumPy 2.4.6's `_core`, `lib`, `linalg` and `fft` were replayed on one
process, with every array in three shards, one often empty. That was 36,000 calls of functions,
methods and operators on numbers, with up to 12 from each place in the tests. They gave NumPy's
results up to rounding, apart from the differences above and these refusals:

- A dtype that tensors lack: text, dates, objects, records, subarrays and long doubles. `None` or
  text as an operand beside a tensor, as in `np.where(x, None, None)`.
- A split tensor where a few settings belong, such as `pad`'s widths or `partition`'s `kth`.
- One split vector in place of a list, as in `np.stack(x)`. Outside `distkit.numpy` that goes for
  any one tensor: write `np.stack(list(x))`, or use `moveaxis`.
- A list of split tensors in place of one array, as in `np.transpose([a, b])`. NumPy does not look
  into the list, but `dk.transpose` does.
- An `out` whose shape is not the result's, which NumPy's quantiles allow for a single number. An
  `out` of `einsum` that needs an unsafe cast, which NumPy allows with `optimize`.
- A ufunc's `order`, `subok`, `signature`, `sig` and `axes`, `out=...`, and `initial=np._NoValue`.
  That includes `matmul`, `vecdot` and `matvec`, and the ufunc's keywords in `clip`.
- `subok` in `x.astype`, `ndmax` in `array`, and `writeable` in `sliding_window_view`.
- `x.view(dtype)`, and `x.choose(a, b)` for `x.choose([a, b])`.
- NaN or infinity as the number to write into an unsigned tensor.
- A number for the `mode` of `convolve` or `correlate`, `qr`'s mode `"raw"`, and one vector as all
  of `lexsort`'s keys.
- A split tensor in `array_str`, `array_repr`, `array2string` and `asmatrix`, and any tensor in
  `frombuffer` or a function made by `frompyfunc`.
"""

import numpy as _numpy

from distkit.numpy import fft as fft
from distkit.numpy import linalg as linalg
from distkit.numpy import random as random
from distkit.numpy.arrays import c_ as c_
from distkit.numpy.arrays import isscalar as isscalar
from distkit.numpy.arrays import mgrid as mgrid
from distkit.numpy.arrays import ndarray as ndarray
from distkit.numpy.arrays import ogrid as ogrid
from distkit.numpy.arrays import r_ as r_
from distkit.numpy.arrays import vectorize as vectorize
from distkit.numpy.files import fromfile as fromfile
from distkit.numpy.files import genfromtxt as genfromtxt
from distkit.numpy.files import load as load
from distkit.numpy.files import loadtxt as loadtxt
from distkit.numpy.files import save as save
from distkit.numpy.files import savetxt as savetxt
from distkit.numpy.files import savez as savez
from distkit.numpy.files import savez_compressed as savez_compressed
from distkit.numpy.functions import forwarding as _forwarding

__getattr__ = _forwarding(_numpy, globals())
