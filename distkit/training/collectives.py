"""`all_reduce` and `broadcast`: in place, on arrays that each rank owns."""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from distkit.core.devices.base import Array, Device
from distkit.core.devices.dtypes import INEXACT, is_bfloat16
from distkit.core.errors import MismatchError
from distkit.core.layout.placement import Placement
from distkit.core.mesh import Mesh, get_mesh
from distkit.core.profiling.recorder import timed
from distkit.core.transports.agreement.journal import call_site
from distkit.core.transports.agreement.reports import by_rank
from distkit.engine.storage.buckets import buckets, is_own_bucket, packed, unpacked
from distkit.engine.storage.ordered import OrderedReduction
from distkit.engine.storage.sharded import accumulator
from distkit.engine.toolkit.arguments import checked_root
from distkit.engine.toolkit.calls import note
from distkit.training.buffers import Buffer, arrays_of, entries_of, form_of, replicas_of
from distkit.training.sharing import Tie, apart, arrangement, ties, write_back

_COMBINE = {"sum": "add", "mean": "add", "min": "minimum", "max": "maximum"}
_BROADCAST = 5  # the signature of a broadcast's messages


class _Offer(NamedTuple):
    """What one rank brings."""

    forms: list[str]
    nested: bool
    weights: list[float] | None
    arrangement: list[Any]  # of the arrays that may share memory


class _Bucket:
    """Some entries as one flat array per replica, and the way back."""

    def __init__(self, mesh: Mesh, entries: list[list[Buffer]]) -> None:
        self.replicas = list(zip(*entries))
        own = entries[0][0].device
        self.device: Device = mesh.devices[0] if own.kind == mesh.devices[0].kind else own

    def flat(self, replica: int) -> Array:
        buffers = self.replicas[replica]
        return packed(buffers[0].device, arrays_of(buffers))

    def store(self, flat: Array, holders: int) -> None:
        """Write `flat` to every replica. The first `holders` have it in their `self.flat`."""
        for number, buffers in enumerate(self.replicas):
            if number < holders and is_own_bucket(arrays_of(buffers)):
                continue
            for buffer, part in zip(buffers, unpacked(flat, [b.array.shape for b in buffers])):
                buffer.device.copy(buffer.array, part)


def _buckets(mesh: Mesh, entries: list[list[Buffer]]) -> Iterator[_Bucket]:
    """Take all of them: arrays that share memory get their results after the last."""
    kinds = [(entry[0].array.dtype, entry[0].device.kind) for entry in entries]
    buffers = _all_replicas(entries)
    separate, each = apart(buffers), len(entries[0]) if entries else 0
    for members in buckets(kinds, [entry[0].array.nbytes for entry in entries]):
        yield _Bucket(mesh, [separate[m * each : (m + 1) * each] for m in members])
    write_back(buffers, separate)


def _all_replicas(entries: list[list[Buffer]]) -> list[Buffer]:
    return [buffer for entry in entries for buffer in entry]


def _meet(op: str, mesh: Mesh, arrays: Any, weight: Any) -> tuple[list[list[Buffer]], list[_Offer]]:
    """Read the arguments. A fault on any rank is raised on all, before anything is written."""
    entries: list[list[Buffer]] = []

    def read() -> _Offer:
        given, names = entries_of(op, arrays, mesh)
        listed, nested = replicas_of(op, given, mesh)
        entries.extend(listed)
        weights = (
            None if weight is None else _weights(weight, len(mesh.devices) if nested else None)
        )
        forms = [f"{name} {form_of(entry[0])}".lstrip() for name, entry in zip(names, entries)]
        return _Offer(forms, nested, weights, arrangement(_all_replicas(listed)))

    offers = mesh.transport.together(read)
    if any(o.forms != offers[0].forms or o.nested != offers[0].nested for o in offers):
        raise MismatchError(_difference(op, offers, mesh.transport.members))
    return entries, offers


def _require_room(
    op: str, mesh: Mesh, entries: list[list[Buffer]], offers: list[_Offer], root: int | None = None
) -> None:
    """Refuse arrays that share memory but would get different results.

    Their results are sure to agree only if they are tied in the same way in all that is read:
    every replica on every rank, or the first replica on `root`.
    """
    first = offers[0]
    is_alike = all(offer.arrangement == first.arrangement for offer in offers)
    if is_alike and not (first.nested and first.arrangement):
        return

    def find() -> tuple[set[Tie], list[set[Tie]]]:
        return ties(_all_replicas(entries), len(entries[0])), list(map(ties, zip(*entries)))

    written, each = zip(*mesh.transport.together(find))
    read = [own for replicas in each for own in replicas] if root is None else [each[root][0]]
    everywhere = set.intersection(*read)
    for rank, own in zip(mesh.transport.members, written):
        if lone := own - everywhere:
            i, j = min(tie[:2] for tie in lone)
            which = f"the elements of array {i}" if i == j else f"arrays {i} and {j}"
            raise MismatchError(
                f"{op}: {which} ({first.forms[i]}) share memory on rank {rank} at {call_site()}, "
                "but not in the same way on every rank and device, so they cannot hold their "
                "results. Give each its own memory, or tie them alike everywhere."
            )


def _weights(weight: Any, replicas: int | None) -> list[float]:
    listed = isinstance(weight, list | tuple)
    if (len(weight) if listed else None) != replicas:
        wanted = "a number" if replicas is None else f"a list of {replicas}, one per replica"
        raise ValueError(f"all_reduce: weight must be {wanted}, not {weight!r}")
    weights = [float(one) for one in (weight if listed else [weight])]
    if not all(0 <= one < math.inf for one in weights):
        raise ValueError(f"all_reduce: weight={weight} must be finite and not negative")
    return weights


