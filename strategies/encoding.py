"""How a drafted node is written as a model: one step, shared by every operator."""

from collections.abc import Mapping, Sequence

import numpy as np
from onnx import AttributeProto, ModelProto, NodeProto, ValueInfoProto, helper

from opdiff.core.errors import unknown_name
from opdiff.core.net import CONSTANT, INITIALIZER, INPUT, OVERRIDABLE
from opdiff.core.nodes import subgraphs
from opdiff.core.protos import (
    FREE_INITIALIZERS,
    declaration,
    ir_version_of,
    ir_version_with,
    tensor_proto,
)
from opdiff.core.values import Array
from opdiff.operators import OpId
from opdiff.operators.schemas import is_declared, make_attribute, schema_of
from opdiff.strategies.draft import Draft, Operand, Result
from opdiff.strategies.wrappers import (
    SHAPE_READER,
    choose_wrapper,
    declared_by_rank,
    read_shapes,
    wrap,
)

_TENSOR = AttributeProto.TENSOR
_ALL_INPUTS = {INPUT: 1, INITIALIZER: 0, CONSTANT: 0, OVERRIDABLE: 0}
_WEIGHTS = {INPUT: 0, INITIALIZER: 8, CONSTANT: 2, OVERRIDABLE: 0}
_ANYHOW = {INPUT: 4, INITIALIZER: 3, CONSTANT: 2, OVERRIDABLE: 1}


