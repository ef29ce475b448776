"""The traits of a graph: how it is wired, and what is unusual about its nodes.

The plainest graph has little but its wiring, so simplifying one only ever takes traits away.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto

from opdiff.core.case import Case, fed_inputs
from opdiff.core.dtypes import DType, bit_width, dtype_name, float_info, is_float, is_integer
from opdiff.core.expectation import example_of
from opdiff.core.nodes import nested, reads, subgraphs, working_nodes
from opdiff.core.trait import Traits
from opdiff.core.values import Array, widened
from opdiff.operators import OpId, Step
from opdiff.operators.patterns import as_trait
from opdiff.operators.schemas import NEWEST_OPSET, opsets_by_version, schema_of
from opdiff.oracles.onnx.quantization.saturation import saturation_traits
from opdiff.traits import Fact, Trait
from opdiff.traits.graph import (
    ALSO_AN_OUTPUT,
    EMPTY_TENSOR,
    HAS_SUBGRAPH,
    IN_A_SUBGRAPH,
    INNER_OUTPUT,
    READ_IN_A_SUBGRAPH,
    SEVERAL_READERS,
    is_wiring,
)
from opdiff.traits.node import formal_input, session_traits

COMMUTATIVE = ("Add", "Mul", "Sum", "Max", "Min", "And", "Or", "Xor", "Equal")
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose")
_ARITHMETIC = ("Add", "Sub", "Mul", "Div")
# The last axis is the usual one for these, whatever the default is.
OVER_LAST_AXIS = re.compile(r"Reduce\w+|(Log)?Softmax|(Layer|RMS)Normalization")
# These are written in nearly every node that has them.
_USUAL = ("axis", "axes", "perm", "kernel_shape", "epsilon", "num_outputs", "split", "output_dtype")
_BY_PRODUCTS = (
    SEVERAL_READERS,
    IN_A_SUBGRAPH,
    READ_IN_A_SUBGRAPH,
    ALSO_AN_OUTPUT,
    INNER_OUTPUT.subject,
    "one scale in a vector",
    "only the data is quantized",
    "only the weights are quantized",
)
_HUGE, _TINY = 6e4, 1e-13  # past float16, and below any epsilon in use
# These always work on integers.
_COUNTING = ("Shape", "Size", "Range", "Loop")


def comes_of_editing(trait: Trait) -> bool:
    """Whether a graph may gain it just by losing nodes or elements."""
    return is_wiring(trait) or trait.subject in _BY_PRODUCTS


def graph_traits(case: Case, steps: Sequence[Step]) -> Traits:
    graph = case.model.graph
    nodes = list(nested(graph.node))
    overridable = {info.name for info in graph.input} - {i.name for i in fed_inputs(graph)}
    constants = {t.name for t in graph.initializer} - overridable
    constants.update(t.name for n in nodes for body in subgraphs(n) for t in body.initializer)
    constants.update(node.output[0] for node in nodes if node.op_type == "Constant")
    readers = Counter(name for node in graph.node for name in set(reads(node)))
    returned = {info.name for info in graph.output}

    found: set[Fact] = {*session_traits(case), *_wiring_traits(case.model, constants)}
    found.update(["input with a default"] if overridable else [])
    found.update(_subgraph_traits(graph.node) if len(nodes) > len(graph.node) else [])
    found.update(["declared inner shapes"] if graph.value_info else [])
    coded = {s.node.output[0]: s.inputs for s in steps if s.op == "DequantizeLinear"}
    makers = {name: step for step in steps for name in step.node.output}
    folded = set(constants)
    for step in steps:
        op, node = step.op, step.node
        fixed = [name in constants for name in node.input]
        own: list[Fact] = [*_setting_traits(step), *_operand_traits(step)]
        if op in (*_ARITHMETIC, "Pow"):
            own += _arithmetic_traits(step, fixed, [name in folded for name in node.input])
        elif folded.issuperset(reads(node)):  # a constant that is only moved or cast, say
            folded.update(node.output)
        own += [*_result_traits(step), *_edge_traits(step, fixed), *_layer_traits(step, makers)]
        if op in _WEIGHTED:
            own += _quantized_product_traits([coded.get(name) for name in node.input])
        for name in node.output:
            own += [ALSO_AN_OUTPUT] if name in returned and readers[name] else []
            own += [SEVERAL_READERS] if readers[name] > 1 else []
        found.update(as_trait(fact)._replace(op=op) for fact in own)
        found.update([INNER_OUTPUT] if ALSO_AN_OUTPUT in own else [])
        found.update(_type_traits(step))
    return frozenset(map(as_trait, found))


def _wiring_traits(model: ModelProto, constants: set[str]) -> Iterator[Fact]:
    """Of branches that are not taken too, since those are optimized all the same."""
    nodes = working_nodes(model)
    makers = {name: OpId.of(node) for node in nodes for name in node.output}
    for node in nodes:
        yield Trait("", "node", op=(op := OpId.of(node)))
        coded = [makers.get(name) == "DequantizeLinear" for name in node.input[:2]]
        if op in _WEIGHTED and sum(coded) == 1:
            yield Trait(f"only the {'data is' if coded[0] else 'weights are'} quantized", op=op)
        if op in COMMUTATIVE and len(node.input) > 1 and constants.isdisjoint(node.input):
            yield Trait("operand", "not constant", op=op)
        for slot, name in enumerate(node.input):
            operand = "" if op in COMMUTATIVE or not slot else _operand_name(op, slot)
            if name and name in makers:
                yield Trait(operand, "reads", makers[name], op)
            if name and operand and name not in constants:
                yield Trait(operand, "not constant", op=op)


def _subgraph_traits(top: Sequence[NodeProto]) -> Iterator[Fact]:
    yield HAS_SUBGRAPH
    inner = [n for node in top for n in list(nested([node]))[1:] if n.op_type != "Constant"]
    captured = {name for node in inner for name in node.input}
    yield from (Trait(IN_A_SUBGRAPH, op=OpId.of(node)) for node in inner)
    for node in (node for node in top if node.op_type != "Constant"):
        if not captured.isdisjoint(filter(None, node.output)):
            yield Trait(READ_IN_A_SUBGRAPH, op=OpId.of(node))


def _result_traits(step: Step) -> Iterator[Fact]:
    for slot, name in enumerate(step.node.output):
        if name and slot and (formal := step.schema.output(slot)).optional:
            yield Trait(formal.name, "wanted")
    given, made = (example_of(own[0]) if own else None for own in (step.inputs, step.outputs))
    if step.op == "Cast" and isinstance(given, np.ndarray) and isinstance(made, np.ndarray):
        is_plain = all(x.dtype.kind in "biuf" for x in (given, made))
        yield from ["narrows"] if is_plain and not np.can_cast(given.dtype, made.dtype) else []


def _edge_traits(step: Step, fixed: list[bool]) -> Iterator[Fact]:
    inputs = list(map(example_of, step.inputs))
    for value in compress(inputs, fixed):
        if isinstance(value, np.ndarray) and value.size and is_float(value.dtype):
            sizes = np.abs(widened(value))
            yield from ["huge constant"] if sizes.max() > _HUGE else []
            yield from ["tiny constant"] if 0 < sizes.min() < _TINY else []
    if step.op == "Clip":
        bounds: Any = dict(zip(("min", "max"), inputs[1:], strict=False)) or step.attributes
        low, high = (bounds.get(name) for name in ("min", "max"))
        yield from ["bounds cross"] if low is not None and high is not None and low > high else []


def _layer_traits(step: Step, makers: dict[str, Step]) -> Iterator[Fact]:
    """What the fusions of attention and embeddings take for granted of masks and positions."""
    maker = makers.get(step.node.input[step.op == "Sub"]) if step.node.input else None
    if step.op == "Sub" and maker:
        maker = makers.get(maker.node.input[0]) if maker.op == "Cast" else maker
        one, mask = (np.asarray(example_of(value)) for value in step.inputs)
        if maker and maker.op == "Unsqueeze" and mask.ndim == 4 and (one == 1).all():
            yield from [] if ((mask == 0) | (mask == 1)).all() else ["mask not of 0 and 1"]
    elif step.op == "Unsqueeze" and maker and maker.op == "Range":
        shape = np.shape(np.asarray(example_of(step.outputs[0])))
        yield from ["positions in a column"] if shape[0] > 1 else []


def _operand_name(op: str, slot: int) -> str:
    """As in the operator's newest version."""
    return schema_of(op, NEWEST_OPSET).input(slot).name if opsets_by_version(op) else str(slot)


