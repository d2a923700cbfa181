"""Train a classifier that ends with the same bytes on any number of ranks, and after any crash.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (1998), from the UCI Machine Learning Repository.
"""

import argparse
import hashlib
import math
import os
import signal
import time

import display
import numpy as np
import pictures
from sklearn.datasets import load_digits

import distkit as dk

BATCH, TRAINING, CHECKPOINT_EVERY = 100, 1437, 10  # images, images, steps
BATCHES = math.ceil(TRAINING / BATCH)  # the last one has 37 images
SETTINGS = {"num_shards": 8, "seed": 0}  # pinned shards make the bits independent of the mesh
CHECKPOINT = display.OUT / "digits.checkpoint"
# From the launcher: a name that all attempts at this job share, and this attempt's number.
RUN, ATTEMPT = os.getenv("DISTKIT_RUN_ID"), int(os.getenv("DISTKIT_ATTEMPT", "1"))


def first_state():
    shapes = [(64, 96), (96,), (96, 10), (10,)]
    weights = [dk.normal(0, 0.1, shape, dtype="float32").requires_grad_() for shape in shapes]
    momenta = [dk.zeros(shape, "float32") for shape in shapes]
    return {"weights": weights, "momenta": momenta, "losses": []}


def starting_state(resume):
    """A restart goes on from its own job's checkpoint, but not from one that an older job left."""
    if (resume or ATTEMPT > 1) and CHECKPOINT.exists():
        saved = dk.load_checkpoint(CHECKPOINT)
        if resume or saved.get("run") == RUN:
            return saved
        dk.init(**SETTINGS)  # loading has set the generator
    return first_state()


def scores(weights, images):
    w1, b1, w2, b2 = weights
    return dk.maximum(images @ w1 + b1, 0) @ w2 + b2


def learn(state, images, labels):
    logits = scores(state["weights"], dk.normal(images, 0.1))  # noise against overfitting
    right = dk.take_along_axis(logits, labels[:, None], axis=1)
    loss = (dk.logsumexp(logits, axis=1, keepdims=True) - right).mean()
    loss.backward()
    with dk.no_grad():
        for weight, momentum in zip(state["weights"], state["momenta"]):
            momentum[...] = 0.9 * momentum + weight.grad
            weight -= 0.1 * momentum
            weight.grad = None
    state["losses"].append(loss.item())


def remaining_batches(data, done, epochs):
    """The order depends on the epoch alone, so a run can pick up in the middle of one."""
    for epoch in range(done // BATCHES, epochs):
        start = max(done - epoch * BATCHES, 0)
        yield from dk.batches(*data, batch_size=BATCH, shuffle=True, epoch=epoch, start=start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--resume", action="store_true", help=f"continue from {CHECKPOINT}, if any")
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="SIGKILL the last rank there")
    parser.add_argument("--pause", type=float, default=0, help="seconds to add to each step")
    args = parser.parse_args()

    mesh = dk.init(**SETTINGS)
    dk.should_stop()  # from here on, SIGTERM and SIGUSR1 wait for the end of a step
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(images))
    images, labels = (images[order] / 16).astype("float32"), labels[order]

    display.OUT.mkdir(exist_ok=True)
    state = {**starting_state(args.resume), "run": RUN}
    done = len(state["losses"])
    display.say(f"ranks: {mesh.num_ranks}, from epoch {done // BATCHES}, batch {done % BATCHES}")
    batches = remaining_batches((images[:TRAINING], labels[:TRAINING]), done, args.epochs)
    bar = display.progress(batches, "training", initial=done, total=args.epochs * BATCHES)
    for step, batch in enumerate(bar, done + 1):
        if step == args.kill_at and ATTEMPT == 1 and mesh.rank == mesh.num_ranks - 1:
            signal.raise_signal(signal.SIGKILL)
        learn(state, *batch)
        time.sleep(args.pause)
        stopping = dk.should_stop()
        if stopping or step % CHECKPOINT_EVERY == 0:
            dk.save_checkpoint(CHECKPOINT, state)  # with the generator, so the noise resumes too
        if stopping:
            display.say(f"stopped after step {step}; go on with --resume")
            return

    images, labels = dk.split_data(images[TRAINING:]), dk.split_data(labels[TRAINING:])
    guesses = scores(state["weights"], images).argmax(axis=1)
    checksum = hashlib.sha256(b"".join(w.numpy().tobytes() for w in state["weights"]))
    display.say(f"held-out accuracy {(guesses == labels).mean():.2%}")
    display.say(f"checksum {checksum.hexdigest()[:16]}")
    display.draw("digits", (12, 3.4), pictures.digits, state["losses"], images, labels, guesses)


if __name__ == "__main__":
    main()
