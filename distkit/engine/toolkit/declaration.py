"""`op`: the one declaration from which everything else about an op follows."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, overload

from distkit.core.profiling.recorder import timed
from distkit.engine.methods import Methods
from distkit.engine.operators import operated
from distkit.engine.toolkit.calls import collective
from distkit.engine.toolkit.repeats import Planner
from distkit.engine.toolkit.results import Out, with_option
from distkit.engine.toolkit.views import making_views

F = TypeVar("F", bound=Callable[..., Any])


class Declaration(NamedTuple):
    """An op as the rest of distkit sees it. Names are as in `distkit.<name>`: "sum", "fft.fft"."""

    function: Callable[..., Any]
    names: tuple[str, ...]
    methods: tuple[str, ...]  # of Tensor
    numpy: tuple[str, ...]  # the functions, as in `numpy.<name>`, that hand a tensor over to it
    step: bool  # whether a job file may name it, if its signature suits a step
    view: bool  # whether NumPy's result may be a view of an operand


declarations: list[Declaration] = []


@overload
def op(function: F, /) -> F: ...
@overload
def op(
    *,
    method: bool | Sequence[str] = ...,
    aliases: Sequence[str] = ...,
    namespace: str = ...,
    numpy: Sequence[str] | None = ...,
    step: bool = ...,
    check: bool = ...,
    view: bool = ...,
    out: Out | None = ...,
    order: str | None = ...,
    planner: Planner | None = ...,
) -> Callable[[F], F]: ...
def op(
    function: Any = None,
    /,
    *,
    method: bool | Sequence[str] = False,
    aliases: Sequence[str] = (),
    namespace: str = "",
    numpy: Sequence[str] | None = None,
    step: bool = True,
    check: bool = True,
    view: bool = False,
    out: Out | None = None,
    order: str | None = None,
    planner: Planner | None = None,
) -> Any:
    """Make a function public. Its signature and docstring give the job step and the reference.

    Args:
        method: make it a method of Tensor too, under its own name or under these.
        aliases: further public names.
        namespace: the submodule that offers it, such as "fft".
        numpy: the NumPy functions that it stands in for; those of its own names unless given.
        step: False keeps it out of job files.
        check: False if the agreement check must not see its arguments, as when they rightly
            differ between ranks. It then calls `note` itself, or never communicates.
        view: NumPy's result is a view, so the op calls `viewed`, or other such ops.
        out: add NumPy's `out=`, to which the result is cast by this rule.
        order: add NumPy's `order=`, with this default.
        planner: for an op that loops call on small tensors; see repeats.py.
    """

    def declare(plain: F) -> F:
        name, public = plain.__name__, making_views(plain) if view else plain
        public = with_option(public, out, order) if out or order else public
        public = collective(public, planner) if check else timed(public)
        names = tuple(f"{namespace}.{own}".lstrip(".") for own in (name, *aliases))
        if check:
            operated[names[0]] = public.calls  # type: ignore[union-attr]
        methods = (name,) * method if isinstance(method, bool) else tuple(method)
        for method_name in methods:
            setattr(Methods, method_name, public)
        stands_for = names if numpy is None else tuple(numpy)
        declarations.append(Declaration(public, names, methods, stands_for, step, view))
        return public

    return declare if function is None else declare(function)
