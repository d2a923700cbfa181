"""Equations on grids, and linear systems."""


def cavity(np, scaled):
    """Flow in a cavity with a moving lid, by a pressure projection."""
    n, nu, dt = scaled(768), 0.1, 1e-6
    h = 2 / (n - 1)
    u, v, p = np.zeros((n, n)), np.zeros((n, n)), np.zeros((n, n))

    def ddx(f):
        return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)

    def ddy(f):
        return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)

    def around(f):
        return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]

    for _ in range(4):
        b = (ddx(u) + ddy(v)) / dt - ddx(u) ** 2 - 2 * ddy(u) * ddx(v) - ddy(v) ** 2
        for _ in range(20):
            p[1:-1, 1:-1] = (around(p) - h**2 * b) / 4
            p[:, -1], p[:, 0] = p[:, -2], p[:, 1]
            p[0, :], p[-1, :] = p[1, :], 0
        un, vn = u.copy(), v.copy()
        for new, old, slope in ((u, un, ddx(p)), (v, vn, ddy(p))):
            carried = un[1:-1, 1:-1] * ddx(old) + vn[1:-1, 1:-1] * ddy(old)
            spread = nu * (around(old) - 4 * old[1:-1, 1:-1]) / h**2
            new[1:-1, 1:-1] += dt * (spread - carried - slope)
        u[-1, :] = 1
    return u, v, p


def jacobi(np, scaled):
    """Laplace's equation on a plate with one hot edge."""
    plate = np.zeros((scaled(1500), scaled(1500)))
    plate[0] = 100
    changes = []
    for _ in range(20):
        new = 0.25 * (plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:])
        changes.append(np.abs(new - plate[1:-1, 1:-1]).max())
        plate[1:-1, 1:-1] = new
    return plate, np.array(changes)


def conjugate_gradients(np, scaled):
    """A dense system from a kernel on a line."""
    n = scaled(3000)
    points = np.linspace(0, 10, n)
    a = np.exp(-np.abs(points[:, None] - points)) + 50 * np.eye(n)
    x, r = np.zeros(n), np.sin(points)
    p, old = r.copy(), r @ r
    for _ in range(40):
        ap = a @ p
        step = old / (p @ ap)
        x += step * p
        r -= step * ap
        new = r @ r
        p, old = r + new / old * p, new
    return (x,)


def lattice_boltzmann(np, scaled):
    """A shear layer on a periodic D2Q9 lattice."""
    ny, nx = scaled(400), scaled(600)
    moves = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    weights = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
    cx, cy = np.array(moves).T
    x, y = np.meshgrid(np.linspace(0, 1, nx), np.linspace(0, 1, ny))

    def equilibrium(rho, ux, uy):
        f = np.empty((9, ny, nx))
        for i, ((dx, dy), w) in enumerate(zip(moves, weights)):
            along = 3 * (dx * ux + dy * uy)
            f[i] = rho * w * (1 + along + along**2 / 2 - 1.5 * (ux**2 + uy**2))
        return f

    f = equilibrium(np.ones((ny, nx)), 0.05 * np.tanh(20 * (y - 0.5)), 0.01 * np.sin(6.28 * x))
    for _ in range(8):
        for i, (dx, dy) in enumerate(moves):
            f[i] = np.roll(np.roll(f[i], dx, axis=1), dy, axis=0)
        rho = f.sum(axis=0)
        ux = np.sum(f * cx[:, None, None], axis=0) / rho
        uy = np.sum(f * cy[:, None, None], axis=0) / rho
        f += (equilibrium(rho, ux, uy) - f) / 0.6
    return (f,)


PROGRAMS = [cavity, jacobi, conjugate_gradients, lattice_boltzmann]
