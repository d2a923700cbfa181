"""The contenders of side_by_side.py, one a module.

A module has a function for each workload that it enters, named as in `harness.workloads`. The
function takes the `Inputs`, does the untimed set-up, and returns a `Case`. If the best idiom
depends on the machine or the release, it returns a list of them, and the fastest is entered.
"""

from typing import NamedTuple


class Contender(NamedTuple):
    title: str
    module: str
    processes: int  # two ranks with a thread each, or one process with two threads
    packages: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()  # NAME=value


CONTENDERS = {
    "distkit": Contender("distkit, ranks", "distkit_ranks", 2),
    "threads": Contender("distkit, threads", "distkit_threads", 1),
    "mpi": Contender("hand-written MPI", "by_hand", 2),
    "heat": Contender("Heat", "heat_arrays", 2, ("heat", "torch")),
    # NumPy asks for huge pages by default, which is much of its lead in filling new memory.
    "heat_huge": Contender(
        "Heat, huge pages", "heat_arrays", 2, ("heat", "torch"), ("THP_MEM_ALLOC_ENABLE=1",)
    ),
    "torch": Contender("PyTorch, local shard", "torch_local", 2, ("torch",)),
    "dtensor": Contender("PyTorch, distributed", "torch_gloo", 2, ("torch",)),
    "jax": Contender("JAX", "jax_devices", 1, ("jax",)),
    "dask": Contender("Dask", "dask_threads", 1, ("dask",)),
    "limit": Contender("limit", "limit", 2),
}
