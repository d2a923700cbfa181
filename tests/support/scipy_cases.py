"""Calls that are the same for SciPy and distkit. Run as a script, it prints their checksums.

A case gets the library, and `put`, which makes one of that library's arrays.
"""

import hashlib

import numpy as np
import scipy.ndimage
import scipy.signal
import scipy.sparse
import scipy.sparse.linalg

import distkit as dk

rng = np.random.default_rng(0)
IMAGE, CUBE, TAPS = rng.normal(size=(9, 7)), rng.normal(size=(7, 4, 5)), rng.normal(size=(4, 3))
BYTES, MASK = (IMAGE * 30 + 99).astype(np.uint8), IMAGE > -0.4
LABELS, INDEX = rng.integers(0, 4, IMAGE.shape), [3, 1, 2]
WIDE = scipy.sparse.csr_array(rng.normal(size=(7, 9)) * (rng.random((7, 9)) < 0.5))
SQUARE = (WIDE @ WIDE.T + scipy.sparse.diags_array(np.arange(1.0, 8))).tocsr()
SKEW = (SQUARE + 1j * WIDE[:, :7]).tocsr()
JACOBI = scipy.sparse.diags_array(1 / SQUARE.diagonal())
B, ROWS, COLUMNS = IMAGE[0], rng.integers(0, 5, 9), rng.integers(0, 3, 9)
TIGHT = {"rtol": 1e-12}
CASES = {}


def image(name, x, *args, **options):
    def case(lib, put):
        given = (put(a) if a is LABELS else a for a in args)
        return getattr(lib.ndimage, name)(put(x), *given, **options)

    CASES[f"{name} {len(CASES)}"] = case


for mode in ("reflect", "constant", "nearest", "mirror", "wrap"):
    image("correlate", IMAGE, TAPS, mode=mode, cval=2, origin=(-2, 1))
    image("gaussian_filter", IMAGE, (3, 0.6), (1, 0), mode=mode, cval=2)
    image("median_filter", BYTES, (4, 3), mode=mode, cval=2, origin=(1, 0))
    image("grey_opening", IMAGE, structure=TAPS, mode=mode)
image("convolve", IMAGE, TAPS + 1j, origin=(1, 0))
image("convolve1d", BYTES, TAPS[:, 0], 0, float)
image("correlate1d", IMAGE, TAPS[0], 0)
image("gaussian_filter1d", IMAGE, 1.5, 0, radius=2)
image("uniform_filter", CUBE, (4, 1, 2), mode=["wrap", "nearest", "mirror"], origin=(1, 0, -1))
image("rank_filter", IMAGE, 2, footprint=TAPS > 0)
image("percentile_filter", CUBE, 30, 3, axes=(0, 2))
for name in ("uniform", "minimum", "maximum"):
    image(f"{name}_filter1d", IMAGE, 4, 0, origin=-1)
for name in ("sobel", "prewitt", "laplace"):
    image(name, CUBE)
for name in ("gaussian_laplace", "gaussian_gradient_magnitude"):
    image(name, IMAGE, 0.7)
for name in (
    *("minimum_filter", "maximum_filter", "grey_erosion", "grey_dilation", "grey_closing"),
    *("morphological_gradient", "morphological_laplace", "white_tophat", "black_tophat"),
):
    image(name, BYTES, (4, 2))
for name in ("erosion", "dilation", "opening", "closing", "fill_holes", "hit_or_miss"):
    image(f"binary_{name}", MASK)
image("binary_dilation", IMAGE > 1.2, TAPS > 0, 2, MASK, origin=(1, 0))
image("binary_erosion", IMAGE > -1.5, None, 2, border_value=1)
image("binary_propagation", IMAGE > 1.2, None, MASK)
for x, structure in (
    (MASK, None),
    (CUBE > 0.3, None),
    (CUBE > 1, np.ones((3, 3, 3))),
    (B > 0, None),
):
    image("label", x, structure)
image("label", MASK, np.eye(3))
image("find_objects", LABELS * (IMAGE > 1), 5)
for name in (
    *("sum_labels", "mean", "variance", "standard_deviation", "median", "center_of_mass"),
    *("minimum", "maximum", "minimum_position", "maximum_position", "extrema"),
):
    image(name, IMAGE, LABELS, INDEX)
image("mean", BYTES, LABELS)
image("maximum", BYTES, LABELS, [2, 9])
image("histogram", IMAGE, -1, 1, 3, LABELS, 2)


def signal(name, a, b, *args):
    CASES[f"signal.{name} {len(CASES)}"] = lambda lib, put: getattr(lib.signal, name)(
        put(a), put(b), *args
    )


for mode in ("full", "same", "valid"):
    signal("convolve", BYTES.astype(int), LABELS[:4, :2], mode)
    signal("correlate", TAPS, IMAGE + 1j, mode)
    signal("correlate", IMAGE, TAPS * 1j, mode)
    signal("fftconvolve", CUBE, CUBE[:2, :3, :1], mode)
    signal("fftconvolve", IMAGE, IMAGE[:4], mode, 0)


