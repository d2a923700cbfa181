"""One shard's arithmetic, written out for the contenders that have no gradients of their own."""

import numpy as np
from harness.inputs import WINDOW

_WEIGHTS = np.full(WINDOW, 1 / WINDOW, np.float32)


def window_means(values):
    """A convolution: faster in NumPy than the mean of a `sliding_window_view`."""
    return np.convolve(values, _WEIGHTS, "valid")


def window_means_adjoint(incoming):
    return np.convolve(incoming, _WEIGHTS, "full")


def views_of(flat, parameters):
    """`flat` cut into arrays shaped like `parameters`."""
    parts = np.split(flat, np.cumsum([array.size for array in parameters[:-1]]))
    return [part.reshape(array.shape) for part, array in zip(parts, parameters)]


def mlp_gradients(parameters, samples, labels, scale, out):
    """Fill the arrays `out` with `scale` times the gradients of the summed cross-entropy."""
    weights, biases = parameters[::2], parameters[1::2]
    layers = [samples]
    for w, b in zip(weights[:-1], biases):
        layers.append(np.maximum(layers[-1] @ w + b, 0))
    logits = layers[-1] @ weights[-1] + biases[-1]
    odds = np.exp(logits - logits.max(1, keepdims=True))
    delta = (odds / odds.sum(1, keepdims=True) - labels) * scale
    for i in reversed(range(len(weights))):
        np.matmul(layers[i].T, delta, out=out[2 * i])
        delta.sum(0, out=out[2 * i + 1])
        if i:
            delta = delta @ weights[i].T * (layers[i] > 0)
