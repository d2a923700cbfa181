"""Ops that combine the elements along axes.

## The ufuncs' methods

`reduce`, `accumulate`, `reduceat`, `outer` and `at` work as `np.add.at(...)` and as
`dk.add.at(...)`. `reduceat` picks each segment's rows by index and combines them with `at`, so it
costs what those do, and has `at`'s gradients.

`at` sends each index and value to the shard that it names. If the target is replicated, or a plain
array, each shard combines its own values, and one sum over shards follows. The exceptions are
ufuncs such as `power`, where order matters, and float values for an integer target: a replicated
target then needs all the indices and values on every rank.

`outer` has its ufunc's gradient. `reduce`, `accumulate` and `at` have one for `add`, `multiply`,
`minimum`, `maximum`, `fmin` and `fmax`. So have `reduce` and `accumulate` for `logaddexp`,
`logaddexp2` and `hypot`, and `at` for `subtract`. The rest refuse an operand that needs a gradient.

## Long sums

NumPy adds pairwise only along the innermost axis, so its float32 sums along any other axis drift.
distkit adds runs of 128 terms, and then adds those in double precision. `cumsum` over more than 256
terms runs in double precision, as does the gradient of an index that is repeated that often. On a
CPU, a product over more than 32,768 terms gives BLAS runs of 8,192 and adds those in double
precision.

`var` and `std` take the mean first. Where the spread is no larger than that mean's rounding, they
check whether all terms are equal, and then give exactly 0, with a gradient of 0.
"""
