"""Helpers for data-parallel training.

## Nested data

`split_data`, `batches`, `gather` and `concat` take mappings and dataclasses, nested to any depth up
to 100, and return the same structure. Numbers, strings and `None` in them pass through. A list or
tuple in them is one array, as it is on its own.

## Results of `reduce_shards`

A result must have the same structure, shapes and dtypes for every shard. Every rank gets the total
in that form, even a rank without a shard; only booleans change, as their sum is a count. A device
holds about `log2` of its shards' results at a time. An error in `fn` is raised on every rank.
PyTorch's `no_grad` and `autocast` hold in `fn` on every device's thread, as they do in
`map_shards`.

`DataParallel` and `dk.torch.batches` likewise refuse split data that needs a gradient. `dk.batches`
passes gradients on to distkit's tensors.

## Calls that work in place

`all_reduce`, `broadcast` and `clip_global_norm` write to the arrays that they get.

- **Gradients** do not pass through them, so they refuse a result that needs one, such as a loss.
  Pass its `detach().clone()`. PyTorch's parameters and their `.grad` are fine. As after any write,
  PyTorch then refuses a backward pass that needs the old values.
- **Arrays may share memory,** as tied weights do. If they do so on only some ranks or devices, they
  cannot hold their results: every rank raises `MismatchError`, and nothing is written. For
  `broadcast` it is enough that the root has every tie that another rank has.
- **Clipping** works for all finite values, also where their squares would overflow. NaN or an
  infinity raises `ValueError`. To skip such a step, as with a loss scale, pass
  `check_isfinite=False`: nothing is scaled, and the norm that is returned is not finite.
"""
