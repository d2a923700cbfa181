"""NumPy and CuPy devices: allocate, copy, synchronise, run a function per shard.

## Choosing GPUs

If a scheduler shows each rank GPUs of its own, the rank takes all that it sees. `init` makes the
rank's first GPU the current one for CuPy in this thread. With `set_default=False` it does so only
if there is no default mesh yet. It opens no CUDA context on another rank's GPU. `split_data` sends
each piece from the host straight to its GPU. A mesh cannot mix CPUs and GPUs.

## Transports

Within a process, data is copied directly from GPU to GPU, and CUDA events keep the copies in order.

- If NCCL fails to start, `auto` warns and takes the next transport. `nccl` raises an error.
- NCCL has no timeout. So ranks allocate first, and confirm over MPI that all have, before they
  queue anything. One that runs out of memory raises `MemoryError`, and the others `RankError`.
- `nccl` and `cuda-mpi` copy an array that is not contiguous, whole, before sending it.
- One GPU per rank is the most direct layout. A rank's further GPUs reach other ranks through its
  first one under `nccl`, and through the host under `cuda-mpi`.
- Sums over shards use these same messages and distkit's fixed tree, not NCCL's reductions, whose
  order depends on the hardware.

## When the host waits

Ops queue their work on each GPU's current CuPy stream and return. The host waits for a GPU only:

- to read values: `item`, `numpy`, `save`, `clip_global_norm`;
- on several ranks, to hash a new or changed replicated operand, which `check="calls"` leaves out;
- where a shape or an error depends on values: masks, index arrays, an integer array as an exponent,
  arrays as the parameters of a random draw;
- in `all_reduce` and `broadcast`, if some of the arrays share memory;
- in the float32 gradient of a long index array, to count its repeats;
- once per `recompute` in backward, to see that the function repeated itself;
- before MPI touches GPU data, and in `mesh.barrier()`;
- when it is 64 MiB ahead with uploads.

`all_reduce` and `broadcast` work on CuPy arrays and PyTorch CUDA tensors in place, through DLPack.
PyTorch's default stream is also CuPy's. Under another PyTorch stream, call `mesh.barrier()` before
using the result.

## Differences from the CPU

Random draws and data movement have the same bits as on the CPU. `fold`, and the gradients of
`unfold` and of index arrays, use no atomic additions, so they are the same in every run. The
gradient of an index array, and a weighted histogram, add up to 512 values for one place in NumPy's
order. More are added as a tree of such groups, so that a few crowded bins do not leave the GPU
idle.

CuPy differs from NumPy in some places. distkit restores NumPy's behaviour in these, at the cost of
several kernels in place of one:

- indices out of range, which CuPy wraps around;
- dtypes and ufuncs that CuPy lacks;
- rounding in `//`, `%`, `fmod` and `round`;
- which NaN `argmin` and `argmax` pick;
- the order of NaNs with the sign bit, and of float32 subnormals: floats are sorted and searched by
  integer keys;
- very long arrays in `cumsum`, where CuPy's indices overflow;
- complex `/`, powers, `expm1` and `log2`, and float16 `nextafter`.

These differences remain:

- Other floating-point results agree with the CPU's up to rounding. Pinned shards are added in the
  same order on any mesh, but within a shard CuPy and cuBLAS may choose their order by its alignment
  in memory. So the same bits on every mesh of one GPU model are not yet established.
- float32 subnormals become zero in arithmetic, and casting a float that is out of range to an
  integer gives other values.
- A complex operand with an infinite or NaN part can give another mix of infinity, NaN and zero, as
  in powers, `exp2` and `sign`. One with a NaN part can also compare otherwise in `<` and `>`.
- `argmin` and `argmax` of floats take a temporary byte for each element, also of windows.
- GPUs raise no floating-point warnings, and ignore `np.errstate`.
- CuPy arrays cannot be read-only. Do not write to `local_shards` or to `map_shards`' arguments.
"""
