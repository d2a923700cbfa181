"""Read a `[[job.steps]]` entry as a call of an op."""

from dataclasses import dataclass
from typing import Any

from distkit.engine.tensors import Tensor
from distkit.launch.errors import LaunchError, nearest, shown, suggestion
from distkit.launch.jobs.schema import STEPS_JOB
from distkit.launch.steps.forms import Form, Key, declared_ops, form_of, step_forms


@dataclass(frozen=True)
class Step:
    number: int
    op: str
    form: Form
    arguments: dict[str, Any]

    def __call__(self, x: Tensor) -> Tensor:
        result = self.form.apply(x, self.arguments)
        if not isinstance(result, Tensor):
            raise LaunchError(f"it gives a {type(result).__name__}, but a step must give a tensor")
        return result

    def __str__(self) -> str:
        given = "".join(f", {key} = {shown(value)}" for key, value in self.arguments.items())
        return f"step {self.number} ({self.op}{given})"


def parse_step(number: int, table: dict[str, Any]) -> Step:
    """The step that `table` describes; `number` counts from 1."""
    given = dict(table)
    op = given.pop("op", None)
    if op is None:
        misspelt = nearest("op", given)
        hint = f" (is {shown(misspelt)} meant to be op?)" if misspelt else ""
        raise LaunchError(f'step {number}: op is missing{hint}; write, say, op = "slice"')
    form = _form(op, f"step {number}: op = {shown(op)}")
    return Step(number, op, form, _arguments(given, form.keys, f"step {number} ({op})"))


def _form(op: Any, where: str) -> Form:
    declared = declared_ops().get(op) if isinstance(op, str) else None
    if declared is None:
        match = nearest(str(op), step_forms())
        advice = f"did you mean {shown(match)}?" if match else "see docs/reference/steps.md"
        raise LaunchError(f"{where}: unknown op; {advice}")
    try:
        return form_of(declared)
    except LaunchError as reason:
        raise LaunchError(f"{where}: cannot be a step, as {reason}; call it in a script") from None


def _arguments(given: dict[str, Any], keys: dict[str, Key], where: str) -> dict[str, Any]:
    arguments = {}
    for name, value in given.items():
        if name not in keys:
            advice = suggestion(name, keys) if keys else "this op takes none"
            if name in STEPS_JOB:
                advice = f"move it above the first step, or {advice}"
            raise LaunchError(f"{where}: {name[:80]} = {shown(value)}: unknown key; {advice}")
        arguments[name] = keys[name].kind.checked(f"{where}: {name}", _plain(value))
    for name, key in keys.items():
        if key.required and name not in given:
            raise LaunchError(f"{where}: {name} is missing; give {key.kind.name}")
    return arguments


def _plain(value: Any) -> Any:
    """NumPy treats a subclass of float as float64, which would promote float32 data."""
    if isinstance(value, list):
        return list(map(_plain, value))
    return float(value) if isinstance(value, float) else value
