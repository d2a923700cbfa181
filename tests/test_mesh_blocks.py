"""A library's own mesh: `init(set_default=False)` and `with mesh:`."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import distkit as dk
from distkit.core.mesh import dry_mesh, keeping_default
from support.ranks import run_script


@pytest.fixture
def own():
    return dk.init(num_shards=3, seed=5, set_default=False)


def test_the_default_mesh_and_generator_are_left_alone():
    default, state = dk.get_mesh(), dk.get_generator().state
    with dk.init(num_shards=3, seed=5, set_default=False) as own:
        x = dk.normal(shape=4, split=0)
        assert x.mesh is own and dk.get_generator() is own.generator
    dk.normal(x)
    assert own.generator.state == {"seed": 5, "draws": 2}
    assert (dk.get_mesh(), dk.get_generator().state) == (default, state)


def test_blocks_nest_and_end_on_an_exception(own):
    default = dk.get_mesh()
    with own:
        with pytest.raises(KeyError), dry_mesh() as dry:
            with own:
                assert dk.get_mesh() is own
            assert dk.get_mesh() is dry
            raise KeyError
        assert dk.get_mesh() is own
    assert dk.get_mesh() is default


def test_init_in_a_block_lasts_until_its_end(own):
    default = dk.get_mesh()
    with own:
        with own:
            assert dk.init() is dk.get_mesh() is not own
        assert dk.get_mesh() is own
    assert dk.get_mesh() is default


def test_other_threads_and_tasks_keep_their_default(own):
    default = dk.get_mesh()
    with own, ThreadPoolExecutor(1) as pool:
        assert pool.submit(dk.get_mesh).result() is default

    async def task(mesh):
        with mesh:
            await asyncio.sleep(0)
            return dk.get_mesh()

    async def both():
        return await asyncio.gather(task(own), task(default))

    assert asyncio.run(both()) == [own, default]


def test_a_function_can_keep_its_default(own):
    default, outer = dk.get_mesh(), keeping_default(dk.get_mesh)
    with own:
        inner = keeping_default(dk.get_mesh)
        assert outer() is default
    assert inner() is own and dk.get_mesh() is default


def test_recompute_after_the_block(own):
    with own:
        x = dk.ones(5, split=0, requires_grad=True)
        y = dk.recompute(lambda v: v * dk.normal(shape=5, split=0), x)
    y.sum().backward()
    assert x.grad.tolist() == y.tolist()
    assert own.generator.state["draws"] == 1


def test_a_checkpoint_in_a_block_holds_that_meshs_generator(own, tmp_path):
    state = dk.get_generator().state
    with own:
        dk.save_checkpoint(tmp_path / "saved", dk.normal(shape=4, split=0))
        following = dk.normal(shape=4).tolist()
        assert dk.load_checkpoint(tmp_path / "saved").mesh is own
        assert dk.normal(shape=4).tolist() == following
    assert dk.get_generator().state == state


@pytest.mark.mpi
def test_a_mesh_of_some_ranks_needs_no_default_mesh(tmp_path):
    """Rank 2 never comes, so a call that made the default mesh would wait for it."""
    source = """
        import os
        import numpy as np
        from mpi4py import MPI
        import distkit as dk
        part = MPI.COMM_WORLD.Split(MPI.COMM_WORLD.rank // 2)
        if part.size == 2:
            with dk.init(comm=part, num_shards=7, seed=1, set_default=False) as own:
                x = dk.arange(5.0, split=0, requires_grad=True)
                w = dk.tensor(2.0, requires_grad=True)
                y = (w * x[::-1] * x).sum()
                dk.save_checkpoint("saved", x)
                assert dk.load_checkpoint("saved").tolist() == x.tolist()
                if not (child := os.fork()):
                    os._exit(dk.get_mesh() is own or dk.ones(3, split=0).sum().item() != 3)
                assert os.waitpid(child, 0)[1] == 0 and dk.get_mesh() is own
            y.backward()
            assert x.grad.tolist() == [16, 12, 8, 4, 0] and w.grad.item() == 10
            assert (dk.normal(x, 0.0) + np.ones(5)).tolist() == [1, 2, 3, 4, 5]
        MPI.COMM_WORLD.Barrier()
    """
    done = run_script(source, tmp_path, 3, env={"DISTKIT_TIMEOUT": "20"})
    assert done.returncode == 0, done.stderr


@pytest.mark.mpi
def test_two_meshes_over_the_same_ranks_share_the_check(tmp_path):
    source = """
        import distkit as dk
        default = dk.init(seed=1, timeout=20)
        x = dk.arange(7, split=0)
        with dk.init(num_shards=5, timeout=20, set_default=False) as own:
            y = dk.arange(4, split=0)
            assert (x.sum().item(), y.sum().item(), x.max().item()) == (21, 6, 6)
        print("agreed")
        with own if default.rank else default:
            dk.ones(10, split=0).sum()
    """
    done = run_script(source, tmp_path, 2, env={"PYTHONUNBUFFERED": "1"})
    assert "agreed" in done.stdout
    assert done.returncode != 0 and "MismatchError" in done.stderr, done.stderr
