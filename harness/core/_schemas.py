"""What `onnx.defs` says of an operator, cached in plain Python."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from onnx import AttributeProto, defs, helper, numpy_helper

from opdiff.core._dtypes import DType, parse_dtype

NEWEST_OPSET = defs.onnx_opset_version()


@dataclass(frozen=True)
class Parameter:
    name: str
    dtypes: tuple[DType, ...]
    optional: bool


@dataclass(frozen=True)
class Schema:
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: frozenset[str]
    defaults: dict[str, Any]


@cache
def schema_of(op: str, opset: int, domain: str = "") -> Schema:
    """The version of an operator that an opset selects. Raises `defs.SchemaError` if none."""
    schema = defs.get_schema(op, opset, domain)

    def parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
        names = sorted(t[len("tensor(") : -1] for t in formal.types if t.startswith("tensor("))
        optional = formal.option == defs.OpSchema.FormalParameterOption.Optional
        return Parameter(formal.name, tuple(map(parse_dtype, names)), optional)

    return Schema(
        schema.since_version,
        tuple(map(parameter, schema.inputs)),
        tuple(map(parameter, schema.outputs)),
        frozenset(schema.attributes),
        {
            name: attribute_value(attribute.default_value)
            for name, attribute in schema.attributes.items()
            if attribute.default_value.type
        },
    )


@cache
def opsets_by_version(op: str, domain: str = "") -> dict[int, tuple[int, ...]]:
    """Each version of an operator, oldest first, with the opsets that select it."""
    found: dict[int, list[int]] = {}
    for opset in range(1, NEWEST_OPSET + 1):
        if defs.has(op, opset, domain):
            found.setdefault(schema_of(op, opset, domain).version, []).append(opset)
    return {version: tuple(opsets) for version, opsets in found.items()}


def attribute_value(attribute: AttributeProto) -> Any:
    """An attribute with its strings decoded and its tensor as an array."""
    if attribute.type == AttributeProto.STRING:
        return attribute.s.decode()
    if attribute.type == AttributeProto.STRINGS:
        return [text.decode() for text in attribute.strings]
    if attribute.type == AttributeProto.TENSOR:
        return numpy_helper.to_array(attribute.t)
    return helper.get_attribute_value(attribute)
