"""What the examples share: text, progress bars and pictures, all from rank 0 alone."""

from pathlib import Path

from tqdm import tqdm

import distkit as dk

OUT = Path("out")


def say(*words):
    if dk.get_mesh().rank == 0:
        tqdm.write(" ".join(map(str, words)))


def progress(steps, name, **options):
    """`steps`, with a bar on standard error."""
    return tqdm(steps, name, disable=dk.get_mesh().rank != 0, ncols=80, **options)


def draw(name, size, painter, *values):
    """Write out/NAME.png by `painter(figure, *values)`, with tensors as NumPy arrays.

    Every rank calls this, because fetching a split tensor is collective.
    """
    values = [x.numpy(root=0) if isinstance(x, dk.Tensor) else x for x in values]
    if dk.get_mesh().rank != 0:
        return
    from matplotlib.figure import Figure  # slow to import, and only rank 0 needs it

    figure = Figure(size, dpi=100, layout="constrained")
    painter(figure, *values)
    OUT.mkdir(exist_ok=True)
    figure.savefig(OUT / f"{name}.png")
    say(f"wrote {OUT / name}.png")
