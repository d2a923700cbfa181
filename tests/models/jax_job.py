"""Trains a JAX model with dropout and Adam, and prints a checksum: `jax_job.py [STEP TO DIE AT]`.

It resumes from the checkpoint in the current folder, if there is one.
"""

import hashlib
import os
import signal
import sys

import jax
import numpy as np
import optax

import distkit as dk

RNG = np.random.default_rng(0)
DATA = {"x": RNG.normal(size=(70, 8)).astype("f4"), "id": np.arange(70)}
DATA["y"] = (DATA["x"][:, 0] * DATA["x"][:, 1] > 0).astype("i4")
OPTIMIZER = optax.adamw(0.02)


def first_state():
    keys = jax.random.split(jax.random.key(0), 3)
    shapes = [(8, 64), (64, 2)]
    params = [{"w": 0.3 * jax.random.normal(key, shape)} for key, shape in zip(keys, shapes)]
    return {"params": params, "optimizer": OPTIMIZER.init(params), "key": keys[2], "step": 0}


def summed_loss(params, key, batch):
    kept = jax.vmap(lambda i: jax.random.bernoulli(jax.random.fold_in(key, i), 0.9, (64,)))
    logits = (jax.nn.gelu(batch["x"] @ params[0]["w"]) * kept(batch["id"])) @ params[1]["w"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch["y"]).sum()


gradient = jax.jit(jax.grad(summed_loss))


def learn(state, batch):
    key = jax.random.fold_in(state["key"], state["step"])
    grads = dk.reduce_shards(lambda shard: gradient(state["params"], key, shard), batch)
    updates, state["optimizer"] = OPTIMIZER.update(grads, state["optimizer"], state["params"])
    state["params"] = optax.apply_updates(state["params"], updates)
    state["step"] += 1


def main():
    mesh, state = dk.init(num_shards=5, seed=0), first_state()
    if os.path.exists("checkpoint"):
        state = dk.load_checkpoint("checkpoint", like=state)
    first = state["step"]
    while state["step"] < 9:
        if sys.argv[1:] == [str(state["step"])] and mesh.rank == mesh.num_ranks - 1:
            signal.raise_signal(signal.SIGKILL)
        epoch, start = divmod(state["step"], 3)
        # The last batch has two samples, so some ranks have none.
        learn(state, *next(dk.batches(DATA, batch_size=34, shuffle=True, epoch=epoch, start=start)))
        dk.save_checkpoint("checkpoint", state)
    weights = b"".join(np.asarray(w).tobytes() for w in jax.tree.leaves(state["params"]))
    if mesh.rank == 0:
        print(f"from step {first}: {hashlib.sha256(weights).hexdigest()}")


if __name__ == "__main__":
    main()
