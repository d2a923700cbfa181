"""`dk.torch.batches` as a loader, against PyTorch's DataLoader on one process."""

import functools
import itertools
import random

import numpy as np
import pytest

import distkit as dk

torch = pytest.importorskip("torch")
data = torch.utils.data

NUMBERS = list(range(11))


def listed(batches):
    return [batch.tolist() for batch in batches]


def flat(batches):
    return [row for batch in listed(batches) for row in batch]


class Stream(data.IterableDataset):
    """A shuffle buffer with a generator of its own, and noise from a global one."""

    def __init__(self, noise=0):
        self.rng, self.noise = random.Random(3), noise

    def __iter__(self):
        left = list(NUMBERS)
        while left:
            yield left.pop(self.rng.randrange(min(4, len(left)))) + self.noise * random.random()


def weighted(own_generator=True):
    generator = torch.Generator().manual_seed(5) if own_generator else None
    return data.WeightedRandomSampler(np.arange(1, 12), 10, generator=generator)


LIKE_PYTORCH = {
    "in order": lambda: {"dataset": NUMBERS, "batch_size": 4},
    "sampler": lambda: {"dataset": NUMBERS, "batch_size": 4, "sampler": weighted()},
    "keys": lambda: {"dataset": {"a": 1, "b": 2}, "batch_size": 2, "sampler": list("abbab")},
    "batch_sampler": lambda: {"dataset": NUMBERS, "batch_sampler": [[7], [1, 2, 3, 9, 0], [4, 4]]},
    "stream": lambda: {"dataset": Stream(), "batch_size": 4},
    "drop_last": lambda: {"dataset": Stream(), "batch_size": 4, "drop_last": True},
}
DRAWN = {
    "shuffle": lambda: {"dataset": NUMBERS, "batch_size": 4, "shuffle": True},
    "seed": lambda: {"dataset": NUMBERS, "batch_size": 4, "shuffle": True, "seed": 3},
    "global sampler": lambda: {"dataset": NUMBERS, "batch_size": 4, "sampler": weighted(False)},
    "noisy stream": lambda: {"dataset": Stream(noise=0.5), "batch_size": 4},
}


@pytest.mark.parametrize("name", LIKE_PYTORCH)
def test_every_epoch_has_the_batches_of_a_dataloader(name):
    loader, plain = (
        dk.torch.batches(**LIKE_PYTORCH[name]()),
        data.DataLoader(**LIKE_PYTORCH[name]()),
    )
    for _ in range(3):
        assert listed(loader) == listed(plain)
    if not isinstance(loader.dataset, Stream):
        assert len(loader) == len(plain)


@pytest.mark.parametrize("name", DRAWN)
def test_every_epoch_has_a_new_order_whatever_the_global_generators_hold(mesh, name):
    def epochs():
        loader = dk.torch.batches(**DRAWN[name]())
        return [tuple(flat(loader)) for _ in range(3)]

    torch.manual_seed(mesh.rank)
    random.seed(mesh.rank)
    before, first = torch.get_rng_state(), epochs()
    assert len(set(first)) == 3
    assert torch.get_rng_state().equal(before)
    torch.manual_seed(99)
    dk.seed(0)
    assert epochs() == first


def test_later_loops_count_on_from_the_given_epoch():
    loader = dk.torch.batches(NUMBERS, batch_size=4, shuffle=True, epoch=5, start=2)
    iter(loader)  # which takes no epoch
    for epoch, start in (5, 2), (6, 0):
        order = dk.batches(NUMBERS, batch_size=4, shuffle=True, epoch=epoch, start=start)
        assert len(loader) == len(order)
        assert listed(loader) == [batch.tolist() for (batch,) in order]


def test_a_loop_that_was_left_is_not_continued_but_one_of_next_is():
    loader = dk.torch.batches(NUMBERS, batch_size=4)
    next(iter(loader))
    assert flat(loader) == NUMBERS
    assert next(loader).tolist() + next(loader).tolist() + flat(loader) == NUMBERS


@pytest.mark.parametrize("name", ["in order", "sampler", "stream", "shuffle", "noisy stream"])
@pytest.mark.parametrize("done", [1, 3, "all"])
def test_a_state_dict_resumes_on_other_shards(shared_tmp, name, done):
    options = (LIKE_PYTORCH | DRAWN)[name]
    loader = dk.torch.batches(**options())
    list(loader)
    loop = iter(loader)
    list(itertools.islice(loop, None if done == "all" else done))
    dk.save_checkpoint(shared_tmp / "run", loader.state_dict())
    expected = [listed(loader if done == "all" else loop), listed(loader)]
    with dk.init(num_shards=5, set_default=False):
        resumed = dk.torch.batches(**options())
        resumed.load_state_dict(dk.load_checkpoint(shared_tmp / "run", num_shards=5))
        assert [listed(resumed), listed(resumed)] == expected


@pytest.mark.parametrize("options", [DRAWN["seed"], LIKE_PYTORCH["sampler"]])
def test_set_epoch_moves_on_from_a_loaded_epoch_that_has_no_batch_left(options):
    loader, resumed = dk.torch.batches(**options()), dk.torch.batches(**options())
    list(itertools.islice(loader, len(loader)))
    resumed.load_state_dict(loader.state_dict())
    resumed.sampler.set_epoch(1)
    assert listed(resumed) == listed(loader)


