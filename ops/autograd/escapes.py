"""Values that leave the tape as plain numbers, and may come back without their gradient.

`float(loss)` for a log and `math.sqrt(w)` in a model look alike to a tensor. So the conversion
marks the tensor's history, and a backward pass refuses a mark that is older than its root: only
then can the number have gone into the root.
"""

from collections.abc import Sequence

from distkit.core.transports.agreement.journal import call_site
from distkit.engine.tape import Mark, Node, can_replay, next_number, recording
from distkit.engine.tensors import Tensor
from distkit.ops.autograd.graph import Graph

_latest_root = [0]  # the number of the newest node from which a pass has run


def carries_gradient(x: Tensor) -> bool:
    """Whether a gradient could flow through an op on `x` now."""
    return x._node is not None and recording.get() and can_replay(x._node)


def mark(root: Node) -> None:
    """Mark all of `root`'s history, since `w / float(w.sum())` has no node for the sum."""
    new, stack = Mark(next_number(), call_site()), [root]
    while stack:
        node = stack.pop()
        standing = [old for old in node.marks if old.stands]
        if not standing:
            # Otherwise its history is marked, and a loop that logs need not walk it again.
            stack += node.parents
        node.marks = (*standing[:1], new)


def refuse_marks(op: str, graph: Graph, roots: Sequence[Node]) -> None:
    """Raise if a number that was taken from `graph` may have gone into one of its `roots`."""
    marked = [(node, it) for node in graph.uses if node.marks for it in node.marks if it.stands]
    newest = max(root.number for root in roots)
    _latest_root[0] = max(_latest_root[0], newest)
    older = [it for _, it in marked if it.number < newest]
    for node, it in marked:
        # This pass uses up an inner node, as it does a loss that was logged. A refused mark goes
        # too, so that a mended program can go on with the same leaves.
        it.stands &= node in graph.ends and it.number > newest
    if not older:
        return
    for root in roots:
        if root.number > older[0].number:
            root.marks = (Mark(older[0].number, older[0].place),)
    raise _refusal(op, older[0], "this result was computed")


def refuse_missing_gradient(leaf: Node) -> None:
    """For a leaf with no gradient: raise if a number taken from it may have gone into a pass."""
    for it in leaf.marks:
        if it.stands and it.number < _latest_root[0]:
            raise _refusal("grad", it, "the last backward pass, which did not reach this leaf")


def _refusal(op: str, it: Mark, then: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: a tensor that needs a gradient was converted to a plain number at {it.place}, as "
        f"float() and the math module do, before {then}. No gradient would flow through that "
        "number. Use distkit's ops, such as dk.sqrt; or write x.item() or x.detach() there if the "
        "value is all you want."
    )
