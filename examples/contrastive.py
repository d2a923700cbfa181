"""Learn embeddings without labels, to the same bytes on any number of ranks and after any crash.

Two distorted views of an image must find each other among all the views in the batch, so the loss
needs the whole batch, and so does batch norm. The loop is that of one process. The data is that of
digits.py, which names its source.
"""

import argparse
import hashlib
import signal

import display
import pictures
import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn

import distkit as dk

BATCH, TRAINING, TEMPERATURE = 128, 1437, 0.3
BATCHES = TRAINING // BATCH
CHECKPOINT = display.OUT / "contrastive.checkpoint"
EMBEDDINGS = display.OUT / "embeddings.npy"


def distorted(image):
    """Turned, stretched and shifted a little, with noise."""
    matrix = torch.eye(2, 3) + 0.12 * torch.randn(2, 3)
    grid = F.affine_grid(matrix[None], (1, *image.shape), align_corners=False)
    return F.grid_sample(image[None], grid, align_corners=False)[0] + 0.1 * torch.randn_like(image)


class Views(torch.utils.data.Dataset):
    def __init__(self, images):
        self.images = images

    def __len__(self):
        return len(self.images)

    def __getitem__(self, i):
        return distorted(self.images[i]), distorted(self.images[i])


def digits():
    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    return torch.tensor(images / 16).float().view(-1, 1, 8, 8)[order], torch.tensor(labels)[order]


def encoder():
    def block(before, after, stride):
        convolution = nn.Conv2d(before, after, 3, stride, padding=1, bias=False)
        return convolution, nn.BatchNorm2d(after), nn.ReLU()

    layers = *block(1, 16, 1), *block(16, 32, 2), *block(32, 64, 2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Dropout(0.1), nn.Linear(256, 32))


def info_nce(first, second):
    scores = F.normalize(first) @ F.normalize(second).T / TEMPERATURE
    partners = torch.arange(len(scores))
    return (F.cross_entropy(scores, partners) + F.cross_entropy(scores.T, partners)) / 2


@torch.no_grad()
def embedded(model, images):
    model.eval()
    return torch.cat([F.normalize(model(some)) for some in images.split(4 * BATCH)])


def accuracy(points, labels):
    """Of the held-out images, each labelled as the training image that is nearest to it."""
    nearest = (points[TRAINING:] @ points[:TRAINING].T).argmax(1)
    return (labels[nearest] == labels[TRAINING:]).double().mean().item()


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20 * BATCHES)
    parser.add_argument("--save-every", type=int, default=25, metavar="STEPS")
    parser.add_argument("--resume", action="store_true", help=f"continue from {CHECKPOINT}")
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="SIGKILL the last rank there")
    return parser.parse_args()


def remaining_batches(dataset, done):
    """The order and the views depend on the epoch alone, so a run can pick up within one."""
    epoch, start = divmod(done, BATCHES)
    while True:
        yield from dk.torch.batches(
            dataset, batch_size=BATCH, shuffle=True, drop_last=True, epoch=epoch, start=start
        )
        epoch, start = epoch + 1, 0


def main():
    args = arguments()
    mesh = dk.init(num_shards=4, seed=0)  # pinned shards make the bits independent of the mesh
    torch.manual_seed(0)
    images, labels = digits()
    model, losses = dk.torch.DataParallel(encoder()), []
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    if args.resume:
        state = dk.load_checkpoint(CHECKPOINT)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        losses = state["losses"]

    done = len(losses)
    display.say(f"ranks: {mesh.num_ranks}, from step {done}")
    steps = display.progress(range(done, args.steps), "training", initial=done, total=args.steps)
    for step, (first, second) in zip(steps, remaining_batches(Views(images[:TRAINING]), done)):
        if step == args.kill_at and mesh.rank == mesh.num_ranks - 1:
            signal.raise_signal(signal.SIGKILL)
        loss = info_nce(model(first), model(second))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if len(losses) % args.save_every == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            dk.save_checkpoint(CHECKPOINT, {**state, "losses": losses})

    points = embedded(model, images)
    display.say(f"loss from {losses[0]:.3f} to {losses[-1]:.3f}")
    display.say(f"held-out accuracy of the nearest neighbour {accuracy(points, labels):.2%}")
    display.OUT.mkdir(exist_ok=True)
    dk.save(EMBEDDINGS, dk.split_data(points))
    display.say(f"checksum {hashlib.sha256(points.numpy().tobytes()).hexdigest()[:16]}")
    held_out = points[TRAINING:].numpy(), labels[TRAINING:].numpy()
    display.draw("contrastive", (9, 4), pictures.embeddings, losses, *held_out)


if __name__ == "__main__":
    main()
