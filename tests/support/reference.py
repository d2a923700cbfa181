"""The streams of docs/random.md, written again in NumPy from that description."""

import numpy as np

M0, M1, W0, W1 = 0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85
MASK = 0xFFFFFFFF


def philox(seed, draw, blocks):
    """Words 0 to 3 of each block, as uint64 arrays."""
    blocks = np.asarray(blocks, np.uint64)
    x = [blocks & MASK, blocks >> 32, *(np.full_like(blocks, w) for w in (draw & MASK, draw >> 32))]
    for r in range(10):
        k0, k1 = (seed + r * W0) & MASK, ((seed >> 32) + r * W1) & MASK
        p0, p1 = x[0] * M0, x[2] * M1
        x = [(p1 >> 32) ^ x[1] ^ k0, p1 & MASK, (p0 >> 32) ^ x[3] ^ k1, p0 & MASK]
    return x


def pair_words(seed, draw, index, dtype):
    """The words `a` and `b` of the pair that each element belongs to."""
    pair = index // 2
    if dtype == np.float32:
        w = philox(seed, draw, pair // 2)
        return np.where(pair % 2, w[1], w[0]), np.where(pair % 2, w[3], w[2])
    w = philox(seed, draw, pair)
    return w[0] | w[1] << 32, w[2] | w[3] << 32


def normal(seed, draw, index, dtype):
    """With NumPy's own logarithm, sine and cosine, so equal to the kernel only up to rounding."""
    a, b = pair_words(seed, draw, index, dtype)
    if dtype == np.float32:
        u = ((a >> 1).astype(dtype) + ((b & 255) | 1).astype(dtype) / 256) / 2**31
        t = ((b.astype(np.uint32).view(np.int32) >> 10) + 0.5) / 2**21
        swap, negate = b >> 8 & 1, b >> 9 & 1
    else:
        u = ((a >> 32) * 2.0**32 + ((a & MASK) + 0.5)) / 2**64
        t = ((b >> 12) + 0.5) / 2**51 - 1
        swap, negate = b & 1, b >> 1 & 1
    radius = np.sqrt(-2 * np.log(u.astype(np.float64)))
    angle = t * np.pi / 4
    return np.where(negate, -radius, radius) * np.where(
        index % 2 == swap, np.cos(angle), np.sin(angle)
    )


def uniform(seed, draw, index, dtype):
    a, b = pair_words(seed, draw, index, dtype)
    word, bits = np.where(index % 2, b, a), np.finfo(dtype).nmant + 1
    return ((word >> (8 * np.dtype(dtype).itemsize - bits)) / 2**bits).astype(dtype)


def integers(seed, draw, index, low, high):
    """A list of Python's integers."""
    words = zip(*(w.tolist() for w in philox(seed, draw, np.ravel(index))))
    numbers = [sum(word << 32 * j for j, word in enumerate(four)) for four in words]
    return [low + (number * (high - low) >> 128) for number in numbers]


def permutation(seed, draw, n, positions):
    """A list of Python's integers."""
    blocks = [(8 * n + j) % 2**64 for j in range(8)]
    keys = np.stack(philox(seed, draw, blocks), axis=1).reshape(16, 2).tolist()
    bits = max(8, (n - 1).bit_length())
    widths = (bits - bits // 2, bits // 2)

    def network(value):
        halves = list(divmod(value, 2 ** widths[1]))
        for r, (k0, k1) in enumerate(keys):
            side = r % 2
            x = (halves[1 - side] ^ k0) * M0 & MASK
            x = ((x ^ x >> 16) + k1) * M1 & MASK
            x = (x ^ x >> 15) * W0 & MASK
            halves[side] = (halves[side] + (x >> 32 - widths[side])) % 2 ** widths[side]
        return halves[0] * 2 ** widths[1] + halves[1]

    def walk(value):
        while (value := network(value)) >= n:
            pass
        return value

    return [walk(position) for position in positions]
