"""The traits that can be read off any operator's node."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import dtype_name, dtype_of, is_float, is_integer
from opdiff.core.expectation import example_of
from opdiff.core.trait import READ_AGAIN, SUBNORMALS, THREADED, UNNAMED_DIMENSIONS, Trait
from opdiff.core.values import Array, tensors_in
from opdiff.operators.patterns import Fact, as_trait, matches
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import Parameter, Schema, opsets_by_version, schema_of
from opdiff.operators.step import Step
from opdiff.traits.helpers import count_traits, rank_traits
from opdiff.traits.values import has_subnormals, value_traits

# Integer attributes that count something. The rest are switches.
_QUANTITY = re.compile(
    r"axis|_dims?$|group|size|num_|_length|_index|_count$|_ratio|^(k|start|end)$"
)
_NAMES_A_TYPE = re.compile(r"to|dtype|stash_type|.*precision|output_d(ata)?type")
_EXTREME = 2**31 - 1
_INDEX_TYPES = {np.dtype(np.int32), np.dtype(np.int64)}


def node_traits(case: Case, step: Step) -> Iterator[Trait]:
    """The operator's own traits, and the generic ones that they do not replace."""
    operator = operator_of(step.op)
    generic = map(as_trait, _generic_traits(case, step))
    yield from (trait for trait in generic if not _is_replaced(step.op, trait))
    if operator.read_traits:
        with np.errstate(all="ignore"):
            own = list(operator.read_traits(step, *step.inputs, **step.attributes))
        yield from map(as_trait, own)


@lru_cache(maxsize=1 << 15)
def _is_replaced(op: str, trait: Trait) -> bool:
    return matches(operator_of(op).replaces, trait)


def _generic_traits(case: Case, step: Step) -> Iterator[Fact]:
    yield from _version_traits(step.op, step.schema.version, step.opset)
    written = {attribute.name for attribute in step.node.attribute}
    for name in step.schema.attributes.keys() - {"consumed_inputs"}:
        yield Trait(name, "set" if name in written else "absent")
        yield from _attribute_traits(name, step.attributes.get(name))
    yield from _operand_traits(step)
    if any(map(has_subnormals, tensors_in(map(example_of, (*step.inputs, *step.outputs))))):
        yield SUBNORMALS
    yield from _wiring_traits(case, step)
    yield from session_traits(case)


@cache
def _version_traits(op: str, version: int, opset: int) -> list[Trait]:
    later = list(opsets_by_version(op))[1:]
    return [
        Trait("version", "=", version),
        *(Trait("version", ">=" if version >= other else "<", other) for other in later),
        *(Trait("opset", ">=", number) for number in range(version + 1, opset + 1)),
    ]


def _attribute_traits(name: str, value: Any) -> Iterator[Fact]:
    if isinstance(value, str):
        yield Trait(name, "=", value)
    elif isinstance(value, int | float) and value < 0 and not _is_switch(name, value):
        yield Trait(name, "<", 0)
    elif isinstance(value, int) and value > 0 and _NAMES_A_TYPE.fullmatch(name):
        whose = "output" if name.endswith("dtype") else name
        yield Trait(f"{whose} dtype", "=", dtype_name(dtype_of(value)))
    elif _is_switch(name, value) or (isinstance(value, float) and value in (0, 1)):
        yield Trait(name, "=", int(value))
    elif isinstance(value, int):
        yield from (Trait(name, ">", n) for n in (0, 1) if value > n)
        yield Trait(name, "counts", value)
    elif isinstance(value, list) and name != "shape":
        yield from _list_traits(name, value)


def _is_switch(name: str, value: object) -> bool:
    return isinstance(value, int) and (value == 0 or not _QUANTITY.search(name))