def _difference(op: str, offers: list[_Offer], ranks: Sequence[int]) -> str:
    columns = enumerate(zip(*(offer.forms for offer in offers)))
    at = next((i for i, forms in columns if len(set(forms)) > 1), None)
    passed = {
        rank: f"{len(o.forms)} {'lists of replicas' if o.nested else 'arrays'}"
        + ("" if at is None else f", of which number {at} is {o.forms[at]}")
        for rank, o in zip(ranks, offers)
    }
    return (
        f"{op}: ranks passed different values for `arrays` at {call_site()}:\n{by_rank(passed)}\n"
        "Every rank must pass the same shapes and dtypes in the same order. To a sum, a rank "
        "without samples passes zeros; to a mean, any values with weight=0."
    )


@timed
def all_reduce(
    arrays: Any, op: str = "sum", *, weight: Any = None, mesh: Mesh | None = None
) -> None:
    """Replace each of this rank's `arrays` by its sum, mean, min or max over all ranks.

    `arrays` are NumPy, CuPy or DLPack arrays, such as PyTorch gradients, in a list or nested in
    mappings and dataclasses; small ones share messages. Every rank gets the same bytes. An entry of
    a list that is itself a list holds one replica per local device, and `weight` is then a list
    too. Arrays may share memory, as tied weights do, if they do so alike on every rank.

    Args:
        weight: for "mean", this rank's sample count. Weight 0 contributes nothing, not even NaN.
    """
    mesh = mesh or get_mesh()
    note(mesh, "all_reduce", operation=op, weight=None if weight is None else "given")
    entries, offers = _meet("all_reduce", mesh, arrays, weight)
    if op not in _COMBINE:
        raise ValueError(f"all_reduce: op must be one of {', '.join(_COMBINE)}, not {op!r}")
    if weight is not None and op != "mean":
        raise ValueError(f"all_reduce: weight goes with op='mean', not op={op!r}")
    if op == "mean" and any(entry[0].array.dtype.kind not in INEXACT for entry in entries):
        raise ValueError("all_reduce: integer arrays cannot hold a mean; convert them to float")
    placement = mesh.placement if offers[0].nested else _one_each(mesh.num_ranks, mesh.rank)
    total = sum(w for offer in offers for w in offer.weights or ())
    if weight is not None and not total:
        raise ValueError("all_reduce: every weight is zero, so there is no mean")
    _require_room("all_reduce", mesh, entries, offers)
    for bucket in _buckets(mesh, entries):
        reduction = OrderedReduction(
            mesh, placement, placement.num_devices, _COMBINE[op], bucket.device
        )
        if op == "mean":
            _average(bucket, reduction, offers[mesh.rank].weights, total or placement.num_devices)
        elif is_bfloat16(bucket.replicas[0][0].array.dtype):
            # With its 8 bits, a sum over many ranks would stop growing.
            _average(bucket, reduction, None, 1)
        else:
            terms = [bucket.flat(replica) for replica in range(len(bucket.replicas))]
            out = bucket.device.put(terms[0])
            # Threads share memory, so each writes its slice to all replicas while it is cached.
            mirrors = terms[1:] if bucket.device.kind == "cpu" else []
            reduction.run(terms, out, mirrors)
            bucket.store(out, (out is terms[0]) + len(mirrors))


@functools.lru_cache(maxsize=16)
def _one_each(num_ranks: int, rank: int) -> Placement:
    return Placement((1,) * num_ranks, rank)


def _average(
    bucket: _Bucket, reduction: OrderedReduction, weights: Sequence[float] | None, total: float
) -> None:
    device = bucket.device
    own = [bucket.flat(replica) for replica in range(len(bucket.replicas))]
    dtype = accumulator(own[0].dtype)
    terms = [device.put(flat) if flat.dtype == dtype else device.clone(flat, dtype) for flat in own]
    with np.errstate(all="ignore"):
        for term, weight in zip(terms, weights or ()):
            device.call(_scale, term, weight)
        reduction.run(terms, terms[0])
        device.call(terms[0].__itruediv__, total)
    bucket.store(terms[0], terms[0] is own[0])


def _scale(term: Array, weight: float) -> None:
    if weight:
        term *= weight
    else:
        term.fill(0)


@timed
def broadcast(arrays: Any, root: int = 0, *, mesh: Mesh | None = None) -> None:
    """Overwrite each of this rank's `arrays` with rank `root`'s; see `all_reduce` for `arrays`.

    Of an entry that is a list of replicas, the root's first goes to all.
    """
    mesh = mesh or get_mesh()
    note(mesh, "broadcast", root=root)
    entries, offers = _meet("broadcast", mesh, arrays, None)
    root = checked_root("broadcast", root, mesh)
    _require_room("broadcast", mesh, entries, offers, root)
    for bucket in _buckets(mesh, entries):
        own = bucket.flat(0)
        flat = bucket.device.put(own)
        _send_down_tree(mesh, flat, root)
        bucket.store(flat, flat is own)


def _send_down_tree(mesh: Mesh, flat: Array, root: int) -> None:
    """The number of ranks that have the data doubles each round."""
    transport, size = mesh.transport, mesh.num_ranks
    place, have = (mesh.rank - root) % size, 1
    transport.check(_BROADCAST)
    while have < size:
        if place < have and place + have < size:
            transport.transfer({(mesh.rank + have) % size: [flat]}, {})
        elif have <= place < 2 * have:
            transport.transfer({}, {(mesh.rank - have) % size: [flat]})
        else:
            transport.transfer({}, {})
        have *= 2
