"""JAX on two CPU devices in one process. Everything is compiled before it is timed."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from harness.cases import Case, Pieces
from harness.inputs import RATE, WINDOW
from jax import lax
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
MESH = Mesh(np.array(jax.devices()), "d")
ROWS, COLUMNS, WHOLE = (NamedSharding(MESH, spec) for spec in (P("d"), P(None, "d"), P()))
HALO = WINDOW - 1
GENERATORS = ("threefry2x32", "rbg")


def _pieces(x, axis=0):
    return Pieces([np.asarray(shard.data) for shard in x.addressable_shards], axis)


def _even(inputs):
    """JAX refuses uneven shards, so cut `X` to an even number of rows, for the check too."""
    if inputs.shape[0] % 2:
        inputs.x = inputs.x[:-1]
        inputs.shape = inputs.x.shape
    return "on one row fewer, since shards must be even"


def _compiled(fn, args, sharding=ROWS, axis=0, note=""):
    compiled, args = jax.jit(fn, out_shardings=sharding), jax.device_put(args, ROWS)
    return Case(lambda: compiled(*args).block_until_ready(), lambda x: [_pieces(x, axis)], note)


def _on_x(inputs, fn, sharding=ROWS, axis=0, idiom="`jit`"):
    note = f"{idiom}, {_even(inputs)}"
    return _compiled(fn, [inputs.x], sharding, axis, note)


def _per_device(fn, in_specs=ROWS.spec, out_specs=ROWS.spec):
    return jax.shard_map(fn, mesh=MESH, in_specs=in_specs, out_specs=out_specs, check_vma=False)


def _draw(inputs, generator):
    return lambda seed: jax.random.normal(jax.random.key(seed, impl=generator), inputs.shape)


def _normal(inputs, generator):
    note, seeds = f"`{generator}`, {_even(inputs)}", itertools.count()
    draw = jax.jit(_draw(inputs, generator), out_shardings=ROWS)
    return Case(lambda: draw(next(seeds)).block_until_ready(), lambda x: [_pieces(x)], note)


def _normal_out(inputs, generator):
    note, seeds = f"`{generator}` into a donated buffer, {_even(inputs)}", itertools.count()
    options = {"out_shardings": ROWS, "donate_argnums": 0, "keep_unused": True}
    draw = jax.jit(lambda _, seed: _draw(inputs, generator)(seed), **options)
    x = jnp.zeros(inputs.shape, device=ROWS)

    def run():
        nonlocal x
        x = draw(x, next(seeds)).block_until_ready()

    return Case(run, lambda _: [_pieces(x)], note)


def normal(inputs):
    return [_normal(inputs, generator) for generator in GENERATORS]


def normal_out(inputs):
    return [_normal_out(inputs, generator) for generator in GENERATORS]


def scatter(inputs):
    note = _even(inputs)

    def case(put, idiom):
        return Case(
            lambda: put(inputs.x).block_until_ready(), lambda x: [_pieces(x)], f"{idiom}, {note}"
        )

    return [
        case(lambda whole: jax.device_put(whole, ROWS), "`device_put`"),
        case(jax.jit(jnp.copy, in_shardings=ROWS), "`jit`"),
    ]


def gather(inputs):
    return _on_x(inputs, lambda x: x, WHOLE, None)


def resplit(inputs):
    return _on_x(inputs, lambda x: x, COLUMNS, 1)


def reverse(inputs):
    swapped = _per_device(lambda x: lax.ppermute(x[::-2], "d", [(0, 1), (1, 0)]))
    return [_on_x(inputs, lambda x: x[::-2]), _on_x(inputs, swapped, idiom="`shard_map`")]


def concat(inputs):
    # On two devices, each one's half of [X, X] is the whole of X.
    gathered = _per_device(lambda x: lax.all_gather(x, "d", tiled=True))
    return [
        _on_x(inputs, lambda x: jnp.concatenate([x, x])),
        _on_x(inputs, gathered, idiom="`shard_map`"),
    ]


def _reduced(extended):
    return lax.reduce_window(extended, 0.0, lax.add, (WINDOW,), (1,), "VALID") / WINDOW


def _shifted(extended):
    return sum(extended[i : len(extended) - HALO + i] for i in range(WINDOW)) / WINDOW


def _means(kernel):
    """As long as the signal, since shards must be even; the last means are padding."""
    return _per_device(lambda s: kernel(jnp.append(s, lax.ppermute(s[:HALO], "d", [(1, 0)]))))


@_per_device
def _shifted_adjoint(incoming):
    return _shifted(jnp.append(lax.ppermute(incoming[-HALO:], "d", [(0, 1)]), incoming))


def _unpadded(means):
    first, last = _pieces(means).blocks
    return Pieces([first, last[:-HALO]])


def windows(inputs):
    kernels = {"`reduce_window`": _reduced, "a sum of shifted slices": _shifted}
    cases = [
        _compiled(_means(kernel), [inputs.signal], note=f"{idiom}, in `shard_map`")
        for idiom, kernel in kernels.items()
    ]
    return [case._replace(read=lambda means: [_unpadded(means)]) for case in cases]


def windows_backward(inputs):
    args = jax.device_put([inputs.signal, np.pad(inputs.incoming, (0, HALO))], ROWS)

    @jax.jit
    def automatic(s, incoming):
        means, adjoint = jax.vjp(_means(_reduced), s)
        return means, *adjoint(incoming)

    @jax.jit
    def by_hand(s, incoming):
        return _means(_shifted)(s), _shifted_adjoint(incoming)

    def case(both, idiom):
        return Case(
            lambda: jax.block_until_ready(both(*args)),
            lambda outputs: [_unpadded(outputs[0]), _pieces(outputs[1])],
            f"{idiom}, in `shard_map`",
        )

    return [
        case(automatic, "`vjp` of `reduce_window`"),
        case(by_hand, "sums of shifted slices, with a hand-written adjoint"),
    ]


def all_reduce(inputs):
    total = jax.jit(_per_device(lambda x: lax.psum(x, "d")), donate_argnums=0)
    x = jax.device_put(np.concatenate([inputs.addend(0), inputs.addend(1)]), ROWS)

    def run():
        nonlocal x
        x = total(x).block_until_ready()

    return Case(run, lambda _: [_pieces(x, None)], "`psum` into a donated buffer")


def add(inputs):
    return _compiled(jnp.add, list(inputs.pair))


def _loss(parameters, samples, labels):
    w1, b1, w2, b2, w3, b3 = parameters
    logits = jax.nn.relu(jax.nn.relu(samples @ w1 + b1) @ w2 + b2) @ w3 + b3
    return -(jax.nn.log_softmax(logits) * labels).sum(1).mean()


def _step(parameters, batch):
    return [p - RATE * g for p, g in zip(parameters, jax.grad(_loss)(parameters, *batch))]


def sgd(inputs):
    step = jax.jit(_step, out_shardings=WHOLE, donate_argnums=0)
    batch = jax.device_put(inputs.batch, ROWS)
    parameters = jax.device_put(inputs.parameters(), WHOLE)

    def run():
        parameters[:] = jax.block_until_ready(step(parameters, batch))

    return Case(run, lambda _: [_pieces(parameter, None) for parameter in parameters])
