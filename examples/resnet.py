"""Train a torchvision ResNet to the same bytes on any number of ranks, and after any crash.

It has batch norm, dropout, random augmentation and AdamW with a schedule. The data is that of
digits.py, which names its source.
"""

import argparse
import hashlib
import math
import signal

import display
import pictures
import torch
import torch.nn.functional as F
import torchvision
from sklearn.datasets import load_digits
from torchvision.transforms import v2

import distkit as dk

BATCH, TRAINING = 100, 1437  # images
BATCHES = math.ceil(TRAINING / BATCH)  # the last one has 37 images
CHECKPOINT = display.OUT / "resnet.checkpoint"


class Digits(torch.utils.data.Dataset):
    def __init__(self, rows, transform):
        images, labels = load_digits(return_X_y=True)
        order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))[rows]
        self.images = torch.tensor(images / 16).float().view(-1, 1, 8, 8)[order]
        self.labels, self.transform = torch.tensor(labels)[order], transform

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, i):
        return self.transform(self.images[i]).expand(3, -1, -1), self.labels[i]


def resnet():
    model = torchvision.models.resnet18()
    model.fc = torch.nn.Sequential(torch.nn.Dropout(0.2), torch.nn.Linear(512, 10))
    return model


def remaining_batches(dataset, done, steps):
    """The order and the augmentation depend on the epoch alone, so a run can pick up within one."""
    for epoch in range(done // BATCHES, math.ceil(steps / BATCHES)):
        start = max(done - epoch * BATCHES, 0)
        yield from dk.torch.batches(
            dataset, batch_size=BATCH, shuffle=True, epoch=epoch, start=start
        )


@torch.no_grad()
def accuracy(model, dataset):
    model.eval()
    batches = dk.torch.batches(dataset, batch_size=BATCH)
    right = [model(x).argmax(1) == dk.torch.gather(y) for x, y in batches]
    return torch.cat(right).sum().item() / len(dataset)


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=4 * BATCHES)
    parser.add_argument("--save-every", type=int, default=10, metavar="STEPS")
    parser.add_argument("--resume", action="store_true", help=f"continue from {CHECKPOINT}")
    parser.add_argument("--kill-at", type=int, metavar="STEP", help="SIGKILL the last rank there")
    return parser.parse_args()


def main():
    args = arguments()
    mesh = dk.init(num_shards=4, seed=0)  # pinned shards make the bits independent of the mesh
    torch.manual_seed(0)
    model, losses = resnet(), []
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, total_steps=args.steps)
    parts = {"model": model, "optimizer": optimizer, "schedule": schedule}
    if args.resume:
        state = dk.load_checkpoint(CHECKPOINT)  # with the generator, so dropout resumes too
        losses = state["losses"]
        for name, part in parts.items():
            part.load_state_dict(state[name])
    parallel, done = dk.torch.DataParallel(model), len(losses)

    enlarge = v2.Resize(16)
    training = Digits(slice(TRAINING), v2.Compose([enlarge, v2.RandomAffine(10, (0.05, 0.05))]))
    display.say(f"ranks: {mesh.num_ranks}, from step {done}")
    steps = display.progress(range(done, args.steps), "training", initial=done, total=args.steps)
    for step, (x, y) in zip(steps, remaining_batches(training, done, args.steps)):
        if step == args.kill_at and mesh.rank == mesh.num_ranks - 1:
            signal.raise_signal(signal.SIGKILL)
        loss = parallel.backward(lambda x, y: F.cross_entropy(model(x), y), x, y)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())
        if len(losses) % args.save_every == 0:
            state = {name: part.state_dict() for name, part in parts.items()}
            dk.save_checkpoint(CHECKPOINT, {**state, "losses": losses})

    held_out = Digits(slice(TRAINING, None), enlarge)
    checksum = hashlib.sha256(b"".join(x.numpy().tobytes() for x in model.state_dict().values()))
    display.say(f"held-out accuracy {accuracy(parallel, held_out):.2%}")
    display.say(f"checksum {checksum.hexdigest()[:16]}")
    display.draw("resnet", (6, 3), pictures.training_loss, losses)


if __name__ == "__main__":
    main()