def _arguments(step: Step) -> dict[str, Any]:
    """Attributes and optional inputs alike, since operators move theirs from one to the other."""
    written = {attribute.name for attribute in step.node.attribute} - step.schema.required
    arguments = {
        name: step.attributes[name]
        for name in written
        if step.attributes[name] is not None
        and not np.array_equal(step.attributes[name], step.schema.defaults.get(name))  # type: ignore[arg-type]
    }
    for slot, value in enumerate(step.inputs):
        if value is not None and step.schema.input(slot).optional:
            arguments[formal_input(step, slot).name] = value
    return arguments


def _setting_traits(step: Step) -> Iterator[Fact]:
    op, arguments = step.op, _arguments(step)
    for name, value in arguments.items():
        if isinstance(value, str):
            yield Trait(name, "=", value)
        elif name in ("strides", "dilations", "steps", "pads"):
            yield from (
                [Trait(name, "set")] if np.any(np.asarray(value) != int(name != "pads")) else []
            )
        elif not name.endswith("zero_point") and (name not in _USUAL or op == "Pad"):
            yield Trait(name, "set")
    if op in ("QuantizeLinear", "DequantizeLinear"):
        yield from ["no zero point"] if not any("zero_point" in name for name in arguments) else []
        if any(np.ndim(value) for value in step.inputs[1:]):  # type: ignore[arg-type]
            yield "several scales" if np.size(step.inputs[1]) > 1 else "one scale in a vector"  # type: ignore[arg-type]
    if op == "Transpose":
        perm = list(step.attributes.get("perm") or range(np.ndim(step.inputs[0]))[::-1])  # type: ignore[arg-type]
        yield from ["moves nothing"] if perm == sorted(perm) else []
    if op == "Slice" and "axes" not in arguments and "steps" in arguments:
        yield Trait("axes", "omitted")

    axes = np.ravel(step.attributes.get("axis", arguments.get("axes", [])))
    data = step.inputs[0] if step.inputs else None
    if isinstance(data, np.ndarray) and data.ndim and (np.diff(axes % data.ndim) < 0).any():
        yield "axes out of order"
    if OVER_LAST_AXIS.fullmatch(op) and isinstance(data, np.ndarray) and data.ndim:
        reduced = [axis % data.ndim for axis in axes] or list(range(data.ndim))
        yield from ["not over the last axis"] if reduced != [data.ndim - 1] else []
    elif (axes < 0).any():
        yield Trait("axis", "negative")


