"""Chains of elementwise ops: stencils in slices, an activation, and distances."""

import numpy as np
from harness.programs import Program, row, with_gradients

import distkit as dk


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


@row("5-point stencil in slices, 4096 × 2048", "JAX", 0.9)
def stencil(data):
    return Program(laplacian, laplacian, [data.values(data.rows(4096), 2048)], tolerance=1e-6)


@row("7-point stencil in slices, 256 × 128 × 128 float64", "JAX", 0.9)
def stencil_3d(data):
    def run(u):
        m = slice(1, -1)
        sides = u[2:, m, m] + u[:-2, m, m] + u[m, 2:, m] + u[m, :-2, m] + u[m, m, 2:] + u[m, m, :-2]
        return u[m, m, m] + 0.1 * (sides - 6 * u[m, m, m])

    u = data.values(data.rows(256), 128, 128, dtype=np.float64)
    return Program(run, run, [u], tolerance=1e-12)


@row("tanh GELU, summed, with backward, 8192 × 1024", "JAX", 1.5)
def gelu(data):
    import jax

    def loss(xp, x):
        return (0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))).sum()

    ours = with_gradients(lambda x: loss(dk, x))
    theirs = jax.value_and_grad(lambda x: loss(jax.numpy, x))
    return Program(ours, theirs, [data.values(data.rows(8192), 1024)], tolerance=1e-4)


@row("Nearest of 32 centres by squared distance, 400,000 × 16", "JAX", 1.5)
def distances(data):
    def nearest(p, c):
        return ((p[:, None] - c) ** 2).sum(2).argmin(1)

    # Whole numbers, so that no order of summation can change which centre is the nearest.
    p, c = (np.rint(200 * data.values(rows, 16)) for rows in (data.rows(400_000), 32))
    return Program(nearest, nearest, [p], [c])


@row("50 stencil steps with assignment, 256 × 128 float64", "NumPy", 1.5)
def small_steps(data):
    def run(u):
        u = u.copy()
        for _ in range(50):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u

    return Program(run, run, [data.values(256, 128, dtype=np.float64)], shared=False)
