"""Random tensors.

Parameters may be scalars or tensors, with the same bits. `normal` and `uniform` pass gradients to
their parameters. `backward` draws the same noise again for that, so the noise is not kept in
memory.

A refused call raises on every rank, and leaves `out` and the generator untouched.

- `ValueError`: `out` contradicts `shape` or `dtype`, or cannot hold the values; a complex mean with
  a real dtype; a negative `std`; `low >= high`; integer bounds beyond the dtype.
- `TypeError`: Both `shape` and `size`; a `dtype` or a parameter of the wrong kind.
- `OverflowError`: A bound of `uniform`, or their difference, is not finite.

Checking a split `std`, `low` or `high` takes a small reduction over the ranks, and a tensor on a
GPU makes the host wait for it. Scalar parameters need neither.

`init(seed=...)` seeds the mesh's default generator, and `seed(n)` starts it again.

## NumPy's distributions

In `distkit.numpy.random`:

- Each value depends on the seed, the draw and its index alone, also where a sampler rejects
  candidates. Only `multivariate_normal` can differ in its last bits between machines, since it ends
  in a matrix product.
- Parameters may be tensors. Gradients flow to `loc`, `scale`, `low` and `high`, and to
  `multivariate_normal`'s `mean`. Any other parameter, and `wald`'s `scale`, refuses a tensor that
  needs one.
- A parameter that is out of range, NaN or infinite is a ValueError; `normal` passes NaN on. The
  counts that `binomial` and `hypergeometric` take may be up to 2^53.
- A single value is a Python number.
- The older functions use the default mesh's generator, so `--seed` and checkpoints cover them.
  `default_rng()` without a seed draws one from there, which makes it the same on every rank.
- A seed is an integer, or anything else that NumPy takes as one. `rng.bit_generator` is the
  `dk.Generator` behind `rng`.
- `dirichlet`, `multinomial` and `multivariate_hypergeometric` halve their categories again and
  again, and make one draw for each halving.

## Kernels

The CPU kernels release the GIL and have three paths: `avx512`, `avx2` and `portable`. distkit takes
the fastest that the processor runs, and `distkit doctor` shows which. `DISTKIT_CPU_KERNEL` names
another. Before a path is first used, a sample of every stream is compared with the portable path's;
on any difference distkit warns and takes the next path. Building needs GCC or Clang and a
little-endian 64-bit processor.

Where each path has given the same bits:

- `avx512`, `avx2`, `portable` on x86-64: Real hardware, built by GCC 12; `avx2` by Clang 14 too.
  Where a processor lacks AVX-512, the tests emulate that path.
- `portable` on AArch64: **Emulated only**, under QEMU.
- CUDA: **Compiled as host C++ only**. NVRTC compiles it for sm_80 and sm_90, and a test checks that
  its PTX rounds every operation correctly.

CuPy flushes float32 subnormals to zero. The standard streams meet none, but a parameter or a result
below 1.2e-38 in magnitude can differ between a CPU and a GPU.
"""
