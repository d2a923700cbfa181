"""What takes too long for the suite: loader processes, optimizers, and thread counts."""

import re

import pytest

from support.ranks import run_script

pytestmark = pytest.mark.models

JOB = """
    import hashlib, os, sys
    import torch
    import distkit as dk

    class Noisy:
        def __len__(self):
            return 50

        def __getitem__(self, i):
            return torch.randn(3001), i % 3

    if __name__ == "__main__":
        threads, workers = map(int, sys.argv[1:])
        mesh = dk.init(num_shards=3, seed=0)
        torch.set_num_threads(threads)
        torch.manual_seed(mesh.rank)
        nn = torch.nn
        model = nn.Sequential(nn.Linear(3001, 99), nn.Dropout(), nn.Sigmoid(), nn.Linear(99, 3))
        parallel, optimizer = dk.torch.DataParallel(model), torch.optim.AdamW(model.parameters())
        for batch in dk.torch.batches(Noisy(), batch_size=16, shuffle=True, num_workers=workers):
            parallel.backward(lambda x, y: nn.functional.cross_entropy(model(x), y), *batch)
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
        weights = b"".join(x.numpy().tobytes() for x in model.state_dict().values())
        os.write(1, f"{hashlib.sha256(weights).hexdigest()}\\n".encode())
"""


def test_neither_threads_nor_workers_nor_ranks_change_the_bits(tmp_path):
    sums = []
    for ranks, threads, workers in (None, 1, 0), (2, 3, 2):
        done = run_script(JOB, tmp_path, ranks, args=[threads, workers])
        assert done.returncode == 0, done.stderr
        sums += done.stdout.split()
    assert (len(sums), len(set(sums))) == (3, 1)


COMPILED = """
    import copy
    import torch
    import distkit as dk

    dk.init(["cpu"] * 2, num_shards=4)
    nn, x = torch.nn, torch.randn(9, 3).double()
    plain = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Tanh()).double()
    inner, outer, lean = (copy.deepcopy(plain) for _ in range(3))
    compiled = lambda model: torch.compile(model, backend="aot_eager")
    wrap = dk.torch.DataParallel
    rows = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(copy.deepcopy(plain), (x,), dynamic_shapes=rows)
    exported = wrap(program.module(), buffer_rules={"1.num_batches_tracked": "same"})
    for model in plain, wrap(compiled(inner)), compiled(wrap(outer)):
        model(x).exp().mean().backward()
    loss = compiled(lambda x: lean(x).exp().mean())
    dk.torch.DataParallel(lean).backward(loss, dk.split_data(x))
    exported(x).exp().mean().backward()
    models = plain, inner, outer, lean, exported
    states = [(m.state_dict(), [p.grad for p in m.parameters()]) for m in models]
    torch.testing.assert_close(states[1:], states[:1] * 4)
"""


def test_compiled_models_have_the_one_process_gradient(tmp_path):
    done = run_script(COMPILED, tmp_path)
    assert done.returncode == 0, done.stderr


LEAVING = """
    import sys
    import torch
    import distkit as dk

    mesh = dk.init(timeout=60)
    layers = [torch.nn.BatchNorm1d(4) for _ in range(3)]
    model = dk.torch.DataParallel(torch.nn.Sequential(*layers))
    for step in range(5):
        if step == 4 and mesh.rank == 1:
            layers[2].register_forward_pre_hook(lambda *_: sys.exit())
        model(torch.arange(32.0).view(8, 4))
"""


def test_a_rank_that_leaves_between_batch_norms_is_named(tmp_path):
    done = run_script(LEAVING, tmp_path, 2)
    assert done.returncode != 0
    assert "RankError: rank 1 left" in done.stderr


ALONE = """
    import torch
    import distkit as dk

    mesh = dk.init(timeout=60)
    model = dk.torch.DataParallel(torch.nn.Linear(2, 2))
    x, y = next(dk.torch.batches([(torch.ones(2), 0)] * 4, batch_size=4))
    out = model(x)
    if mesh.rank == 0:
        print(torch.nn.functional.cross_entropy(out, y))
    model(x)
"""


def test_one_rank_that_reads_a_batch_is_told_its_own_line(tmp_path):
    done = run_script(ALONE, tmp_path, 2)
    assert re.search(r"rank 0: PyTorch's \w+ at \S*job\.py:10", done.stderr), done.stderr