def sparse(lib, matrix):
    """With uneven and empty shards."""
    counts = {"counts": [2, 0, 1, matrix.shape[0] - 3]} if lib is dk else {}
    return lib.sparse.csr_array(matrix, **counts)


def eigsh(lib, matrix, *args, **options):
    values, vectors = lib.sparse.linalg.eigsh(sparse(lib, matrix), *args, **options)
    return values, abs(vectors)


def operator(lib):
    return lib.sparse.linalg.LinearOperator((7, 7), lambda v: 3 * v + np.roll(v, 1), dtype=float)


CASES |= {
    "A @ x": lambda lib, put: (sparse(lib, WIDE) @ put(IMAGE), SKEW @ put(B)),
    "A.T @ x": lambda lib, put: (sparse(lib, WIDE).T @ put(B), put(IMAGE) @ sparse(lib, SKEW)),
    "triplets": lambda lib, put: lib.sparse.csr_array((put(LABELS[:, 0]), (put(ROWS), COLUMNS))),
    "compressed": lambda lib, put: lib.sparse.csr_array(
        (put(WIDE.data), WIDE.indices, WIDE.indptr)
    ),
    "dense": lambda lib, put: lib.sparse.csr_array(put(LABELS)),
    "empty": lambda lib, put: lib.sparse.csr_array((3, 7)) @ put(B),
    "diags": lambda lib, put: lib.sparse.diags_array([put(B), 2.0], offsets=[1, -2], shape=(7, 9)),
    "eye": lambda lib, put: lib.sparse.eye_array(4, 6, k=3),
    "sums": lambda lib, put: 2 * sparse(lib, SKEW).T - sparse(lib, SQUARE) / 3 + SQUARE,
    "scaling": lambda lib, put: sparse(lib, WIDE).T.multiply(put(B)).multiply(put(IMAGE[:, :1])),
    "totals": lambda lib, put: [sparse(lib, WIDE).sum(axis) for axis in (None, 0, 1)],
    "diagonal": lambda lib, put: [sparse(lib, WIDE).diagonal(k) for k in (0, 3, -2)],
    "cg": lambda lib, put: lib.sparse.linalg.cg(sparse(lib, SQUARE), put(B), M=JACOBI, **TIGHT),
    "cg fails": lambda lib, put: lib.sparse.linalg.cg(put(SQUARE.toarray()), put(B), maxiter=2),
    "bicgstab": lambda lib, put: lib.sparse.linalg.bicgstab(SKEW, put(B), M=JACOBI, **TIGHT),
    "gmres": lambda lib, put: lib.sparse.linalg.gmres(SKEW, put(B), put(B), M=JACOBI, **TIGHT),
    "gmres fails": lambda lib, put: lib.sparse.linalg.gmres(
        operator(lib), put(B), restart=2, maxiter=2
    ),
    "lsqr": lambda lib, put: lib.sparse.linalg.lsqr(WIDE, put(B), iter_lim=4, calc_var=True),
    # With damping SciPy's r1norm is an estimate, and ours is exact.
    "lsqr, damped": lambda lib, put: lib.sparse.linalg.lsqr(WIDE.T, put(IMAGE[:, 0]), 0.3, x0=B)[
        :3
    ],
    "eigsh": lambda lib, put: eigsh(lib, SQUARE, 2, ncv=6),
    "eigsh with M": lambda lib, put: eigsh(lib, SQUARE, 2, JACOBI.tocsr(), which="SA"),
    "eigsh, shifted": lambda lib, put: eigsh(lib, SQUARE, 1, sigma=5.0),
}


def arrays(result):
    """All that a case returns, as a flat list of NumPy arrays."""
    if isinstance(result, list | tuple):
        return [array for part in result for array in arrays(part)]
    if isinstance(result, slice) or result is None:
        return [np.array([result.start, result.stop] if result else [])]
    result = result.toarray() if hasattr(result, "toarray") else result
    return [result.numpy() if isinstance(result, dk.Tensor) else np.asarray(result)]


def uneven(axis):
    def put(a):
        own = axis % a.ndim
        return dk.split_data(
            a, batch_axis=own, counts=[1, 0, (n := a.shape[own] - 1) // 2, n - n // 2]
        )

    return put


def large_squares():
    a = dk.normal(size=(1030, 1030), split=0)
    factor = dk.linalg.cholesky(a @ a.T + dk.eye(1030, split=0))
    return factor, dk.linalg.solve(a, a[:, 0]), dk.linalg.cho_solve((factor, True), a[:, :300])


if __name__ == "__main__":
    mesh = dk.init(seed=0)
    for name, case in {**CASES, "squares": lambda *_: large_squares()}.items():
        data = b"".join(array.tobytes() for array in arrays(case(dk, uneven(0))))
        if mesh.rank == 0:
            print(name, hashlib.sha256(data).hexdigest())
