"""What `onnx.defs` says of an operator, cached in plain Python."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from onnx import AttributeProto, defs, helper, numpy_helper

from opdiff.core.dtypes import DType, parse_dtype

NEWEST_OPSET = defs.onnx_opset_version()
# Most runtimes begin at this opset.
FIRST_COMMON_OPSET = 7

_ELEMENT = re.compile(r"tensor\((\w+)\)")


@dataclass(frozen=True, eq=False)
class Parameter:
    name: str
    dtypes: tuple[DType, ...]  # of its elements, whether it is a tensor, a sequence or an optional
    types: frozenset[str]  # as ONNX writes them: "optional(seq(tensor(float)))"
    optional: bool
    variadic: bool
    shared_type: str  # inputs with the same one have the same type; "" if each has its own

    @cached_property
    def dtype_set(self) -> frozenset[DType]:
        """NumPy is slow to compare two dtypes, and quick to hash one."""
        return frozenset(self.dtypes)


@dataclass(frozen=True, eq=False)
class Schema:
    version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: dict[str, Any]  # each one's AttributeProto type
    defaults: dict[str, Any]
    required: frozenset[str]  # attributes
    deprecated: bool
    body_opsets: frozenset[int]  # at which it has a function body, for a runtime with no kernel
    # What "the operator's dtype" is the type of: the first input, or else output, that has several.
    data: Parameter

    @cached_property
    def data_slot(self) -> int | None:
        """None if the data is an output."""
        return self.inputs.index(self.data) if self.data in self.inputs else None

    @cached_property
    def slots(self) -> dict[str, int]:
        return {formal.name: slot for slot, formal in enumerate(self.inputs)}

    def input(self, slot: int) -> Parameter:
        return self.inputs[min(slot, len(self.inputs) - 1)]  # the last may be variadic

    def output(self, slot: int) -> Parameter:
        return self.outputs[min(slot, len(self.outputs) - 1)]


@cache
def schema_of(op: str, opset: int, domain: str = "") -> Schema:
    """The version of an operator that an opset selects. Raises `defs.SchemaError` if none."""
    return _schema(op, _version_in(op, opset, domain), domain)


@cache
def _version_in(op: str, opset: int, domain: str) -> int:
    return defs.get_schema(op, opset, domain).since_version


@cache
def _schema(op: str, version: int, domain: str) -> Schema:
    schema: Any = defs.get_schema(op, version, domain)  # its stubs lack several fields
    option = defs.OpSchema.FormalParameterOption

    def parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
        types = frozenset(formal.types)
        optional, variadic = formal.option == option.Optional, formal.option == option.Variadic
        shared = formal.type_str if getattr(formal, "is_homogeneous", True) else ""
        return Parameter(formal.name, _elements(types), types, optional, variadic, shared)

    inputs, outputs = tuple(map(parameter, schema.inputs)), tuple(map(parameter, schema.outputs))
    attributes = schema.attributes
    return Schema(
        version,
        inputs,
        outputs,
        {name: int(attribute.type) for name, attribute in attributes.items()},
        {
            name: attribute_value(attribute.default_value)
            for name, attribute in attributes.items()
            if attribute.default_value.type
        },
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        schema.deprecated,
        frozenset(
            {*schema.function_opset_versions, *schema.context_dependent_function_opset_versions}
        ),
        min((*inputs, *outputs), key=lambda formal: len(formal.dtypes) < 2),
    )


@cache
def _elements(types: frozenset[str]) -> tuple[DType, ...]:
    return tuple(map(parse_dtype, sorted(set(_ELEMENT.findall(" ".join(types))))))


@cache
def opsets_by_version(op: str, domain: str = "") -> dict[int, tuple[int, ...]]:
    """Each version of an operator, oldest first, with the opsets that select it."""
    found: dict[int, list[int]] = {}
    for opset in range(1, NEWEST_OPSET + 1):
        if defs.has(op, opset, domain):
            found.setdefault(_version_in(op, opset, domain), []).append(opset)
    return {version: tuple(opsets) for version, opsets in found.items()}


def attribute_value(attribute: AttributeProto) -> Any:
    """An attribute with its strings decoded and its tensor as an array."""
    return _READERS.get(attribute.type, helper.get_attribute_value)(attribute)


_READERS: dict[int, Callable[[AttributeProto], Any]] = {
    AttributeProto.INT: lambda attribute: attribute.i,
    AttributeProto.INTS: lambda attribute: list(attribute.ints),
    AttributeProto.FLOAT: lambda attribute: attribute.f,
    AttributeProto.STRING: lambda attribute: attribute.s.decode(),
    AttributeProto.STRINGS: lambda attribute: [text.decode() for text in attribute.strings],
    AttributeProto.TENSOR: lambda attribute: numpy_helper.to_array(attribute.t),
}
_WRITERS: dict[int, tuple[str, Callable[[Any], Any]]] = {
    AttributeProto.INT: ("i", int),
    AttributeProto.INTS: ("ints", lambda values: list(map(int, values))),
    AttributeProto.FLOAT: ("f", float),
    AttributeProto.FLOATS: ("floats", lambda values: list(map(float, values))),
}


def make_attribute(name: str, value: Any, kind: Any) -> AttributeProto:
    if kind not in _WRITERS:
        return helper.make_attribute(name, value, attr_type=kind)
    field, convert = _WRITERS[kind]
    return AttributeProto(name=name, type=kind, **{field: convert(value)})


@cache
def ir_version_of(opset: int) -> int:
    """The IR version of the first release of ONNX that had this opset."""
    return next(row[1] for row in helper.VERSION_TABLE if row[2] >= opset)
