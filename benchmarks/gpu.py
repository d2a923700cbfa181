"""distkit on one GPU, beside bare CuPy and, if it has CUDA, PyTorch, in the same run.

Times are medians of wall-clock time, from an idle GPU to an idle GPU, so they include launching.
"""

import argparse
import statistics
import time
from typing import NamedTuple

import cupy

import distkit as dk

WINDOW = 64


class Row(NamedTuple):
    """`target` is the least acceptable value of the fastest peer's time over distkit's."""

    title: str
    ours: object
    peers: dict
    target: float


def cuda_torch():
    try:
        import torch
    except ImportError:
        return None
    return torch if torch.cuda.is_available() else None


def normal(size, torch):
    out, bare = dk.empty(size, "float32", split=0), cupy.empty(size, "float32")
    generator = cupy.random.default_rng(0)
    peers = {"CuPy": lambda: generator.standard_normal(size, dtype="float32", out=bare)}
    if torch:
        peers["PyTorch"] = torch.empty(size, device="cuda").normal_
    yield Row("normal(out=)", lambda: dk.normal(out=out), peers, 1.0)


def windows(size, torch):
    x = dk.normal(shape=size // 8, dtype="float32", split=0).requires_grad_()
    # A gradient of its own keeps a sum, and a shortcut for a constant one, out of the time.
    grad = dk.normal(out=dk.empty_like(dk.unfold(x.detach(), 0, WINDOW)[:, 0]))

    def ours():
        x.grad = None
        dk.unfold(x, 0, WINDOW).mean(axis=1).backward(grad)

    def theirs():
        twin.grad = None
        twin.unfold(0, WINDOW, 1).mean(1).backward(twin_grad)

    if torch:
        twin = torch.from_dlpack(x.local()).clone().requires_grad_()
        twin_grad = torch.from_dlpack(grad.local())
        ours(), theirs()
        torch.testing.assert_close(torch.from_dlpack(x.grad.local()), twin.grad, atol=1e-4, rtol=0)
    title = f"unfold(x, 0, {WINDOW}).mean(axis=1), forward and backward, on an eighth"
    yield Row(title, ours, {"PyTorch": theirs} if torch else {}, 2.0)


def movement(size, torch):
    x = dk.normal(shape=(size // 256, 256), dtype="float32", split=0)
    bare, halves = x.local(), [x[: len(x) // 2], x[len(x) // 2 :]]
    target = cupy.empty(bare.shape, bare.dtype)
    copy = {"device copy": lambda: cupy.copyto(target, bare)}
    # A slice is a view, so it is timed with the copy that moves its bytes.
    yield Row("x[1:].copy()", lambda: x[1:].copy(), copy, 0.8)
    yield Row("x[:, 1:].copy()", lambda: x[:, 1:].copy(), copy, 0.8)
    yield Row("concat of two halves", lambda: dk.concat(halves), copy, 0.8)


def elementwise(size, torch):
    x, y = (dk.normal(shape=size, dtype="float32", split=0) for _ in range(2))
    a, b = x.local(), y.local()
    yield Row("x + y", lambda: (x + y).local(), {"CuPy": lambda: a + b}, 1 / 1.05)
    yield Row("exp(x)", lambda: dk.exp(x).local(), {"CuPy": lambda: cupy.exp(a)}, 1 / 1.05)


def stencil(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def gelu(xp, x):
    return (0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))).sum()


def gelu_gradient(xp, x):
    leaf = x.detach().requires_grad_()
    gelu(xp, leaf).backward()
    return leaf.grad


def chains(size, torch):
    """On a quarter of the data, since the peers keep an array for each step."""
    u = dk.normal(shape=(size // 4096, 1024), dtype="float32", split=0)
    bare, twin = u.local(), torch and torch.from_dlpack(u.local())
    assert bool((stencil(u).local() == stencil(bare)).all())
    peers = {"CuPy": lambda: stencil(bare)} | ({"PyTorch": lambda: stencil(twin)} if torch else {})
    yield Row("5-point stencil in slices, on a quarter", lambda: stencil(u).local(), peers, 2.0)
    if torch:
        ours = torch.from_dlpack(gelu_gradient(dk, u).local())
        torch.testing.assert_close(ours, gelu_gradient(torch, twin), atol=1e-4, rtol=0)
    peers = {"PyTorch": lambda: gelu_gradient(torch, twin)} if torch else {}
    title = "tanh GELU, summed, with backward, on a quarter"
    yield Row(title, lambda: gelu_gradient(dk, u).local(), peers, 2.0)


def milliseconds(fn, repeats):
    device, times = cupy.cuda.Device(), []
    for _ in range(repeats + 2):
        device.synchronize()
        start = time.perf_counter()
        fn()
        device.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[2:])  # the first calls compile and allocate


def measured(row, repeats):
    ours = milliseconds(row.ours, repeats)
    peers = {name: milliseconds(fn, repeats) for name, fn in row.peers.items()}
    if not peers:
        return f"| {row.title} | {ours:.3f} | needs PyTorch with CUDA | | {row.target:.2f}× |"
    speed = min(peers.values()) / ours
    listed = ", ".join(f"{name} {taken:.3f}" for name, taken in peers.items())
    verdict = f"{row.target:.2f}×, {'met' if speed >= row.target else 'MISSED'}"
    return f"| {row.title} | {ours:.3f} | {listed} | {speed:.2f}× | {verdict} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="of float32 data")
    parser.add_argument("--repeats", type=int, default=11)
    args = parser.parse_args()
    dk.init("cuda:0", seed=0)
    torch, card = cuda_torch(), cupy.cuda.runtime.getDeviceProperties(0)["name"].decode()
    peer = f"PyTorch {torch.__version__}" if torch else "no PyTorch with CUDA"
    print(f"{card}, CuPy {cupy.__version__}, {peer}; {args.mib} MiB of float32\n")
    print("| Op | distkit, ms | Peers, ms | Speed | Target |\n|---|---|---|---|---|")
    for group in (normal, windows, movement, elementwise, chains):
        for row in group(args.mib * 2**18, torch):
            print(measured(row, args.repeats), flush=True)


if __name__ == "__main__":
    main()
