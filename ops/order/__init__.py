"""Ops that put elements in order, or find their places in it.

- `argsort` is always stable, and `partition` and `argpartition` sort wholly. Both are among the
  answers that NumPy allows, and they are the same on every layout.
- `sort(descending=True)` puts NaN last. `topk` counts NaN as the greatest value, as PyTorch does.
- A warning about a slice of NaNs comes only from the ranks that hold that result, and not from a
  GPU.

## Method

To sort a split vector, each shard first sorts its own elements. The shards then find the values at
the ranks where the result's shards end (`ops/order/selecting.py`). They settle such a value 8 bits
a round, by counting the elements below 256 probes in one sum over shards. Equal values at a border
are dealt out in shard order, which keeps the sort stable and every shard's length as it was. One
exchange of runs and a local merge finish it. Every rank sees the table of run lengths, so planning
grows with the square of the shard count.

A quantile needs only the values at its ranks, so no element travels. For a few ranks in a long
vector, a sample first gives a narrow range around each, and shards sort only what lies in it. If a
count shows that the sample misled, they sort everything.

Floats on a GPU, and bfloat16 anywhere, are sorted and searched by integer keys
(`distkit/core/devices/keys.py`). Complex numbers are ordered by several stable sorts of real keys.
A sort's gradient is that of `take_along_axis`.
"""
