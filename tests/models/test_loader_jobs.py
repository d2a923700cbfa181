"""What takes too long for the suite: the loader's workers, and resuming on other ranks."""

import pytest

from support.ranks import run_script

pytestmark = pytest.mark.models

RESUMING = """
    import hashlib, os, sys
    import numpy as np, torch
    import distkit as dk

    class Noisy:
        rng = np.random.default_rng(0)

        def __len__(self):
            return 20

        def __getitem__(self, i):
            return torch.from_numpy(self.rng.normal(size=8)).float() + torch.rand(8)

    workers, stop, kind = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3]
    dk.init(num_shards=3, seed=0)
    torch.manual_seed(0)
    nn = torch.nn
    model = nn.Sequential(nn.Linear(8, 200), nn.Dropout(), nn.Linear(200, 1))
    parallel = dk.torch.DataParallel(model)
    if kind == "plain":
        optimizer = torch.optim.AdamW(model.parameters())
    else:
        optimizer = dk.torch.ShardedOptimizer(model.parameters(), torch.optim.AdamW)
    sampler = torch.utils.data.RandomSampler(Noisy(), generator=torch.Generator().manual_seed(1))
    loader = dk.torch.batches(Noisy(), batch_size=6, sampler=sampler, num_workers=workers)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoints, step = dk.Checkpoints(kind, keep=2, background=True), 0
    if steps := checkpoints.steps():
        step, state = steps[-1], checkpoints.load()
        for name, part in parts.items():
            part.load_state_dict(state[name])
    while step < stop:
        for x in loader:
            target = torch.rand(())
            parallel.backward(lambda x: (model(x) - target).square().mean(), x)
            optimizer.step()
            optimizer.zero_grad()
            step += 1
            checkpoints.save(step, {name: part.state_dict() for name, part in parts.items()})
            if step == stop:
                break
    weights = b"".join(x.numpy().tobytes() for x in model.state_dict().values())
    os.write(1, f"{hashlib.sha256(weights).hexdigest()}\\n".encode())
"""


def test_a_run_goes_on_in_mid_epoch_with_other_ranks_and_workers(tmp_path):
    def sums(ranks, *args):
        done = run_script(RESUMING, tmp_path, ranks, args=args)
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    (expected,) = sums(None, 0, 10, "plain")
    assert expected not in sums(2, 2, 6, "sharded")
    assert sums(3, 1, 10, "sharded") == [expected] * 3


def test_the_loader_may_be_a_programs_first_use_of_distkit(tmp_path):
    script = "import distkit as dk; print(next(dk.torch.batches(range(3), batch_size=2)).tolist())"
    done = run_script(script, tmp_path)
    assert done.stdout == "[0, 1]\n", done.stderr
