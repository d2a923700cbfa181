"""`map_shards`: the user's own function on each shard, with halos and a gradient."""

import operator
from collections.abc import Callable, Container
from typing import Any

from distkit.core.devices.dtypes import INEXACT
from distkit.core.layout.layouts import replicated
from distkit.engine.tape import Flow, Node, recording
from distkit.engine.tensors import Tensor
from distkit.engine.toolkit.declaration import op
from distkit.engine.toolkit.operands import as_tensor, mesh_of
from distkit.engine.toolkit.recording import needs_grad
from distkit.ops.interop.halos import Job
from distkit.ops.interop.seams import try_across_seams
from distkit.ops.interop.trials import record_of


@op
def map_shards(
    fn: Callable[..., Any],
    *tensors: Any,
    halo: int = 0,
    vjp: Callable[..., Any] | None = None,
    split: int | None = None,
    periodic: bool = False,
    per_shard: bool = False,
) -> Tensor:
    """Run `fn` on each non-empty shard of the aligned `tensors`, as NumPy or CuPy arrays.

    `fn` keeps the length of the split axis, may change the dtype and the other axes, and may
    neither write to its arguments nor call distkit. Replicated arguments arrive whole. If all
    shards are empty, `fn` gets one empty shard. A new `fn` is also run on a few rows across each
    seam between shards, and refused with ValueError if it gives other values there.

    Args:
        halo: each shard arrives with this many neighbouring rows on both sides (fewer at the
            array's ends), and the result is trimmed.
        vjp: `vjp(grad, *shards)` gets the same extended shards, and `grad` with zeros in the halo,
            and returns a gradient, or None, per argument. Halo gradients are sent home, and those
            of replicated arguments are summed.
        split: the axis of `fn`'s result that is the split one. Give it if `fn` moves, adds or drops
            axes before that one; it is otherwise taken to be the first split argument's.
        periodic: the halo goes round the ends, so that the last row comes before the first.
        per_shard: results that depend on the shards are meant, so `fn` is not tried across seams.

    The trial is a test and not a proof. It reads up to `halo` + 32 rows on each side of a seam, and
    a function that has passed is not tried again until its halo or the settings that it refers to
    change. It cannot catch:

    - a fault that the rows near the seams do not show, as when `ndimage.label` finds no object
      there;
    - a fault that only later data shows. If the first rows were all equal, distkit does try again,
      on the 2nd, 4th, 8th call and so on;
    - anything in a function that raises an error on so few rows.
    """
    if not tensors or operator.index(halo) < 0:
        raise ValueError(f"map_shards: needs at least one tensor, and halo={halo} not negative")
    mesh = mesh_of(tensors)
    values = [x if isinstance(x, int | float | complex) else as_tensor(x, mesh) for x in tensors]
    layouts = [x._data.layout for x in values if type(x) is Tensor and x.split is not None]
    if periodic and halo and not layouts:
        raise ValueError(
            "map_shards: a periodic halo goes round the split axis, but no argument is split; "
            "name the axis with split_data(x, batch_axis=...)"
        )
    job = Job(mesh, layouts[0] if layouts else replicated(()), halo, periodic)
    inputs = list(map(job.extended, values))
    operands = [x._data if type(x) is Tensor else x for x in inputs]
    trials = None if per_shard else record_of(fn, job, values)
    result, is_due = job.forward(fn, operands, split, bool(trials and trials.is_due()))
    if trials:
        trials.count(is_due and try_across_seams(fn, job, values, result))
    if result.dtype.kind not in INEXACT or not needs_grad(*inputs):
        return Tensor(result)
    nodes = {i: x._node for i, x in enumerate(inputs) if type(x) is Tensor and x._node}

    def adjoint(node: Node, grad: Tensor, wanted: Container[Node]) -> Flow:
        if vjp is None:
            raise RuntimeError("backward: this map_shards call has no gradient; give it a vjp")
        if recording.get():
            raise RuntimeError(
                "create_graph: a vjp of map_shards works on plain arrays, so it has no gradient "
                "of its own; write the function with distkit's ops, or leave out create_graph"
            )
        positions = [position for position, parent in nodes.items() if parent in wanted]
        grads = job.backward(vjp, grad._data, operands, positions)
        return zip(map(nodes.__getitem__, positions), map(Tensor, grads))

    return Tensor(result, Node(result.dtype, tuple(nodes.values()), adjoint))
