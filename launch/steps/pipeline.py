"""A steps job as tensor operations: the same code rehearses it in the launcher and runs it."""

import contextlib
from collections.abc import Callable, Iterator

import distkit as dk
from distkit.launch.errors import LaunchError
from distkit.launch.jobs.job import StepsJob
from distkit.launch.steps.kinds import DTYPE
from distkit.launch.steps.parsing import Step, parse_step

Errors = tuple[type[Exception], ...]

# What ops and files raise when the job, and not distkit, is at fault.
_USER_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    ArithmeticError,
    OSError,
    MemoryError,
    ImportError,
    NotImplementedError,
)


@contextlib.contextmanager
def blaming(culprit: str, errors: Errors = _USER_ERRORS) -> Iterator[None]:
    """Turn an error in the block into a message that starts with `culprit`."""
    caught: Errors = (LaunchError, *errors)
    try:
        yield
    except caught as error:
        reason = " ".join([str(error) or type(error).__name__, *getattr(error, "__notes__", ())])
        raise LaunchError(f"{culprit}: {reason}") from None


def describe(x: dk.Tensor) -> str:
    return f"{x.dtype.name} {x.shape}"


def parse_steps(job: StepsJob) -> list[Step]:
    if job.dtype is not None:
        DTYPE.checked("job.dtype", job.dtype)
    return [parse_step(number, table) for number, table in enumerate(job.steps, 1)]


def prepare(job: StepsJob, x: dk.Tensor) -> dk.Tensor:
    """The tensor that the first step gets, from the input as it is stored."""
    if job.dtype:
        with blaming(f'job.dtype = "{job.dtype}"'):
            x = x.astype(job.dtype)
    if job.gradient and x.dtype.kind not in "fc":
        raise LaunchError(
            f'job.gradient: {x.dtype.name} input has no gradient; add dtype = "float64" to [job]'
        )
    return x.requires_grad_() if job.gradient else x


def apply_steps(
    job: StepsJob,
    steps: list[Step],
    x: dk.Tensor,
    starting: Callable[[str], object] = lambda name: None,
    errors: Errors = _USER_ERRORS,
) -> dk.Tensor:
    """Run `steps` on `x`, and tell `starting` the name of each. `errors` are the step's fault."""
    for step in steps:
        starting(step.op)
        with blaming(f"{step} on {describe(x)}", errors):
            x = step(x)
        if job.gradient and not x.requires_grad:
            raise LaunchError(f"job.gradient: {step} gives {x.dtype.name}, which has no gradient")
    return x


def require_real_output(job: StepsJob, y: dk.Tensor) -> None:
    if job.gradient and y.dtype.kind == "c":
        raise LaunchError('job.gradient: the output is complex; end with op = "abs" or "real"')
