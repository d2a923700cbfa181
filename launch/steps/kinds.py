"""What a job file may give for a parameter, from the parameter's annotation.

Only types are checked here. Whether the values suit the data is for the op itself to say.
"""

from collections.abc import Iterable, Sequence
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from pydantic_core import CoreSchema, SchemaValidator, ValidationError
from pydantic_core import core_schema as core

from distkit.engine.toolkit.arguments import DType, Indices, Operand
from distkit.launch.errors import LaunchError, shown, suggestion


class Kind(NamedTuple):
    """A type as pydantic checks it, and as messages call one of it and several."""

    schema: CoreSchema
    name: str
    plural: str
    words: tuple[str, ...] = ()  # if these are all its values

    def checked(self, key: str, value: Any) -> Any:
        """`value` as the op takes it, or an error that calls it `key`."""
        try:
            return SchemaValidator(self.schema).validate_python(value)
        except ValidationError:
            advice = suggestion(str(value), self.words) if self.words else f"expected {self.name}"
            raise LaunchError(f"{key} = {shown(value)}: {advice}") from None


def _any_of(*schemas: CoreSchema) -> CoreSchema:
    # One error for the whole union, or a long list would gather several for each of its items.
    return core.union_schema(
        list(schemas), mode="left_to_right", custom_error_type="kind", custom_error_message="kind"
    )


def _nested(item: CoreSchema, ref: str) -> CoreSchema:
    """An item, or lists of them to any depth."""
    itself = core.definition_reference_schema(ref)
    definition: Any = {**_any_of(item, core.list_schema(itself)), "ref": ref}
    return core.definitions_schema(itself, [definition])


def _one_of(*values: Any) -> Kind:
    listed = ", ".join(map(str, values))
    words = values if all(isinstance(value, str) for value in values) else ()
    return Kind(core.literal_schema(list(values)), f"one of {listed}", listed, words)


_INT, _BOOL = core.int_schema(strict=True), core.bool_schema(strict=True)
# An integer stays one, so that it does not promote integer data.
_NUMBER = _any_of(_INT, core.float_schema(strict=True))

DTYPE = _one_of(
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
)
_PLAIN: dict[Any, Kind] = {
    int: Kind(_INT, "an integer", "integers"),
    bool: Kind(_BOOL, "true or false", "true or false"),
    str: Kind(core.str_schema(strict=True), "text in quotes", "texts"),
    **dict.fromkeys((float, complex), Kind(_NUMBER, "a number", "numbers")),
    Operand: Kind(
        _nested(_any_of(_NUMBER, _BOOL), "numbers"), "a number or a list of numbers", "numbers"
    ),
    Indices: Kind(_nested(_INT, "integers"), "an integer or a list of integers", "integers"),
    DType: DTYPE,
}


def kind_of(annotation: Any) -> Kind | None:
    """None if TOML can express no value of this type."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if known := next((kind for own, kind in _PLAIN.items() if own == annotation), None):
        return known
    if origin is Annotated:
        return kind_of(parts[0])
    if origin is Literal:
        return _one_of(*(part for part in parts if part is not None))
    if origin in (Union, UnionType):
        return _union(parts)
    if origin in (Sequence, Iterable, list, tuple):
        return _list(_union(parts), origin is tuple)
    return None


def _union(annotations: Iterable[Any]) -> Kind | None:
    kinds = list({kind.name: kind for kind in map(kind_of, annotations) if kind}.values())
    if len(kinds) < 2:
        return kinds[0] if kinds else None
    schemas, names, plurals, _ = zip(*kinds)
    return Kind(_any_of(*schemas), " or ".join(names), " or ".join(plurals))


def _list(item: Kind | None, as_tuple: bool) -> Kind | None:
    if item is None:
        return None
    schema: CoreSchema = core.list_schema(item.schema, strict=True)
    if as_tuple:
        schema = core.no_info_after_validator_function(tuple, schema)
    return Kind(schema, f"a list of {item.plural}", f"lists of {item.plural}")