class Encoding:
    def __init__(self, op: OpId, draft: Draft, opset: int) -> None:
        self._op, self._draft, self._opset = op, draft, opset
        self._choices = choose = draft.choices
        self._operands = [operand for operand in draft.operands if operand]
        self._named = {operand.name: operand for operand in self._operands}
        self._original_of: dict[str, str] = {}  # operands that take another's values
        self._merged: set[str] = set()  # and those among them that are that very tensor
        style = choose.bias({"inputs": 48, "weights": 17, "exported": 12, "anyhow": 23})
        # As an exporter writes it: constant weights that are often equal, and one output in use.
        self._exported = style == "exported"
        self._choose_duplicates()
        self._sources = {
            operand.name: self._choose_source(operand, style)
            for operand in self._operands
            if operand.name not in self._merged
        }
        self._fates = self._choose_fates()
        self._wrapper = choose_wrapper(draft, opset, self._returned())
        # With fixed lengths, shape inference would stop most mistakes short of the kernel.
        fixed = 10 if draft.mistake else 80
        self._dims = choose.pick("dimensions", {"fixed": fixed, "named": 12, "unknown": 8})
        spare = sum(formal.optional for formal in draft.schema.inputs[len(draft.operands) :])
        self._spare_inputs = spare if spare > 0 and choose.flag("spare inputs named ''", 30) else 0
        self._trim_outputs = not draft.fixed_output_count and not choose.flag(
            "omitted outputs named ''", 40
        )

    def _choose_duplicates(self) -> None:
        # Simplifying x - x or x / x goes wrong only at edge values.
        is_edgy = any(c.value for n, c in self._choices.made.items() if n.endswith(" special"))
        often = self._choices.sometimes(70 if self._exported or is_edgy else 15)
        for operand in self._operands:
            if operand.freedom != "any" or operand.name in self._original_of.values():
                continue
            shape, dtype = operand.value.shape, operand.value.dtype
            alike = [
                other.name
                for other in self._operands
                if other is not operand
                and other.freedom != "fixed"
                and other.name not in self._original_of
                and other.value.shape == shape
                and other.value.dtype == dtype
            ]
            if not alike:
                continue
            weights = {name: int(often) if name else len(alike) for name in (None, *alike)}
            if original := self._choices.pick(f"{operand.name} duplicates", weights):
                self._original_of[operand.name] = original
                if not self._choices.flag(f"{operand.name} copied", 90 if self._exported else 40):
                    self._merged.add(operand.name)

    def _choose_source(self, operand: Operand, style: str) -> str:
        if operand.declared:
            return INPUT
        is_weight = style in ("weights", "exported") and operand is not self._operands[0]
        if operand.is_weight is not None and style != "anyhow":
            is_weight = operand.is_weight
        weights = _ANYHOW if style == "anyhow" else _WEIGHTS if is_weight else _ALL_INPUTS
        if operand.value.dtype not in schema_of("Constant", self._opset).outputs[0].dtype_set:
            weights = {source: weight for source, weight in weights.items() if source != CONSTANT}
        return self._choices.pick(f"{operand.name} source", weights)

    def _choose_fates(self) -> list[str]:
        """Whether each output is returned, computed but unused, or omitted."""
        results = self._draft.results
        if len(results) == 1:
            return ["returned"]
        often = self._choices.sometimes(30)
        fates = []
        for slot, result in enumerate(results):
            if not result.name:
                fates.append("omitted")
                continue
            formal = self._draft.schema.output(slot)
            weights = {"returned": 2, "unused": 3 * often}
            if formal.optional:
                weights |= {"omitted": int(often)} if result.omittable else {}
                weights["unused"] += 20 * self._exported
            else:
                weights["returned"] = 20
            fates.append(self._choices.pick(f"{result.name} output", weights))
        if "returned" not in fates:
            fates[next(slot for slot, result in enumerate(results) if result.name)] = "returned"
        return fates

    def _returned(self) -> list[Result]:
        results = zip(self._draft.results, self._fates, strict=True)
        return [result for result, fate in results if fate == "returned"]

    def _values(self, draft: Draft) -> dict[str, Array]:
        values = {operand.name: operand.value for operand in draft.operands if operand}
        return {name: values[self._original_of.get(name, name)] for name in values}

    @property
    def has_inputs(self) -> bool:
        return INPUT in self._sources.values()

    def can_run(self, other: Draft) -> bool:
        """Whether another draft of the same node is a valid run of this one's model."""
        draft = self._draft
        if (other.attributes, other.results) != (draft.attributes, draft.results):
            return False
        theirs = {operand.name: operand.value for operand in other.operands if operand}
        outlines = [[o and (o.name, o.declared) for o in run.operands] for run in (draft, other)]
        if outlines[0] != outlines[1]:
            return False
        if any(theirs[a].shape != theirs[b].shape for a, b in self._original_of.items()):
            return False
        same_shapes = all(
            not o.declared and o.value.shape == theirs[o.name].shape for o in self._operands
        )
        # Indices and the like may depend on each other as they do on shapes.
        unchanged = same_shapes and all(
            _is_equal(o.value, theirs[o.name])
            for o in self._operands
            if o.freedom != "any" and self._sources[self._tensor_name(o)] == INPUT
        )
        for operand in (operand for operand in self._operands if not operand.declared):
            mine, new = operand.value, theirs[operand.name]
            source = self._sources[self._tensor_name(operand)]
            if mine.ndim != new.ndim or (source != INPUT and mine.shape != new.shape):
                return False
            stale = source != INPUT and operand.freedom == "fixed" and not unchanged
            if stale and not _is_equal(mine, new):
                return False
        return True

    def inputs(self, draft: Draft) -> tuple[Array, ...]:
        values = self._values(draft)
        fed = tuple(values[name] for name, source in self._sources.items() if source == INPUT)
        return (*fed, np.array(True)) if self._wrapper == "If" else fed

    def model(self, runs: Sequence[Draft]) -> ModelProto:
        op, draft = self._op, self._draft
        outputs = [
            "" if fate == "omitted" else result.name
            for result, fate in zip(draft.results, self._fates, strict=True)
        ]
        while self._trim_outputs and not outputs[-1]:
            outputs.pop()
        inputs = [
            self._tensor_name(o) if o else "" for o in draft.operands if not (o and o.captured)
        ]
        inputs += [""] * self._spare_inputs
        node = node_of(draft, inputs, outputs, draft.attributes)

        model = ModelProto()
        model.opset_import.add(domain="", version=self._opset)
        if op.domain:
            model.opset_import.add(domain=op.domain, version=draft.schema.version)
        graph = model.graph
        graph.name = op
        values = [self._values(run) for run in runs]
        defaults = []
        for name, source in self._sources.items():
            if source == INPUT:
                graph.input.append(self._declared(name, [run[name] for run in values]))
                continue
            value = values[0][name]
            if source == CONSTANT:
                constant = graph.node.add(op_type="Constant", output=[name])
                constant.attribute.add(name="value", type=_TENSOR, t=tensor_proto(value, name))
            else:
                graph.initializer.append(tensor_proto(value, name))
            if source == OVERRIDABLE:
                defaults.append(declaration(name, value.dtype, value.shape))
        returned = self._returned()
        wrap(model, node, returned, self._wrapper)
        graph.input.extend(defaults)  # last, so that the fed inputs keep their positions
        graph.output.extend(list(map(declared_by_rank, returned)))
        if self._wrapper == SHAPE_READER:
            read_shapes(graph, returned)
        # The lowest that will do, since a runtime refuses any IR version newer than itself.
        least = ir_version_of(self._opset)
        if least < FREE_INITIALIZERS and (graph.initializer or subgraphs(node)):
            least = FREE_INITIALIZERS
        if is_declared(op):
            least = max(least, ir_version_with(o.value.dtype for o in self._operands))
        model.ir_version = max(model.ir_version, least)
        return model

    def _tensor_name(self, operand: Operand) -> str:
        return self._original_of[operand.name] if operand.name in self._merged else operand.name

    def _declared(self, name: str, runs: list[Array]) -> ValueInfoProto:
        operand = self._named[name]
        if operand.declared:
            return helper.make_value_info(name, operand.declared)
        if self._dims == "fixed" and len(runs) == 1:
            return declaration(name, runs[0].dtype, runs[0].shape)
        dims: list[int | str | None] = []
        for axis, lengths in enumerate(zip(*(value.shape for value in runs), strict=True)):
            if (self._dims == "fixed" or operand.known_shape) and len(set(lengths)) == 1:
                dims.append(lengths[0])
            else:
                dims.append(None if self._dims == "unknown" else f"{name}{axis}")
        return declaration(name, runs[0].dtype, tuple(dims))


def node_of(
    draft: Draft, inputs: Sequence[str], outputs: Sequence[str], attributes: Mapping[str, object]
) -> NodeProto:
    op = OpId.parse(draft.op)
    node = NodeProto(op_type=op.name, input=inputs, output=outputs, domain=op.domain or None)
    for name, value in sorted(attributes.items()):
        if name not in (kinds := draft.schema.attributes):
            raise unknown_name("attribute", name, kinds)
        node.attribute.append(make_attribute(name, value, kinds[name]))
    return node


def _is_equal(one: Array, other: Array) -> bool:
    with np.errstate(invalid="ignore"):  # bfloat16 warns of a NaN
        return bool(np.array_equal(one, other))
