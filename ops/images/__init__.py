"""Filters, objects and convolutions in n dimensions: `distkit.ndimage` and `distkit.signal`.

SciPy's own kernels do the work within a shard. On a GPU CuPy's do, which has run only on the
stand-in for CuPy and, for a few filters and `label`, on CuPy's kernels compiled for a CPU.

- Filters and morphology fetch a halo as wide as they reach, and keep the input's layout. Linear
  filters have gradients for the input and `weights`. Rank filters and grey morphology refuse an
  input that needs one.
- `label` has SciPy's numbering. It sends one plane to each neighbour, and the pairs of labels that
  touch to every rank. An image that is split along another axis is re-split along axis 0 and back.
- Measurements are replicated. Sums, means, variances, extremes and medians have gradients.
  Positions and `find_objects` give Python's tuples and lists.
- The convolutions of `signal` send the smaller operand to every rank, and have gradients for both.
  If both are split and have over 2**20 floats, they use Fourier transforms.

## Differences from SciPy

- `output` is a dtype or a tensor, never a NumPy array.
- A filter whose input needs a gradient pads it first, so its last bits can differ from those
  without.
- Of equal extremes, the positions are those of the first in C order.
- For a label that is absent, `median` gives NaN and `histogram` a row of zeros.
- A NaN spoils exactly the windows that hold it, in `uniform_filter`, the rank filters and grey
  morphology. SciPy's first spoils the rest of the line, and the others are undefined.
- The interpolation functions, the distance transforms, the Fourier filters and those that take a
  Python function, such as `generic_filter`, are missing. `map_shards` runs any local filter with a
  halo.
"""
