"""Fourier transforms.

Any axis may be transformed, and the result is split along the same axis as the input.

To transform the split axis, distkit re-splits along another axis, transforms, and splits back. For
real input, `fftn` computes half of the spectrum and mirrors it on the way back.

If no other axis has an element for every shard, as in a vector, the signal is folded into a matrix,
which takes three re-splits. That needs a length with two factors of at least the shard count. Any
other length, such as a prime, takes three such transforms of twice the length.
`scipy.fft.next_fast_len` gives a good length to pad to.
"""
