"""Plain PyTorch on each rank's shard, for the workloads that need next to no communication."""

import torch
from harness.cases import Case, Pieces
from harness.inputs import WINDOW

from contenders import by_hand

torch.manual_seed(by_hand.comm.rank)


def _case(run):
    return Case(run, lambda x: [Pieces([x.numpy()])])


def normal(inputs):
    shape = inputs.local_shape
    return _case(lambda: torch.randn(shape))


def normal_out(inputs):
    return _case(torch.empty(inputs.local_shape).normal_)


def _extended(inputs):
    """The halo is fetched once, outside the timing."""
    return torch.from_numpy(by_hand.fetch_halo(by_hand.with_room_for_halo(inputs)))


def windows(inputs):
    s = _extended(inputs)
    return _case(lambda: s.unfold(0, WINDOW, 1).mean(1))


def windows_backward(inputs):
    s = _extended(inputs).requires_grad_()
    incoming = torch.from_numpy(by_hand.own_incoming(inputs))

    def both(means):
        return means.detach(), *torch.autograd.grad(means, s, incoming)

    def read(outputs):
        means, gradient = (output.numpy() for output in outputs)
        return [Pieces([means]), Pieces([by_hand.return_halo(gradient)])]

    return [
        Case(lambda: both(s.unfold(0, WINDOW, 1).mean(1)), read, "`unfold`"),
        Case(lambda: both(torch.avg_pool1d(s[None], WINDOW, 1)[0]), read, "`avg_pool1d`"),
    ]


def add(inputs):
    a, b = (torch.from_numpy(inputs.share(array)) for array in inputs.pair)
    return _case(lambda: a + b)


def mlp(inputs):
    """The network that DDP and Heat train."""
    parameters, layers = inputs.parameters(), []
    for w, b in zip(parameters[::2], parameters[1::2]):
        linear = torch.nn.Linear(*w.shape)
        linear.load_state_dict({"weight": torch.from_numpy(w.T), "bias": torch.from_numpy(b)})
        layers += [linear, torch.nn.ReLU(inplace=True)]
    return torch.nn.Sequential(*layers[:-1])


def read_mlp(model):
    return [Pieces([parameter.detach().numpy().T], None) for parameter in model.parameters()]


def tensors_of(inputs):
    """This rank's samples and their class numbers."""
    samples, labels = (torch.from_numpy(inputs.share(array)) for array in inputs.batch)
    return samples, labels.argmax(1)
