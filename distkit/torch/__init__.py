"""Training PyTorch models to the same bits on any number of ranks. Importing it imports PyTorch."""

import distkit.declared  # noqa: F401 (it loads the ops, which the methods of a batch look up)
from distkit.torch.datasets import batches
from distkit.torch.gathering import gather
from distkit.torch.optimizers import ShardedOptimizer
from distkit.torch.parallel import DataParallel
from distkit.training.shards import PerShard

__all__ = ["DataParallel", "PerShard", "ShardedOptimizer", "batches", "gather"]