def test_a_position_that_would_mean_other_samples_is_refused():
    def resume(first, second):
        next(iter(first))
        second.load_state_dict(first.state_dict())
        list(second)

    batches = functools.partial(dk.torch.batches, NUMBERS)
    with pytest.raises(ValueError, match="batch_size=4 and this loader has batch_size=5"):
        resume(batches(batch_size=4), batches(batch_size=5))
    with pytest.raises(ValueError, match="now gives other samples"):
        resume(batches(batch_sampler=[[1], [2]]), batches(batch_sampler=[[2], [1]]))


def test_a_sampler_that_follows_the_rank_is_refused(mesh):
    if mesh.num_ranks == 1:
        pytest.skip("needs ranks")
    sampler = data.DistributedSampler(NUMBERS, mesh.num_ranks, mesh.rank)
    with pytest.raises(dk.MismatchError, match="Remove DistributedSampler"):
        list(dk.torch.batches(NUMBERS, batch_size=2, sampler=sampler))


def test_an_unseeded_or_endless_sampler_works():
    class Endless:
        rng = np.random.default_rng()

        def __iter__(self):
            while True:
                yield self.rng.integers(11)

    loader = dk.torch.batches(NUMBERS, batch_size=4, sampler=Endless())
    assert len(flat(itertools.islice(loader, 5))) == 20


class Drawing:
    def __init__(self, draw):
        self.transforms = [{"draw": draw}]

    def __len__(self):
        return 6

    def __getitem__(self, i):
        return float(self.transforms[0]["draw"]())


class LazyCollator:
    generator = None

    def __call__(self, samples):
        self.generator = self.generator or torch.Generator().manual_seed(1)
        return torch.rand(len(samples), generator=self.generator)


MODULE_RNG = np.random.default_rng(0)


def closure(seed):
    rng = np.random.default_rng(seed)
    return lambda: rng.random()


OWN_DRAWS = {
    "closure": closure,
    "method": lambda seed: random.Random(seed).random,
    "legacy": lambda seed: np.random.RandomState(seed).rand,
    "partial": lambda seed: functools.partial(
        torch.rand, 1, generator=torch.Generator().manual_seed(seed)
    ),
}


@pytest.mark.parametrize("name", OWN_DRAWS)
def test_a_datasets_own_generator_draws_for_each_sample(name):
    def epochs(seed, batch_size):
        loader = dk.torch.batches(Drawing(OWN_DRAWS[name](seed)), batch_size=batch_size, seed=0)
        return flat(loader) + flat(loader)

    first = epochs(0, 6)
    assert len(set(first + epochs(1, 6))) == 24
    assert epochs(0, 1) == first


def test_a_generator_in_a_module_draws_for_each_sample_and_is_left_as_it_was():
    before = MODULE_RNG.bit_generator.state
    assert len(set(flat(dk.torch.batches(Drawing(lambda: MODULE_RNG.random()), batch_size=6)))) == 6
    assert MODULE_RNG.bit_generator.state == before


def test_a_collator_may_make_its_generator_at_the_first_call():
    def epoch(collate):
        return flat(dk.torch.batches(NUMBERS, batch_size=6, collate_fn=collate, epoch=0))

    first = epoch(collate := LazyCollator())
    assert len(set(first)) == 11
    assert epoch(collate) == first


def test_a_sample_that_comes_twice_gets_two_augmentations():
    assert len(set(flat(dk.torch.batches(Drawing(random.random), batch_sampler=[[0] * 5])))) == 5


def test_getitems_reads_a_shard_at_once(mesh):
    class Table:
        def __len__(self):
            return 11

        def __getitems__(self, indices):
            calls.append(indices)
            return [10 * i for i in indices]

    calls = []
    (batch,) = dk.torch.batches(Table(), batch_size=11)
    assert batch.tolist() == [10 * i for i in NUMBERS]
    held = [shard.tolist() for shard in batch.local_shards if len(shard)]
    assert calls == [[value // 10 for value in shard] for shard in held]


def test_getitems_that_draws_keeps_the_augmentation_of_each_sample():
    dataset = Drawing(random.random)
    subset = dk.torch.batches(data.Subset(dataset, range(6)), batch_size=4, epoch=0)
    assert flat(subset) == flat(dk.torch.batches(dataset, batch_size=1, epoch=0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "needs batch_size"),
        ({"batch_size": 0}, "must be positive"),
        ({"batch_size": 2, "shuffle": True, "sampler": [0]}, "sampler and shuffle"),
        ({"batch_size": 2, "batch_sampler": [[0]]}, "without batch_size"),
        ({"batch_size": 2, "sampler": iter([0])}, "second epoch would be empty"),
        ({"batch_size": 2, "sampler": [0], "start": 1}, "needs `epoch`"),
        ({"batch_sampler": [[]]}, "empty batch"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        list(dk.torch.batches(NUMBERS, **options))
