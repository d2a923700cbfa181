"""Prices and statistics, from formulas and from random samples."""


def black_scholes(np, scaled):
    """European calls and puts, at several volatilities."""
    rng, n, rate = np.random.default_rng(0), scaled(1_000_000), 0.02
    spot, strike, years = rng.uniform(5, 30, n), rng.uniform(1, 100, n), rng.uniform(0.25, 10, n)

    def cdf(d):
        t = 1 / (1 + 0.2316419 * np.abs(d))
        inner = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
        tail = 0.39894228 * np.exp(-0.5 * d * d) * t * (0.31938153 + t * (-0.356563782 + t * inner))
        return np.where(d > 0, 1 - tail, tail)

    means = []
    for sigma in (0.1, 0.2, 0.3, 0.4):
        d1 = (np.log(spot / strike) + (rate + sigma**2 / 2) * years) / (sigma * np.sqrt(years))
        present = strike * np.exp(-rate * years)
        call = spot * cdf(d1) - present * cdf(d1 - sigma * np.sqrt(years))
        put = call - spot + present
        means.append([call.mean(), put.mean()])
    return call, np.array(means)


def asian_option(np, scaled):
    """A price that depends on the path, by Monte Carlo."""
    rng, steps, paths = np.random.default_rng(0), 64, scaled(150_000)
    dt, rate, sigma = 1 / steps, 0.05, 0.2
    prices = np.empty((steps + 1, paths))
    prices[0] = 100
    for t in range(steps):
        shock = sigma * np.sqrt(dt) * rng.standard_normal(paths)
        prices[t + 1] = prices[t] * np.exp((rate - sigma**2 / 2) * dt + shock)
    payoff = np.exp(-rate) * np.maximum(prices.mean(axis=0) - 100, 0)
    return payoff.mean(), payoff.std()


def bootstrap(np, scaled):
    """Intervals for the mean, the spread and the median of a skewed sample."""
    rng = np.random.default_rng(0)
    sample = rng.lognormal(size=2000)
    again = sample[rng.integers(0, len(sample), (scaled(4000), len(sample)))]
    found = [again.mean(axis=1), again.std(axis=1), np.median(again, axis=1)]
    return tuple(np.percentile(each, [2.5, 97.5]) for each in found)


PROGRAMS = [black_scholes, asian_option, bootstrap]
