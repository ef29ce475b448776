"""Operators' schemas: those of `onnx.defs`, cached in plain Python, and declared ones."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import starmap
from types import GenericAlias
from typing import Any

from onnx import AttributeProto, TensorProto, defs, helper, numpy_helper

from opdiff.core.dtypes import DType, onnx_code, parse_dtype
from opdiff.core.errors import InvalidCase, OpdiffError
from opdiff.operators.op_id import OpId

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
    required: frozenset[str] = frozenset()  # attributes
    deprecated: bool = False
    # The opsets at which it has a function body, for a runtime with no kernel.
    body_opsets: frozenset[int] = frozenset()

    @cached_property
    def data(self) -> Parameter:
        """What gives a node its dtype: the first input, or else output, that may have several."""
        return min((*self.inputs, *self.outputs), key=lambda formal: len(formal.dtypes) < 2)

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


_DECLARED: dict[OpId, dict[int, Schema]] = {}
_LAST_OPSETS: dict[OpId, int] = {}
_KINDS: dict[object, int] = {
    int: AttributeProto.INT,
    float: AttributeProto.FLOAT,
    str: AttributeProto.STRING,
    list[int]: AttributeProto.INTS,
    list[float]: AttributeProto.FLOATS,
    list[str]: AttributeProto.STRINGS,
}


def declare(
    op: str,
    *,
    inputs: Mapping[str, Sequence[str]],
    outputs: Mapping[str, Sequence[str]],
    attributes: Mapping[str, Any] | None = None,
    required: Iterable[str] = (),
    version: int = 1,
    last_opset: int = NEWEST_OPSET,
) -> None:
    """The schema of an operator that onnx lacks.

    Each input and output has the names of its types; those with the same list, in the same order,
    have the same type. A name that ends in ? is optional, and one in * may be repeated, with
    any of its types. Each attribute has its default, or else a type such as `list[float]`.
    """

    def parameter(name: str, types: Sequence[str]) -> Parameter:
        dtypes, marks = tuple(map(parse_dtype, types)), (name[-1] == "?", name[-1] == "*")
        shared = "" if name[-1] == "*" else " ".join(types)
        return Parameter(name.rstrip("?*"), dtypes, frozenset(), *marks, shared)

    typed = {
        n: _KINDS[v] for n, v in (attributes or {}).items() if isinstance(v, type | GenericAlias)
    }
    defaults = [
        helper.make_attribute(n, v) for n, v in (attributes or {}).items() if n not in typed
    ]
    schema = _DECLARED.setdefault(own := OpId.parse(op), {})[version] = Schema(
        version,
        tuple(starmap(parameter, inputs.items())),
        tuple(starmap(parameter, outputs.items())),
        typed | {attribute.name: attribute.type for attribute in defaults},
        {attribute.name: attribute_value(attribute) for attribute in defaults},
        frozenset(required),
    )
    _LAST_OPSETS[own] = last_opset
    if not own.domain:
        _tell_the_checker(own, schema)
    for cached in (schema_of, opsets_by_version):
        cached.cache_clear()


def is_declared(op: str) -> bool:
    return op in _DECLARED


def _tell_the_checker(op: OpId, schema: Schema) -> None:
    """It refuses an operator of ONNX's own domain that it does not know."""
    if defs.has(op.name):
        raise OpdiffError(f"ONNX has a {op} already; is the domain of yours missing?")
    formal, options = defs.OpSchema.FormalParameter, defs.OpSchema.FormalParameterOption

    def formals(parameters: Sequence[Parameter]) -> list[Any]:
        marks = ((p, options.Optional if p.optional else options.Single) for p in parameters)
        return [formal(p.name, f"T{p.name}", param_option=option) for p, option in marks]

    def names(parameter: Parameter) -> list[str]:
        codes = map(onnx_code, parameter.dtypes)
        return [f"tensor({TensorProto.DataType.Name(code).lower()})" for code in codes]

    attribute: Any = defs.OpSchema.Attribute
    kind: Any = defs.OpSchema.AttrType
    told = defs.OpSchema(
        op.name,
        "",
        schema.version,
        inputs=formals(schema.inputs),
        outputs=formals(schema.outputs),
        type_constraints=[(f"T{p.name}", names(p), "") for p in (*schema.inputs, *schema.outputs)],
        attributes=[attribute(n, kind(k), required=False) for n, k in schema.attributes.items()],
    )
    defs.register_schema(told)


@cache
def opsets_by_version(op: str) -> dict[int, tuple[int, ...]]:
    """Each version of an operator, oldest first, with the opsets of its domain that select it."""
    own, found = OpId.parse(op), dict[int, list[int]]()
    for opset in range(1, NEWEST_OPSET + 1):
        if version := _version_in(own, opset):
            found.setdefault(version, []).append(opset)
    return {version: tuple(opsets) for version, opsets in found.items()}


@cache
def schema_of(op: str, opset: int) -> Schema:
    """The version of an operator that an opset of its domain selects."""
    if not (version := _version_in(own := OpId.parse(op), opset)):
        raise InvalidCase(f"opset {opset} has no {op}")
    return _DECLARED[own][version] if own in _DECLARED else _schema(own, version)


def _version_in(op: OpId, opset: int) -> int:
    if op in _DECLARED:
        return max((v for v in _DECLARED[op] if v <= opset <= _LAST_OPSETS[op]), default=0)
    is_there = defs.has(op.name, opset, op.domain)
    return defs.get_schema(op.name, opset, op.domain).since_version if is_there else 0


@cache
def _schema(op: OpId, version: int) -> Schema:
    schema: Any = defs.get_schema(op.name, version, op.domain)  # its stubs lack several fields
    option = defs.OpSchema.FormalParameterOption

    def parameter(formal: defs.OpSchema.FormalParameter) -> Parameter:
        types = frozenset(formal.types)
        optional, variadic = formal.option == option.Optional, formal.option == option.Variadic
        shared = formal.type_str if getattr(formal, "is_homogeneous", True) else ""
        return Parameter(formal.name, _elements(types), types, optional, variadic, shared)

    inputs, outputs = tuple(map(parameter, schema.inputs)), tuple(map(parameter, schema.outputs))
    attributes = schema.attributes
    defaults = {name: a.default_value for name, a in attributes.items() if a.default_value.type}
    bodies = *schema.function_opset_versions, *schema.context_dependent_function_opset_versions
    return Schema(
        version,
        inputs,
        outputs,
        {name: int(attribute.type) for name, attribute in attributes.items()},
        {name: attribute_value(default) for name, default in defaults.items()},
        frozenset(name for name, attribute in attributes.items() if attribute.required),
        schema.deprecated,
        frozenset(bodies),
    )


@cache
def _elements(types: frozenset[str]) -> tuple[DType, ...]:
    return tuple(map(parse_dtype, sorted(set(_ELEMENT.findall(" ".join(types))))))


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
