"""Train a small transformer in distkit's own tensors, with its state replicated and then sharded.

Sharding the weights and the optimizer's moments, as ZeRO and FSDP do, takes two lines, which are
marked. The model learns to reverse strings of random tokens.
"""

import argparse
import hashlib
import tracemalloc

import display
import numpy as np
import pictures

import distkit as dk

TOKENS, LENGTH, HEADS, BATCH = 10, 6, 4, 32


def first_weights(width, layers, split):
    def matrix(rows, columns, scale):
        # The first of the two lines: with split=0, each rank holds some of the rows.
        return dk.normal(0, scale, (rows, columns), dtype="float32", split=split).requires_grad_()

    def block():
        shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
        return [matrix(*shape, 0.02) for shape in shapes]

    ends = [matrix(TOKENS, width, 1), matrix(LENGTH, width, 1), matrix(width, TOKENS, 0.02)]
    return ends, [block() for _ in range(layers)]


def whole(weights):
    # The second line. In backward it leaves each rank the gradient of its own rows.
    return [dk.gather(weight) for weight in weights]


def normalized(x):
    return (x - x.mean(-1, keepdims=True)) / dk.sqrt(x.var(-1, keepdims=True) + 1e-5)


def block(x, *weights):
    attend, mix, expand, shrink = whole(weights)
    heads = (normalized(x) @ attend).reshape(len(x), LENGTH, 3, HEADS, -1)
    q, k, v = (dk.swapaxes(heads[:, :, i], 1, 2) for i in range(3))
    attention = dk.softmax(q @ dk.swapaxes(k, 2, 3) / q.shape[-1] ** 0.5)
    x = x + dk.swapaxes(attention @ v, 1, 2).reshape(x.shape) @ mix
    hidden = normalized(x) @ expand
    return x + (hidden * (1 + dk.erf(hidden / 2**0.5)) / 2) @ shrink


def loss_of(ends, blocks, tokens):
    meanings, places, readout = whole(ends)
    x = meanings[tokens] + places
    for weights in blocks:
        # Backward gathers again, so only one block's weights are ever whole.
        x = dk.recompute(block, x, *weights)
    scores = dk.log_softmax(normalized(x) @ readout)
    return -dk.take_along_axis(scores, tokens[:, ::-1, None], axis=2).mean()


def adam(weight, mean, square, step):
    with dk.no_grad():
        mean += 0.1 * (weight.grad - mean)
        square += 0.001 * (weight.grad**2 - square)
        rate = 1e-3 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
        weight -= rate * mean / (dk.sqrt(square) + 1e-8)
    weight.grad = None


def train(name, args, split):
    """Returns the losses, and prints what the run took."""
    dk.seed(0)
    tracemalloc.start()
    ends, blocks = first_weights(args.width, args.layers, split)
    weights, losses = [*ends, *(weight for own in blocks for weight in own)], []
    moments = [(dk.zeros_like(weight), dk.zeros_like(weight)) for weight in weights]
    for step in display.progress(range(1, args.steps + 1), name):
        loss = loss_of(ends, blocks, dk.integers(0, TOKENS, (BATCH, LENGTH), split=0))
        loss.backward()
        for weight, own in zip(weights, moments):
            adam(weight, *own, step)
        losses.append(loss.item())
        if step == min(2, args.steps):  # later steps need no more, and tracing is slow
            peak = tracemalloc.get_traced_memory()[1] / 2**20
            tracemalloc.stop()
    report(name, peak, losses, weights)
    return losses


def report(name, peak, losses, weights):
    mesh = dk.get_mesh()
    peaks = np.where(np.arange(mesh.num_ranks) == mesh.rank, peak, 0)
    dk.all_reduce(peaks)
    checksum = hashlib.sha256(b"".join(weight.numpy().tobytes() for weight in weights))
    display.say(f"{name} peak MiB per rank:", *peaks.round(1))
    display.say(f"{name} loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    display.say(f"{name} checksum {checksum.hexdigest()[:16]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--layers", type=int, default=6)
    args = parser.parse_args()

    dk.init(num_shards=4)
    dk.erf(0.0)  # imports SciPy now, which the first run's memory would otherwise include
    train("replicated", args, split=None)
    losses = train("sharded", args, split=0)
    display.draw("transformer", (6, 3), pictures.training_loss, losses)


if __name__ == "__main__":
    main()