def _operand_traits(step: Step) -> Iterator[Fact]:
    op, inputs = step.op, list(map(example_of, step.inputs))
    given = list(filter(None, step.node.input))
    if step.node.input[-1:] == [""]:
        yield "last input has an empty name"
    if len(set(given)) < len(given) and "Quantize" not in op.title():
        yield "one operand twice"
    if len({x.dtype for x in inputs if isinstance(x, np.ndarray) and is_float(x.dtype)}) > 1:
        yield "mixed types"
    if op == "Range" and any(np.asarray(limit) < 0 for limit in inputs):
        yield Trait("number", "negative")
    if op == "MatMul":
        pairs = zip("AB", inputs, strict=True)
        yield from (f"{name} is a vector" for name, x in pairs if np.ndim(x) == 1)  # type: ignore[arg-type]
    for slot, value in enumerate(inputs[1:], 1):
        if isinstance(value, np.ndarray) and value.size:
            name = formal_input(step, slot).name
            if name in ("pads", "indices", "starts", "ends", "steps") and value.min() < 0:
                yield Trait(name, "negative")
            if name == "shape" and not value.all():
                yield "0 in shape"
            if name.endswith("scale") and "Linear" in op and widened(value).min() <= 1e-6:
                yield "scale not positive" if widened(value).min() <= 0 else "tiny scale"


