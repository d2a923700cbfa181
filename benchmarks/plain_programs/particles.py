"""Particles that pull on each other."""


def n_bodies(np, scaled):
    """Gravity between all pairs."""
    rng, n = np.random.default_rng(0), scaled(1500)
    position, velocity, mass = rng.normal(size=(n, 3)), rng.normal(size=(n, 3)), np.full(n, 1 / n)
    for _ in range(5):
        x, y, z = position[:, 0:1], position[:, 1:2], position[:, 2:3]
        dx, dy, dz = x.T - x, y.T - y, z.T - z
        pull = (dx**2 + dy**2 + dz**2 + 0.01) ** -1.5
        velocity += 0.01 * np.column_stack([(d * pull) @ mass for d in (dx, dy, dz)])
        position += 0.01 * velocity
    return position, velocity


def particles_in_cells(np, scaled):
    """Two streams of electrons, with the field solved on a periodic grid."""
    rng, n, cells, length = np.random.default_rng(0), scaled(1_000_000), 256, 50.0
    h = length / cells
    x, v = rng.uniform(0, length, n), rng.normal(3.0, 1.0, n)
    v[n // 2 :] *= -1
    k = 2 * np.pi * np.fft.rfftfreq(cells, h)
    k[0] = 1
    for _ in range(8):
        left = np.floor(x / h).astype(int)
        share = x / h - left
        right = (left + 1) % cells
        density = np.bincount(left, 1 - share, cells) + np.bincount(right, share, cells)
        field = np.fft.irfft(1j * np.fft.rfft(density * cells / n - 1) / k, cells)
        v -= 0.1 * ((1 - share) * field[left] + share * field[right])
        x = np.mod(x + 0.1 * v, length)
    return v, field


PROGRAMS = [n_bodies, particles_in_cells]
