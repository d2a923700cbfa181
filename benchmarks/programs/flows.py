"""Small time loops as they are written for NumPy, with views, boundary helpers and `roll`."""

import numpy as np
from harness.programs import Program, row

import distkit as dk


def _mirror(field, sign_x=1, sign_y=1):
    """Walls: each edge repeats the line next to it, with the normal velocity reversed."""
    for line, inner in ((field[0], field[1]), (field[-1], field[-2])):
        line[:] = sign_x * inner
    field[:, 0] = sign_y * field[:, 1]
    field[:, -1] = sign_y * field[:, -2]


@row("20 steps of shallow water, 128 × 128 float64", "NumPy", 1)
def shallow_water(data):
    """The Lax-Wendroff scheme: half a step to the cells' faces, and a whole one from there."""
    g, ratio = 9.81, 0.02

    def fluxes(h, along, across):
        return along, along**2 / h + g / 2 * h**2, along * across / h

    def faces(state, low, high):
        below, above = [q[low] for q in state], [q[high] for q in state]
        sides = zip(below, above, fluxes(*below), fluxes(*above))
        return fluxes(*((b + a) / 2 - ratio / 2 * (fb - fa) for a, b, fa, fb in sides))

    def run(bump):
        h, hu, hv = 1 + 0.1 * bump, 0 * bump, 0 * bump
        inner = [q[1:-1, 1:-1] for q in (h, hu, hv)]
        for _ in range(20):
            _mirror(h), _mirror(hu, sign_x=-1), _mirror(hv, sign_y=-1)
            in_x = faces((h, hu, hv), np.s_[:-1, 1:-1], np.s_[1:, 1:-1])
            mass, along, across = faces((h, hv, hu), np.s_[1:-1, :-1], np.s_[1:-1, 1:])
            for q, fx, fy in zip(inner, in_x, (mass, across, along)):
                q -= ratio * (fx[1:] - fx[:-1] + fy[:, 1:] - fy[:, :-1])
        return h, hu, hv

    return Program(run, run, [data.values(128, 128, dtype=np.float64)], shared=False)


@row("10 steps of lattice Boltzmann D2Q9, 420 × 180 float64", "NumPy", 2)
def lattice_boltzmann(data):
    velocities = [(cx, cy) for cx in (0, 1, -1) for cy in (0, 1, -1)]
    weights = [(4 / 9, 1 / 9, 1 / 36)[abs(cx) + abs(cy)] for cx, cy in velocities]

    def run(xp, noise):
        f = [w * (1 + 0.01 * i * noise) for i, w in enumerate(weights)]
        for _ in range(10):
            rho = sum(f[1:], f[0])
            ux = (f[3] + f[4] + f[5] - f[6] - f[7] - f[8]) / rho
            uy = (f[1] + f[4] + f[7] - f[2] - f[5] - f[8]) / rho
            speed = 1.5 * (ux**2 + uy**2)
            for i, ((cx, cy), w) in enumerate(zip(velocities, weights)):
                along = 3 * (cx * ux + cy * uy)
                balance = w * rho * (1 + along + 0.5 * along**2 - speed)
                f[i] = xp.roll(xp.roll(f[i] - 1.2 * (f[i] - balance), cx, 0), cy, 1)
        return tuple(f)

    noise = data.values(420, 180, dtype=np.float64)
    return Program(lambda x: run(dk, x), lambda x: run(np, x), [noise], shared=False)