def _quantized_product_traits(operands: list[Any]) -> Iterator[Fact]:
    """Each operand is the inputs of the DequantizeLinear that gives it, or None."""
    if all(operands[:2]):
        yield from saturation_traits(*(np.asarray(example_of(own[0])) for own in operands[:2]))
    if len(operands) == 3 and all(operands):
        yield from _bias_traits(*(np.ravel(np.asarray(example_of(own[1]))) for own in operands))


def _bias_traits(data: Array, weights: Array, bias: Array) -> list[Fact]:
    """Of their scales. Quantizers store a bias in the units of the products."""
    if data.size != 1 or (weights.size != bias.size and 1 not in (weights.size, bias.size)):
        return []
    rounding = 2 * float(float_info(bias.dtype).eps)
    with np.errstate(all="ignore"):
        is_usual = np.allclose(widened(bias), widened(data) * widened(weights), rounding, 0)
    return [] if is_usual else ["bias in other units"]


def _arithmetic_traits(step: Step, fixed: list[bool], folded: list[bool]) -> Iterator[Fact]:
    """Of two constants, the optimizer takes the smaller for its own, and the other for data."""
    operands = [np.asarray(example_of(value)) for value in step.inputs]
    yield from ["constant first"] if fixed == [True, False] and step.op in COMMUTATIVE else []
    claims = [
        (fixed[slot], folded[slot], slot if step.op == "Pow" else -operands[slot].size)
        for slot in (0, 1)
    ]
    for slot in (0, 1):
        if folded[slot] and claims[slot] == max(claims):
            yield from _constant_traits(step.op, operands[slot], operands[1 - slot])


def _constant_traits(op: str, constant: Array, data: Array) -> Iterator[Fact]:
    shape = np.broadcast_shapes(constant.shape, data.shape)
    if shape != data.shape:
        yield (
            "constant adds axes"
            if shape[-data.ndim :] == data.shape or not data.ndim
            else "constant stretches the data"
        )
    if op == "Pow":
        yield from ["exponent not 2"] if (widened(constant) != 2).any() else []
    elif constant.size == 1:
        number = float(widened(constant).item())
        for neutral in (0, 1):
            if abs(number - neutral) < 1e-6:
                yield f"constant {'is' if number == neutral else 'nearly'} {neutral}"


def _type_traits(step: Step) -> Iterator[Fact]:
    for value in map(example_of, (*step.inputs, *step.outputs)):
        if isinstance(value, np.ndarray) and not value.size:
            yield EMPTY_TENSOR
    data = () if step.op in _COUNTING else (*step.inputs[:1], *step.outputs[:1])
    for value in map(example_of, data):
        if isinstance(value, np.ndarray) and (kind := type_class(value.dtype)):
            yield Trait("type", "kind", kind)


def type_class(dtype: DType) -> str:
    """Types that an optimizer treats alike have one name, and the usual ones have none."""
    name = dtype_name(dtype)
    if is_integer(dtype) and name not in ("int8", "uint8"):
        return "integer" if bit_width(dtype) > 16 else f"{bit_width(dtype)}-bit integer"
    if is_float(dtype) and bit_width(dtype) <= 8:
        return "small float"
    return "" if name in ("float32", "uint8", "bool") else name
