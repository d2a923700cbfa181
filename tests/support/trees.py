"""The fixed order of sums over shards, written out independently of distkit's."""


def tree_sum(terms):
    """Neighbours are added in pairs until one is left. None is a shard with nothing to add."""
    while len(terms) > 1:
        pairs = [[t for t in terms[i : i + 2] if t is not None] for i in range(0, len(terms), 2)]
        terms = [pair[0] + pair[1] if len(pair) == 2 else (pair or [None])[0] for pair in pairs]
    return terms[0]
