"""A node from an operator's own generator, fitted to a value that the graph already has."""

import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import islice
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper

from opdiff.core.dtypes import DType, dtype_name, is_float
from opdiff.core.net import INITIALIZER, INPUT
from opdiff.core.nodes import nested, renamed
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import schema_of
from opdiff.oracles.validity import fits_its_body
from opdiff.strategies.choices import Choices
from opdiff.strategies.draft import Draft, Operand
from opdiff.strategies.drawn_choices import DrawnChoices, RandomDraws
from opdiff.strategies.graph.builder import Builder, Call, Misfit, Tensor
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.scope import Scope
from opdiff.strategies.shapes import Unfit

# The choices that bring in edge values, which would soon fill a graph with NaN.
_WILD = re.compile(r".* (values|special|sweep|swept|close|free|anywhere)|may overflow")
_is_wild = cache(lambda name: bool(_WILD.fullmatch(name)))
_scope = cache(Scope)
_DRAFTS, _FEW, _FLAT_PERCENT = 40, 6, 40


class _Tame(dict[str, Any]):
    """Given choices, which also answer each wild one with a kind of values, or the simplest."""

    def __contains__(self, name: object) -> bool:
        return _is_wild(name) or super().__contains__(name)

    def __missing__(self, name: str) -> Any:
        return self["values"]


@cache
def _operand_name(op: str, version: int, slot: int) -> str | None:
    operands = _scope(op).draft(Choices({"version": version})).operands
    operand = operands[slot] if slot < len(operands) else None
    return operand.name if operand and not operand.declared else None


def _drafts(op: str, version: int) -> Iterator[Draft]:
    for number in range(_DRAFTS):
        drawn = Choices({"version": version}, random.Random(number).randrange)
        yield _scope(op).draft(drawn, small=True)


@cache
def options_of(op: str, version: int, attribute: str) -> list[str]:
    """The words that the operator's generator chooses from for this attribute."""
    made = (draft.choices.made for draft in _drafts(op, version))
    options = (own[attribute].options for own in made if attribute in own)
    return sorted(
        {word for each in islice(options, _FEW) for word in each if isinstance(word, str)}
    )


@cache
def _fixed_ranks(op: str, version: int) -> dict[int, set[int]]:
    """Of the operands that its generator gives one rank or two; of the data, only one."""
    schema, ranks = schema_of(op, version), dict[int, set[int]]()
    for draft in _drafts(op, version):
        for slot, operand in enumerate(draft.operands):
            if operand and isinstance(operand.value, np.ndarray):
                ranks.setdefault(slot, set()).add(operand.value.ndim)
        data = schema.data_slot
        fixed = {slot: own for slot, own in ranks.items() if len(own) < (2 if slot == data else 3)}
        if not fixed and ranks.keys() >= set(range(len(schema.inputs))):
            break
    return fixed


def has_lawful_ranks(g: Builder, call: Call) -> bool:
    """An oracle may take a scalar for a vector of one, where the specification does not."""
    if len(call.operands) < 2 or not operator_of(call.op).generate:
        return True
    ranks = _fixed_ranks(call.op, g.schema(call.op).version)
    tensors = ((slot, x) for slot, x in enumerate(call.operands) if x and slot in ranks)
    carried = (np.ndim(x.value) if x else None for x in call.operands[2:])
    body = call.attributes.get("body") if call.op == "Loop" else None
    fits = not body or fits_its_body(body, carried)
    return fits and all(np.ndim(x.value) in ranks[slot] for slot, x in tensors)


def drawn_call(
    g: Builder, rng: Rng, op: str, x: Tensor | DType, choices: Mapping[str, Any]
) -> Call:
    """With `x` as its data, or on a new input of that type. Its other operands are constants."""
    schema = g.schema(op)
    slot = schema.data_slot or 0
    dtype, handed = x.dtype if isinstance(x, Tensor) else x, {}
    if isinstance(x, Tensor):
        name = _operand_name(op, schema.version, slot)
        if name is None or dtype not in schema.input(slot).dtypes:
            raise Misfit
        handed[name] = x.value
    kind = "ordinary" if rng.kind == "ordinary" and is_float(dtype) else "small integers"
    given = _Tame(choices, version=schema.version, opset=g.opset, values=kind)
    if dtype in schema.data.dtypes:
        given["dtype"] = dtype_name(dtype)
    try:
        # Flatter odds set one or two rare attributes and leave the rest, as a near miss does.
        is_flat = rng.chance(_FLAT_PERCENT)
        drawn = DrawnChoices(RandomDraws(rng), given) if is_flat else Choices(given, rng.below)
        drawn.constraints = None if g.constraints.is_free else g.constraints
        draft = _scope(op).draft(drawn, handed, small=True)
    except Unfit:
        raise Misfit from None

    tensors: dict[str, Tensor] = {}
    for place, operand in enumerate(draft.operands):
        if operand and operand.name in handed and isinstance(x, Tensor):
            if operand.declared or operand.value.shape != x.shape:
                raise Misfit
            tensors[operand.name] = x
        elif operand:
            tensors[operand.name] = _leaf(g, operand, is_data=place == slot)
    if not handed.keys() <= tensors.keys():
        raise Misfit
    return _call(g, draft, tensors)


def _leaf(g: Builder, operand: Operand, is_data: bool) -> Tensor:
    source = INPUT if is_data or operand.declared else INITIALIZER
    tensor = g.leaf(
        operand.value, source, is_free=operand.freedom == "any" and not operand.declared
    )
    if operand.declared:
        g.types[tensor.name] = operand.declared
    return tensor


def _call(g: Builder, draft: Draft, tensors: Mapping[str, Tensor]) -> Call:
    operands = [tensors[o.name] if o else None for o in draft.operands if not (o and o.captured)]
    outputs = [result.declared or bool(result.name) for result in draft.results]
    call = Call(draft.op, tuple(operands), draft.attributes, outputs)
    bodies = {name: v for name, v in draft.attributes.items() if isinstance(v, GraphProto)}
    if not bodies:
        return call
    # The names in a subgraph must differ from all others.
    prefix = g.new_name("b") + "_"
    holder = NodeProto(attribute=[helper.make_attribute(*item) for item in bodies.items()])
    holder = renamed(holder, lambda name: tensors[name].name if name in tensors else prefix + name)
    for node in list(nested([holder]))[1:]:
        g.schema(node.op_type)
    return replace(call, attributes=draft.attributes | {a.name: a.g for a in holder.attribute})
