"""Train an ordinary PyTorch model on several ranks, and get what one process would have got.

Batches of 50 points do not divide evenly, and the last batch, of one point, leaves all ranks but
the first with nothing. Weighting each rank's gradient by its share keeps the mean exact.
"""

import argparse
import copy

import display
import numpy as np
import pictures
import torch

import distkit as dk


def spirals(count=601):
    """Points on three noisy arms, and the arm of each."""
    rng, arms = np.random.default_rng(0), np.arange(count) % 3
    radius = rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * arms / 3 + 5 * radius + rng.normal(0, 0.25, count)
    return radius[:, None] * np.stack([np.cos(angle), np.sin(angle)], axis=1), arms


def backward(model, points, arms):
    model.zero_grad()
    torch.nn.functional.cross_entropy(model(torch.tensor(points)), torch.tensor(arms)).backward()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=30)
    epochs = parser.parse_args().epochs

    torch.manual_seed(dk.get_mesh().rank)  # ranks start apart, as unseeded ones would
    layers = torch.nn.Linear(2, 64), torch.nn.GELU(), torch.nn.Linear(64, 64), torch.nn.GELU()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(64, 3)).double()
    dk.broadcast(list(model.parameters()))
    twin = copy.deepcopy(model)  # for comparison only: it sees whole batches, and no other rank
    optimizer = torch.optim.Adam([*model.parameters(), *twin.parameters()], lr=1e-2)

    (points, arms), losses = spirals(), []
    for epoch in display.progress(range(epochs), "epochs"):
        numbers = np.arange(len(points))
        for (batch,) in dk.batches(numbers, batch_size=50, shuffle=True, epoch=epoch):
            own, whole = batch.local(), batch.numpy()
            backward(model, points[own], arms[own])
            dk.all_reduce([p.grad for p in model.parameters()], "mean", weight=len(own))
            backward(twin, points[whole], arms[whole])
            optimizer.step()
        with torch.no_grad():
            outputs = (net(torch.tensor(points)) for net in (model, twin))
            losses.append(
                [torch.nn.functional.cross_entropy(y, torch.tensor(arms)).item() for y in outputs]
            )

    with torch.no_grad():
        gap = max((a - b).abs().max() for a, b in zip(model.parameters(), twin.parameters()))
        grid = torch.cartesian_prod(*[torch.linspace(-1.1, 1.1, 200).double()] * 2)
        regions = model(grid).argmax(dim=1).reshape(200, 200).T.numpy()
    display.say(f"loss from {losses[0][0]:.3f} to {losses[-1][0]:.3f}")
    display.say(f"largest difference from one-process weights {gap:.1e}")
    ranks = dk.get_mesh().num_ranks
    display.draw("torch_training", (9, 3.4), pictures.spirals, points, arms, regions, losses, ranks)


if __name__ == "__main__":
    main()
