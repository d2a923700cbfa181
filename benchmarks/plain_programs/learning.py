"""Fitting models to data."""


def clustering(np, scaled):
    """Lloyd's k-means."""
    rng, k = np.random.default_rng(0), 8
    points = rng.normal(size=(scaled(100_000), 8)) + rng.integers(0, 2, (scaled(100_000), 1)) * 3
    centres = points[:k].copy()
    for _ in range(6):
        distances = ((points[:, None, :] - centres[None, :, :]) ** 2).sum(axis=2)
        labels = np.argmin(distances, axis=1)
        for j in range(k):
            centres[j] = points[labels == j].mean(axis=0)
    return centres, np.bincount(labels)


def regression(np, scaled):
    """Logistic regression on standardised features, by gradient descent."""
    rng, n = np.random.default_rng(0), scaled(200_000)
    x = rng.normal(2.0, 3.0, (n, 32))
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = (x @ rng.normal(size=32) + rng.normal(size=n) > 0).astype(float)
    w = np.zeros(32)
    for _ in range(25):
        chance = 1 / (1 + np.exp(-(x @ w)))
        loss = -np.mean(y * np.log(chance + 1e-12) + (1 - y) * np.log(1 - chance + 1e-12))
        w -= 0.5 * x.T @ (chance - y) / n
    return w, loss


def recurrent_network(np, scaled):
    """An LSTM's forward pass."""
    rng, (steps, batch, width) = np.random.default_rng(0), (24, scaled(1024), 128)
    xs = rng.normal(size=(steps, batch, width))
    wx, wh = rng.normal(0, 0.1, (width, 4 * width)), rng.normal(0, 0.1, (width, 4 * width))
    bias = np.zeros(4 * width)
    h, c, hs = np.zeros((batch, width)), np.zeros((batch, width)), np.empty_like(xs)

    def sigmoid(z):
        return 1 / (1 + np.exp(-z))

    for t in range(steps):
        keep, let_in, let_out, new = np.split(xs[t] @ wx + h @ wh + bias, 4, axis=1)
        c = sigmoid(keep) * c + sigmoid(let_in) * np.tanh(new)
        h = sigmoid(let_out) * np.tanh(c)
        hs[t] = h
    return (hs,)


PROGRAMS = [clustering, regression, recurrent_network]