def _list_traits(name: str, values: list[Any]) -> Iterator[Fact]:
    if not values:
        yield Trait(name, "empty")
    elif isinstance(values[0], int):
        steps = (0, 1) if "pad" in name else (1, 2)
        yield from (Trait(name, ">", step) for step in steps if max(values) > step)
        yield Trait(name, "counts", max(values))
        if min(values) < 0:
            yield Trait(name, "negative")
        if name == "pads" and values[: len(values) // 2] != values[len(values) // 2 :]:
            yield "pads asymmetric"


def _operand_traits(step: Step) -> Iterator[Fact]:
    tensors = [(slot, t) for slot, value in enumerate(step.inputs) for t in tensors_in([value])]
    for slot, value in enumerate(step.inputs):
        if isinstance(value, list):
            yield from count_traits(f"{formal_input(step, slot).name} length", len(value))
    candidates = [t for slot, t in tensors if step.schema.input(slot) is step.schema.data]
    if step.schema.data in step.schema.outputs:
        candidates = tensors_in([example_of(step.outputs[0])])
    candidates += [tensor for _, tensor in tensors]
    if not candidates:
        return
    data = candidates[0]
    yield Trait("dtype", "=", dtype_name(data.dtype))
    yield from rank_traits("rank", data.ndim)
    yield from count_traits("size", data.size) if data.size else [Trait("input", "empty")]
    if sum(length > 1 for length in data.shape) > 1:
        yield "several long axes"
    for slot, tensor in tensors:
        formal = formal_input(step, slot)
        is_index = formal.dtype_set <= _INDEX_TYPES
        usual = np.int64 if is_index else data.dtype
        if tensor is not data and len(formal.dtypes) > 1 and tensor.dtype != usual:
            yield Trait(f"{formal.name} dtype", "=", dtype_name(tensor.dtype))
        if not tensor.size:
            yield from [Trait(formal.name, "empty")] if data.size else []
        elif not is_index:
            yield from value_traits(formal.name, tensor)
        else:
            least, most = int(tensor.min()), int(tensor.max())
            yield from [Trait(formal.name, "negative")] if least < 0 else []
            yield from [Trait(formal.name, "extreme")] if max(-least, most) >= _EXTREME else []


def data_operands(step: Step) -> Iterator[tuple[int, Array]]:
    """The slot and value of each tensor of numbers, other than indices and the like."""
    for slot, value in enumerate(step.inputs):
        for tensor in tensors_in([value]):
            is_index = formal_input(step, slot).dtype_set <= _INDEX_TYPES
            if (
                tensor.size
                and not is_index
                and (is_float(tensor.dtype) or is_integer(tensor.dtype))
            ):
                yield slot, tensor


def _wiring_traits(case: Case, step: Step) -> Iterator[Fact]:
    yield from (Trait("inside", "kind", wrapper) for wrapper in step.inside)
    graph = case.model.graph
    from_nodes = {node.output[0] for node in graph.node if node.op_type == "Constant"}
    constants = from_nodes | {tensor.name for tensor in graph.initializer}
    declared = {info.name for info in graph.input}
    seen: set[object] = set()
    for slot, (name, value) in enumerate(zip(step.node.input, step.inputs, strict=True)):
        formal = formal_input(step, slot).name
        if not name:
            yield Trait(formal, "omitted")
            continue
        identities: set[object] = {name}
        if name in constants and isinstance(value, np.ndarray):
            yield Trait(formal, "constant")
            if len(case.inputs) > 1 or "Loop" in step.inside:
                yield READ_AGAIN
            if name in from_nodes:
                yield Trait(formal, "constant", "from a node")
            if name in declared:
                yield Trait(formal, "constant", "also an input")
            # Optimizers merge equal constants into one tensor.
            identities.add((value.dtype, value.shape, value.tobytes()))
        if identities & seen:
            yield from ("shared operand", READ_AGAIN)
        seen |= identities

    given = [*step.node.input, *[""] * len(step.schema.inputs)]
    for slot, parameter in enumerate(step.schema.inputs):
        if parameter.optional:
            formal = formal_input(step, slot).name
            yield Trait(formal, "given" if given[slot] else "no")

    read = {name for node in step.graph.node for name in node.input if name}
    used = read | {info.name for info in step.graph.output}
    for slot, name in enumerate(step.node.output):
        if not name or name not in used:
            yield "output unused" if name else Trait("output", "omitted")
        if name in read and not step.inside:
            yield "output read by another node"
        if name and step.schema.output(slot).optional:
            yield Trait(step.schema.output(slot).name, "wanted")


def session_traits(case: Case) -> Iterator[Fact]:
    shapes = [info.type.tensor_type.shape for info in fed_inputs(case.model.graph)]
    if free := [dim for shape in shapes for dim in shape.dim if not dim.HasField("dim_value")]:
        yield "symbolic dimensions"
    if not all(dim.dim_param for dim in free):
        yield UNNAMED_DIMENSIONS
    if len(case.inputs) > 1:
        yield "second run"
        yield from (Trait("runs", ">", count) for count in range(2, len(case.inputs)))
    if len({tuple(getattr(value, "shape", None) for value in run) for run in case.inputs}) > 1:
        yield "shape changes between runs"
    if case.threads > 1:
        yield THREADED


def formal_input(step: Step, slot: int) -> Parameter:
    """An input's types in this version, under the name that it has in the newest."""
    return _formal_input(step.op, step.schema, slot)


@cache
def _formal_input(op: str, schema: Schema, slot: int) -> Parameter:
    newest, formal = schema_of(op, max(opsets_by_version(op))).inputs, schema.input(slot)
    is_renamed = slot < len(newest) == len(schema.inputs)
    return replace(formal, name=newest[slot].name) if is_renamed else formal
