"""Control flow. Bodies only move values or add small numbers, so that every result is exact."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import GraphProto, helper
from onnx.numpy_helper import from_array

from opdiff.core.dtypes import DTYPES, STRING, dtype_name
from opdiff.core.values import Array
from opdiff.operators import generator
from opdiff.operators.schemas import schema_of
from opdiff.strategies.choices import odds
from opdiff.strategies.containers import (
    SEQUENCE,
    TENSOR,
    Kind,
    add_result,
    add_sequence,
    add_value,
    capture,
    choose_form,
    ragged,
    sequence_length,
)
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import Shape

_BOOL, _INT64 = Kind(DTYPES["bool"], ()), Kind(DTYPES["int64"], ())
_RANKS = {0: 3, 1: 8, 2: 6, 3: 3, 4: 1}
_ITEM = 256
_TRIPS = odds({1: 5, 2: 8, 3: 6, 4: 3, 5: 1, 9: 1})
_ADDS = ("float32", "float64", "int32", "int64")


class _Body:
    def __init__(self, d: Draft, name: str, inputs: dict[str, Kind]) -> None:
        self._d = d
        self.graph = GraphProto(name=name, input=[k.named(n) for n, k in inputs.items()])

    def node(self, op: str, *inputs: str, **attributes: Any) -> str:
        output = f"{self.graph.name}{len(self.graph.node)}"
        self.graph.node.append(helper.make_node(op, inputs, [output], **attributes))
        return output

    def initializer(self, value: Any) -> str:
        name = f"{self.graph.name}_constant{len(self.graph.initializer)}"
        self.graph.initializer.append(from_array(np.asarray(value), name))
        return name

    def returns(self, name: str, kind: Kind) -> None:
        self.graph.output.append(kind.named(name))

    def returns_some(self, choice: str, kind: Kind, sources: Sequence[str]) -> None:
        """One of these values of this kind, or the sum of the first and the last."""
        d, given = self._d, {info.name for info in self.graph.input}
        source = d.choices.pick(f"{choice} from", dict.fromkeys(sources, 1))
        ways = {"Identity": 4}
        if source in given - {info.name for info in self.graph.output}:
            ways["itself"] = 1
        if kind.form == TENSOR and dtype_name(d.dtype) in _ADDS:
            ways["Add"] = 6
        match d.choices.pick(f"{choice} by", ways):
            case "Identity":
                source = self.node("Identity", source)
            case "Add":
                source = self.node("Add", source, sources[-1])
        self.returns(source, kind)


def _form(d: Draft, name: str) -> Any:
    """A form that Identity can hand on, at any opset of this version."""
    return choose_form(d, name, d.schema.data, schema_of("Identity", d.version).data)


def _summable(values: Array) -> Array:
    """Values whose sums are exact."""
    adds = dtype_name(values.dtype) in _ADDS
    return np.asarray(np.nan_to_num(values) // 1 % 97, values.dtype) if adds else values


def _small(d: Draft, name: str, shape: Shape) -> None:
    d.fixed(name, _summable(d.values(name, shape, d.dtype)))  # never merged: bodies use its name


def _operand(d: Draft, name: str, shape: Shape, form: Any = TENSOR) -> None:
    if form == TENSOR:
        _small(d, name, shape)
    else:
        add_value(d, name, shape, form)


def _outer(d: Draft, shape: Shape, form: Any = TENSOR) -> list[str]:
    """Perhaps a value that the body reads from the graph around it. It must be the last operand."""
    if not d.choices.flag("outer value", 45):
        return []
    _operand(d, "outer", shape, form)
    capture(d)
    return ["outer"]


def _kind(d: Draft, shape: Shape) -> Kind:
    """How a body declares its tensors."""
    static = d.choices.flag("lengths in body", 50)
    return Kind(d.dtype, shape) if static else Kind.ranked(d.dtype, len(shape))


@generator("Identity")
def identity(d: Draft) -> None:
    form = choose_form(d, "x", d.schema.data)
    shape = d.shape("x", limit=65_536 if form == TENSOR else _ITEM)
    add_result(d, "y", add_value(d, "x", shape, form))


@generator("If")
def if_(d: Draft) -> None:
    condition = np.array(not d.choices.flag("else", 50))
    d.fixed("choice", condition.reshape([1] * d.choices.integer("choice rank", 0, 2, (0, 0, 1, 2))))
    shape, form = d.shape("a", _RANKS, limit=_ITEM), _form(d, "a")
    # Version 1 wants the same shape of both branches.
    other = shape if d.version == 1 else ragged(d, "b", shape, 2)[1]
    for name, lengths in (("a", shape), ("b", other)):
        _operand(d, name, lengths, form)
        capture(d)
    kind, count = Kind.ranked(d.dtype, len(shape), form), 1 + d.choices.flag("two outputs", 30)

    def branch(name: str, source: str, lengths: Shape, may_nest: bool) -> GraphProto:
        body, sources = _Body(d, name, {}), [source]
        if form == TENSOR and d.choices.flag(f"{name} initializer", 25):
            sources.insert(
                0,
                body.initializer(np.full(lengths, "s" if d.dtype == STRING else 1, d.dtype)),
            )
        if may_nest and d.choices.flag(f"{name} nested", 15):
            inner = {
                f"{side}_branch": branch(f"{name}_{side}", source, lengths, False)
                for side in ("then", "else")
            }
            for graph in inner.values():
                del graph.output[1:]
            sources[0] = body.node("If", "choice", **inner)
        for slot in range(count):
            body.returns_some(f"{name} output {slot}", kind, sources)
        return body.graph

    d.set("then_branch", branch("yes", "a", shape, True))
    d.set("else_branch", branch("no", "b", other, True))
    for slot in range(count):
        add_result(d, f"y{slot}", kind)


@generator("Loop")
def loop(d: Draft) -> None:
    choose = d.choices
    trips = 0 if choose.flag("no trips", 8) else choose.integer("trips", 1, 9, _TRIPS)
    ends = {"M": 4, "M, with a true condition": 2, "false condition": 1}
    ends |= {"condition": 3, "condition before M": 3, "M, ignoring the body": 1}
    end = choose.pick("ended by", ends)
    if end == "condition":
        d.skip()
    else:
        spare = (
            choose.pick("spare trips", {1: 1, 2**63 - 10: 1}) if end == "condition before M" else 0
        )
        d.fixed("M", trips + spare, np.int64)
    if end in ("M", "M, ignoring the body"):
        d.skip()
    else:
        d.fixed("cond", end != "false condition" and (trips > 0 or end.startswith("M")))

    shape = d.shape("v", _RANKS, limit=_ITEM)
    form = TENSOR if end == "M, ignoring the body" else _form(d, "v")
    names = ["v", "w"][: 1 + choose.flag("two carried", 40)]
    for name in names:
        _operand(d, name, shape, form)
    growing = form == TENSOR and shape and dtype_name(d.dtype) in _ADDS and choose.flag("grows", 20)
    kind = (
        _kind(d, shape)
        if form == TENSOR and not growing
        else Kind.ranked(d.dtype, len(shape), form)
    )
    carried = [f"{name}_in" for name in names]
    sources = carried + _outer(d, shape, form)
    body = _Body(d, "step", {"i": _INT64, "going": _BOOL} | dict.fromkeys(carried, kind))
    if end.startswith("condition") and d.version > 1:  # Less takes int64 from opset 9
        body.returns(body.node("Less", "i", body.initializer(np.int64(trips - 1))), _BOOL)
    elif end.startswith("condition") or end == "M, ignoring the body":
        body.returns(body.node("Identity", body.initializer(False)), _BOOL)
    else:
        body.returns(body.node("Identity", "going"), _BOOL)
    for slot, name in enumerate(names):
        if growing:
            body.returns(body.node("Concat", carried[slot], name, axis=0), kind)
        else:
            body.returns_some(f"{name} next", kind, sources[slot:] + sources[:slot])
        add_result(d, f"{name}_end", Kind.ranked(d.dtype, len(shape), form))
    if form == TENSOR and not growing and choose.flag("scan output", 45):
        body.returns_some("scanned", kind, sources)
        d.output("scanned", len(shape) + 1)
    if choose.flag("trip numbers", 30):
        body.returns(body.node("Identity", "i"), _INT64)
        d.output("numbers", 1, _INT64.dtype)
    d.set("body", body.graph)


@generator("Scan")
def scan(d: Draft) -> None:
    choose, batched = d.choices, d.version == 8
    shape, length = (
        d.shape("x", _RANKS, limit=_ITEM),
        sequence_length(d, "length", 0 if batched else 4),
    )
    batch = (sequence_length(d, "batch", 0),) if batched else ()
    if batched and d.given("sequence_lens"):
        d.fixed("sequence_lens", d.rng().integers(1, length + 1, batch), np.int64)
    states = [f"s{i}" for i in range(choose.integer("states", 0, 2, (0, 1, 1, 2)))]
    inputs = [f"x{i}" for i in range(choose.integer("scan inputs", 1, 2))]
    outputs = [f"y{i}" for i in range(1 + choose.flag("two scan outputs", 30))]

    def each(attribute: str, names: list[str]) -> list[int]:
        if not d.has(attribute):
            return [0] * len(names)
        values = [
            d.axis(f"{name} axis", len(shape) + 1, negative=d.version >= 11)
            if attribute.endswith("axes")
            else int(choose.flag(f"{name} backward", 35))
            for name in names
        ]
        d.set(attribute, values, default=[0] * len(names))
        return values

    for name in states:
        _small(d, name, batch + shape)
    for name, axis in zip(inputs, each("scan_input_axes", inputs), strict=True):
        place = axis % (len(shape) + 1)
        _small(d, name, (*batch, *shape[:place], length, *shape[place:]))
    each("directions" if batched else "scan_input_directions", inputs)
    each("scan_output_axes", outputs)
    each("scan_output_directions", outputs)
    kind, given = _kind(d, shape), [f"{name}_in" for name in states + inputs]
    body, sources = _Body(d, "step", dict.fromkeys(given, kind)), _outer(d, shape) + given
    for name in states + outputs:
        body.returns_some(f"{name} next", kind, sources)
        d.output(f"{name}_out", len(batch + shape) + (name in outputs))
    d.set("num_scan_inputs", len(inputs))
    d.set("body", body.graph)


@generator("SequenceMap")
def sequence_map(d: Draft) -> None:
    shape, length = d.shape("x", _RANKS, limit=_ITEM), sequence_length(d, "length")
    kind, shapes = Kind.ranked(d.dtype, len(shape)), ragged(d, "x", shape, length)
    add_sequence(d, "x", shapes, replace(kind, form=SEQUENCE), _summable)
    names = ["x"]
    if d.choices.flag("second sequence", 40):
        add_sequence(d, "z", shapes, replace(kind, form=SEQUENCE), _summable)
        names.append("z")
    if d.choices.flag("tensor", 40):
        _small(d, "t", shape)
        names.append("t")
    given = [f"{name}_in" for name in names]
    body, sources = _Body(d, "each", dict.fromkeys(given, kind)), given + _outer(d, shape)
    for slot in range(1 + d.choices.flag("two outputs", 35)):
        # One source at a time, since the tensors of a ragged sequence cannot be added to others.
        source = d.choices.pick(f"y{slot} of", dict.fromkeys(sources, 1))
        body.returns_some(f"y{slot}", kind, [source])
        add_result(d, f"y{slot}", replace(kind, form=SEQUENCE))
    d.set("body", body.graph)
