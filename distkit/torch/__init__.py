"""Training PyTorch models to the same bits on any number of ranks. Importing it imports PyTorch.

`parallel` stands for a model that `DataParallel` has wrapped.

## Calling the model

Arguments may be nested in dicts, lists, tuples and dataclasses. Of each, a shard gets:

- A split tensor, or a `PerShard`: Its own rows.
- A plain tensor or array, which must be the same on every rank: Its rows along `batch_axis`.
  Gradients flow back to a PyTorch tensor.
- One that `unsplit` names, a tensor without axes, and anything else: All of it.

An argument is named as in `forward`, by its position, or by its key in a dict. The outputs' batch
axes are found by a trial. An output without one must be the same for every shard, as a learned
temperature is. A model is refused if it:

- Returns its own loss: Leave the labels out and compute the loss from its outputs, or use
  `parallel.backward`.
- Mixes rows, in its values or only in their gradient, other than in batch norm: Move that step out
  of `forward`, and apply it to the outputs.
- Returns other objects than dense tensors and constants, or rows that differ in length between
  shards: Use `parallel.collect`. For a Hugging Face model's cache, pass `use_cache=False`.
- Is differentiated twice, with `create_graph=True`: Compute the penalty inside the `loss_fn` of
  `parallel.backward`.

Every rank computes the loss, and all must get the same one. If it draws random numbers, call
`torch.manual_seed` with one seed on all ranks. Otherwise the backward pass raises `MismatchError`.

## A batch in the loop

The tensors in a batch of `batches` are `SplitTensor`s. Each is a `torch.Tensor` of which a rank
holds only its own rows, and PyTorch's calls give what they give on one process. Every rank must
make the same calls.

- Views, and calls that keep rows apart: They send no rows. Examples are `x.to(device)`, `x / 255`,
  `x.flatten(1)`, `x.max(1)`, `torch.cat([x, x], 1)` and `x + torch.randn_like(x)`.
- Any other call: It first gives every rank all rows, once for each tensor, with a warning above
  64 MiB. Examples are `x.std()`, `x[0]`, `x[permutation]`, `F.cross_entropy(out, y)` and
  `pred == y`.
- A layer with parameters, such as the unwrapped model: It is refused, since every rank would
  compute every row. So are `resize_` and `weight.data = x`.

A call with a plain tensor as large as the batch, such as `x + torch.randn(x.shape)`, gives a plain
tensor, and so does `table[y]`. `parallel(x)` cuts that into shards. For `parallel.backward`, pass
it through `dk.split_data`.

Random numbers that go into a batch, as in mixup, must be the same on all ranks. Give the generators
one seed everywhere, or the ranks raise `MismatchError`.

distkit's functions take a `SplitTensor` for a split tensor, and `dk.split_data(x)` gives that
tensor. It follows NumPy, as do those of `dk.batches` and those that stand for NumPy's arrays in a
batch. For PyTorch's functions, pass them through `dk.torch.gather`. A function of distkit's that
would write to a `SplitTensor`, such as `dk.copyto`, is refused.

## Losses in `parallel.backward`

`loss_fn` may call the model, but nothing else of distkit's. It may run more than once for a shard,
so it should have no side effects: return what you log, with `has_aux=True`.

A mean of `cross_entropy` or `nll_loss` gets the whole batch's denominator, also with class weights
and ignored labels. That is free if the loss is one such mean, times any constant. If it has other
terms as well, or the model has backward hooks or an `autograd.Function`, a step whose shards'
denominators do not follow their lengths runs twice.

Any other loss that is no mean or sum over samples is refused, such as a contrastive loss or a
masked mean. Use `parallel(x)` for it. A masked mean can also be written as a sum, divided by a
count from `reduce_shards`.

A rank with `n` shards holds about `log2(n) + 1` copies of the gradients. On a CPU, the process
keeps about that much freed memory for the next step, up to 1 GiB.

## Trials

To tell whether rows are independent, distkit runs the model or `loss_fn` on two neighbouring shards
and on their join, and compares the results. Dropout and PyTorch's usual noise are off for that, and
batch norm has the join's statistics. Shards that cannot be joined are compared with their halves.

It does the same for the gradient, on a few rows. That finds a `detach`, a backward hook or an
`autograd.Function` that mixes rows or counts them.

Code that draws random numbers, such as NumPy's, also runs with the same seed on batches in which
some rows are replaced. What it makes of the other rows must not change. That needs noise that can
be repeated, so code is refused if it:

- gives other results from the same rows and seeds, as with a generator of its own;
- draws more or fewer numbers depending on its input, as `np.random.poisson` does.

If such code does treat rows independently, pass `trust_noise=True` to `DataParallel`.

Trials come at the first 3 calls and then at every 100th, counted for each `loss_fn`, set of
arguments, and `train`, `eval` or `no_grad` mode. Each takes up to 4 pairs of shards, which every
rank receives. They change no buffer, gradient or random stream, but hooks on modules and
activations see them.

A trial can only refuse what it sees. It does not catch:

- code that is wrong only for other shards, at other steps or at rare draws, such as a masked mean
  whose masks are equally full in the pairs that are tried;
- a difference below about 1e-4 of the result in float32. In half precision and on a GPU it is 1% to
  3% of a value and 15% of a gradient, and those of embeddings, norms and recurrent layers are left
  out;
- a gradient that depends on the number of rows alone, if that changes it by less than 5% or noise
  covers the change;
- anything if the join does not fit in memory, or if shards of one row cannot be joined.

If you are unsure about a loss, use `parallel(x)`.

## Batch norm

Batch norm, `SyncBatchNorm` included, has the statistics of the whole batch on both paths, and so do
its running statistics. The shards meet at each such layer, so all must reach the same layers in the
same order, and a rank holds the activations of all its shards. It has no second derivative. A layer
whose input is not made of the batch's rows, such as learned prototypes, is refused, and so is one
in TorchScript, where distkit cannot see it.

With `DataParallel(model, batch_norm="per_shard")`, each shard has its own statistics, and the
running ones are the mean over the shards, weighted by their lengths. That is quicker, and
`parallel.backward` then holds one shard's activations at a time. But the result is not that of one
process. Keep shards large, and pass `drop_last=True` so that none is left with a single row.

## What a forward pass may change

Every shard starts from the same buffers. distkit knows how to combine those of batch norm, instance
norm, spectral norm and PyTorch's `MinMaxObserver`. A change to any other is refused, unless
`buffer_rules` says what it becomes:

- `"sum"`: Its old value plus every shard's change, as for a count of samples.
- `"mean"`: The mean over the shards, weighted by their lengths.
- `"min"`, `"max"`: The least or the greatest, element by element.
- `"same"`: The value that all shards must arrive at, as for a count of calls.
- `"cache"`: Whatever the module makes of it. It is neither combined nor compared.

A buffer outside the `state_dict` that is replaced by one of another shape counts as a cache. No
rule fits a queue: update it in the loop, from the outputs of `parallel(x)`.

- A parameter that `forward` changes, as in `Embedding(max_norm=1)`: It is refused. Change it in the
  loop, after the optimizer's step.
- A trained tensor that is not the model's: It is refused inside the model and `loss_fn`. Make it a
  parameter, or use it on the outputs of `parallel(x)`. Several modules can go in one
  `nn.ModuleList`.
- Plain attributes that `forward` sets: They are not combined. Afterwards they are those of one of
  the rank's shards, so a gradient through one is refused, as for `loss + model.kl`. Return the
  tensor from `forward`.
- A hook that stores activations outside the model: Shards overwrite each other's at a batch norm
  and on several devices. A result that uses another shard's tensor is refused, unless it went
  through NumPy or Python numbers. Return it from `forward`, or store it in an attribute of the
  module.
- `Embedding(scale_grad_by_freq=True)`: It is refused, since a shard counts only its own tokens.
- Dropout: For each shard, the global generators of PyTorch, NumPy and Python are seeded from the
  shard's number and one draw of distkit's generator. Afterwards they are as before. `parallel(x)`
  and `collect` take that draw only if they use random numbers.
- Hooks on parameters: They see the whole batch's gradient, once. Hooks on modules and activations
  run for each shard.
- A parameter that only some shards use: It gets their gradient. One that none uses keeps
  `grad=None`.
- Tied weights, frozen layers, sparse gradients, autocast, `GradScaler`: As on one process.
  Half-precision gradients are added in float32, and sparse ones travel dense.
- Activation checkpointing: It works. Under `parallel(x)`, its repeat does not move the running
  statistics again.
- `torch.compile`: The model runs, but not compiled, since distkit must see its calls. A loss on the
  outputs of `parallel(x)` can be compiled.
- An error in a shard: Every rank raises it, with a note of the rank and the shard. Gradients and
  buffers stay as they were.

With one shard on one rank nothing is cut, so of these only a gradient through an attribute is
refused.

## Ranks keep the same weights

At every step the ranks compare hashes of their parameters and buffers, and raise `MismatchError`
with the name of one that differs. Of a tensor with 2^18 elements or more, a step reads a sample and
one eighth in turn. So a difference in a few of its elements can take 8 steps to show.
`dk.init(check="calls")` compares only samples, and `"off"` nothing.

## Several devices in one process

With `dk.init(["cpu"] * 4)` or `dk.init(["cuda:0", "cuda:1"])`, each device runs its shards on a
thread of its own, with a replica of the model. The bits are those of any other mesh. On GPUs, put
the model on the first one; its weights are copied to the others at each call. Code in a shard must
then reach parameters through the model, and not through a variable that holds one.

The threads take turns in Python, and work at once in large operations and in the backward pass. So
a model of many small operations is quicker with a rank for each core or GPU.

## How gradients travel

Between hosts, each large gradient is sent as soon as the rank's shards have made it, while the
backward pass goes on. A rank that runs its shards one after another does so during the last. Within
one host, and between GPUs, gradients are summed after the pass. So are those of a model with
activation checkpointing, hooks on activations or an `autograd.Function` in Python, since they may
arrive in parts.

## The loader

- `shuffle`, `drop_last`: As in a `DataLoader`.
- `seed`, `epoch`: With either, the first loop has the order that `dk.batches` gives for them, the
  second that of `epoch + 1`, and so on. Without both, a shuffle, a sampler or a stream takes one
  draw from the mesh's generator for each loop.
- `start`: Skips that many batches of the first loop.
- `sampler`, `batch_sampler`: Those of one process: they give the whole epoch. Batches may differ in
  size.
- `collate_fn`: Joins the samples of one shard.
- `num_workers`: How many processes load ahead for each rank. They start anew in each epoch. Results
  do not depend on their number.

A batch has the structure that `collate_fn` gives, such as a tuple or a dict, with split tensors in
it. What does not make up one array over the shards, such as text, lists, or rows padded to a
different length in each shard, becomes a `dk.torch.PerShard`. `DataParallel` and `reduce_shards`
take that like a split tensor, and `local_shards` has this rank's values.

A dataset with `__getitems__` is asked for a shard's samples in one call.

Every rank runs the whole sampler, or reads the whole of an `IterableDataset`, and keeps its own
rows of each batch. So the batches are those of a `DataLoader` on one process without workers. Do
not split by rank, and leave out `DistributedSampler`. Ranks compare the numbers, text and arrays
that they get, and raise `MismatchError` if those differ.

Draws are the same whichever rank or worker makes them, and new in each epoch:

- A dataset's generators, global or its own, are seeded for each sample by its index. With a sampler
  it is by its place in the epoch, so a sample that comes twice differs.
- A collator's are seeded for each shard.
- For a sampler or a stream, the global generators are seeded for each epoch. One of its own gets
  rank 0's state as an epoch begins.

Loading leaves the global generators, and those of the dataset and collator, as they were. A loader
with no shuffle, sampler, stream, `seed` or `epoch` numbers its loops by a count that such loaders
share. So an evaluation takes no draw, and leaves the dropout of training as it is.

If `__getitems__` draws, the loader goes over to `__getitem__`, so that a sample's draws do not
depend on its neighbours. Where there is only `__getitems__`, it is seeded for each shard.

The loader finds a `torch.Generator`, `np.random.Generator`, `RandomState` or `random.Random` by
following attributes, containers, closures and the globals that your own functions name. It looks as
an epoch begins and after its first batch, and past a container's first 256 entries only if those
had one. It cannot find a generator inside compiled code, or one that is made later. Seed such a
generator from a global one in each call, or every rank repeats its draws.

A state from inside a loop belongs to that epoch, so after the last batch its rest is empty. One
from after the loop begins the next epoch. `set_epoch(n)` makes epoch `n` the next, counted from the
loader's first, and passes the call on to a sampler or stream that has that method.

Samples that are done are not loaded again, but a sampler or stream runs again up to that point. If
it then gives other samples, the loop raises `ValueError`. So does `load_state_dict` for another
batch size, kind of order or length of the dataset.

## The sharded optimizer

Parameter groups, schedulers, closures and `GradScaler` work as usual. Every rank must have the same
gradients and settings, and make the same calls. Weights and gradients are not sharded, and the
devices of one process share one part. How the state is shared out depends on the optimizer:

- SGD, Adam, AdamW and PyTorch's others that work element by element: By parameter. One that is more
  than an eighth of a rank's share is cut by rows.
- Any other, such as Adafactor or Muon: By whole parameters, so one large parameter can unbalance
  the ranks.
- One whose update of a parameter depends on the others, such as LBFGS: Refused. To find out, it
  takes three steps on small matrices, alone and together. A dependence that shows only later goes
  unnoticed.

On several ranks, `state_dict()` has the plain optimizer's keys with split tensors as its arrays, so
saving gathers nothing. `state_dict(gather=True)` gives every rank PyTorch's tensors, for
`torch.save` or a plain optimizer. `load_state_dict` takes either, and a plain optimizer's too.
"""

import distkit.declared  # noqa: F401 (it loads the ops, which a tensor's methods look up)
from distkit.torch.datasets import batches
from distkit.torch.gathering import gather
from distkit.torch.optimizers import ShardedOptimizer
from distkit.torch.parallel import DataParallel
from distkit.torch.tensors import SplitTensor
from distkit.training.shards import PerShard

__all__ = ["DataParallel", "PerShard", "ShardedOptimizer", "SplitTensor", "batches", "gather"]
