"""Checkpoints: nested state, saved whole or not at all.

## What a checkpoint holds

Each kind of value in `state`, and what it comes back as:

- tensor: a tensor with the same shard lengths and `requires_grad`, without `.grad` or history.
- NumPy or CuPy array, NumPy scalar: the same in NumPy; object, record and 8-bit float dtypes are
  refused.
- PyTorch tensor: a PyTorch tensor on the CPU, with its `requires_grad`; sparse and quantized ones
  are refused.
- JAX array or random key: the same, on JAX's default device; a weak type stays weak.
- `dk.Generator`: a new generator in that state.
- `None`, bool, int, float (NaN and infinities too), str, bytes: itself.
- path: a `pathlib.Path`.
- mapping, list, tuple, up to 100 deep: a plain dict, list or tuple, in the same order; keys may be
  `None`, numbers, strings, or tuples of them.
- `Counter`: a `Counter`.
- dataclass: a dict of its fields.
- `state_dict` of a PyTorch model, optimizer or scheduler: what its `load_state_dict` takes.

Nothing is unpickled, and a file cannot name a class to import. So a named tuple comes back as a
plain tuple, unless you pass `like`: state of the same structure, such as that of a new run. Each
container then gets the type of its counterpart in `like`, and each array the library and device.
The values, keys and lengths are the stored ones, so a new optimizer's empty state will do. A named
tuple or dataclass whose fields do not fit raises `ValueError`.

PyTorch and JAX are imported only if the checkpoint holds their arrays. Where one is not installed,
its arrays come back as NumPy's, with the same values. A 64-bit array that JAX would narrow raises
`ValueError`; turn on `jax_enable_x64` before you load it.

A tensor or array that occurs twice comes back as one object, so tied weights stay tied. Apart from
the shards of split tensors, the state must be the same on every rank; a value such as `time.time()`
raises a `MismatchError` that names its key. Arrays and replicated tensors are compared in every
element, unless the mesh's check is off.

## Resuming, or starting another run

A run gets the stored generator back if it has the stored run's starting seed, or none. The starting
seed comes from `init(seed=...)`, the launcher's `--seed` or `DISTKIT_SEED`, or from `dk.seed`
before the first draw, save or load. A later `dk.seed`, such as one for each epoch, does not make it
another run. Formats 1 and 2 do not record the starting seed, so the stored generator's seed stands
for it. A `dk.Generator` in `state` always comes back as it was stored.

PyTorch's global generator follows the same rule, if PyTorch is imported at both the save and the
load. That includes the generator of the current GPU, which has not been tested. If the ranks'
generators differed, each gets its own back, and a rank that the stored run lacked keeps what it
has. Only distkit's seed tells runs apart, so a sweep over `torch.manual_seed` alone must call it
after loading.

## Going on bit for bit

Pin `num_shards` in `init` to the same number in both runs, and load without `num_shards`. With
another number the stored values are the same, but later sums round differently, so
`load_checkpoint` tells you the number that was pinned. Rounding also follows memory order. A
transposed array comes back transposed, but a stepped, reversed or broadcast view comes back dense,
so keep its `.copy()` in the state.

Passing `num_shards` rebalances the split tensors, and each rank still reads only its part.
`load_checkpoint` suggests that if a tensor has no empty shard, but too few to keep every device
busy.

## Saving

A save makes the folder's parents if needed. It replaces only a checkpoint or an empty folder, and
files that you add to a checkpoint's folder stay.

In `Checkpoints`, each step is an ordinary checkpoint, such as `run/step-00000005`. Files of your
own stay, and so does a checkpoint of another name, such as `run/best`. Saving a step below the
latest raises `ValueError`, because the next `load()` would pass over it. To go back to an earlier
step, remove the later folders first.

After a save in the background, `wait()` is collective and optional: the next save or load waits
too, and so does the end of the program. Whichever call waits first raises the save's error, on
every rank. If none does, the program prints the error and exits with status 1. A kill leaves the
checkpoint that was there before.

## The commands

`distkit checkpoint show` and `export` run on one process, need neither PyTorch nor JAX, and take a
checkpoint or a folder of them, of which they read the latest. An entry's name is its keys, joined
by dots. `--key` picks a part of the state, and is cut from the names.

`show` lists the first entries of each part, with their dtypes, shapes and sizes. `--all` lists
every entry, and `--verify` compares all the data with its checksums.

`export` needs `pip install 'distkit[safetensors]'`, and memory for the arrays that it writes. Split
tensors are written whole, tied weights under each of their names, and plain values not at all. So
`model.load_state_dict(safetensors.torch.load_file("model.safetensors"))` works. An existing file is
replaced only with `--overwrite`.
"""
