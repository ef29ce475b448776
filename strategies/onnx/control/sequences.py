"""Sequences and optionals."""

from dataclasses import replace
from typing import cast

import numpy as np

from opdiff.core.dtypes import DTYPES, onnx_code
from opdiff.operators import generator
from opdiff.strategies.containers import (
    SEQUENCE,
    Form,
    Kind,
    add_result,
    add_sequence,
    add_value,
    choose_form,
    ragged,
    sequence_length,
)
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import RANKS, WITH_AXES

_ITEM = 1024  # elements in one tensor of a sequence


@generator("SequenceEmpty")
def sequence_empty(d: Draft) -> None:
    d.set("dtype", onnx_code(d.dtype), default=onnx_code(DTYPES["float32"]))
    rank = d.choices.pick("declared rank", dict.fromkeys((1, 0, 2, 3, 4), 1))  # no element has one
    add_result(d, "y", Kind.ranked(d.dtype, rank, SEQUENCE))


@generator("SequenceConstruct")
def sequence_construct(d: Draft) -> None:
    shape = d.shape("x", limit=_ITEM)
    for i, item in enumerate(ragged(d, "x", shape, sequence_length(d, "inputs", 0))):
        d.tensor(f"x{i}" if i else "x", item)
    add_result(d, "y", Kind.ranked(d.dtype, len(shape), SEQUENCE))


@generator("SequenceLength", "SequenceAt", "SequenceErase", "SequenceInsert")
def at_a_position(d: Draft) -> None:
    shape, inserts = d.shape("x", limit=_ITEM), d.op == "SequenceInsert"
    length = sequence_length(d, "length", 15 if inserts or d.op == "SequenceLength" else 0)
    kind = Kind.ranked(d.dtype, len(shape), SEQUENCE)
    add_sequence(d, "x", ragged(d, "x", shape, length), kind)
    if d.op == "SequenceLength":
        d.output("y", 0, DTYPES["int64"])
        return
    if inserts:
        d.tensor("tensor", shape)
    if d.op == "SequenceAt" or d.given("position", 75):
        place = d.choices.integer("position", 0, length - (not inserts))
        place -= length * (place < length and d.choices.flag("from the back", 40))
        d.fixed("position", place, d.index_dtype("position", len(d.operands)))
    add_result(d, "y", Kind(d.dtype, kind.dims) if d.op == "SequenceAt" else kind)


@generator("ConcatFromSequence")
def concat_from_sequence(d: Draft) -> None:
    new_axis = d.option("new_axis", {0: 1, 1: 1})
    shape = d.shape("x", {r: n for r, n in RANKS.items() if 0 < r + new_axis < 8}, limit=_ITEM)
    axis, length = d.axis("axis", len(shape) + new_axis), sequence_length(d, "length", 1)
    d.set("axis", axis)
    shapes = [shape] * length if new_axis else ragged(d, "x", shape, length, axis % len(shape))
    add_sequence(d, "x", shapes, Kind.ranked(d.dtype, len(shape), SEQUENCE))
    d.output("y", len(shape) + new_axis)


@generator("SplitToSequence")
def split_to_sequence(d: Draft) -> None:
    shape = d.shape("x", WITH_AXES, limit=_ITEM)
    d.tensor("x", shape)
    axis, keepdims = d.axis("axis", len(shape)), d.option("keepdims", {1: 1, 0: 1})
    d.set("axis", axis)
    length, given = shape[axis], d.given("split", 65)
    if given and d.choices.flag("list of parts", 55):
        parts = []
        for i in range(sequence_length(d, "parts", 0) - 1):
            parts.append(min(d.choices.integer(f"part {i}", 1, 9, (1, 1, 2, 3)), length))
            parts[-1] *= not d.choices.flag(f"part {i} empty", 8)
            length -= parts[-1]
        d.fixed("split", [*parts, length], d.index_dtype("split", 1))
    elif given:
        d.fixed("split", d.choices.integer("chunk", 1, length + 2), d.index_dtype("split", 1))
    add_result(d, "y", Kind.ranked(d.dtype, len(shape) - (not given and not keepdims), SEQUENCE))


@generator("Optional")
def optional(d: Draft) -> None:
    shape, form = d.shape("x", limit=_ITEM), choose_form(d, "x", d.schema.data)
    kind, empty = Kind.ranked(d.dtype, len(shape), form), d.choices.flag("empty", 30)
    if not empty:
        add_value(d, "x", shape, form)
    if empty or d.choices.flag("type given", 25):
        d.set("type", kind.proto)
    add_result(d, "y", replace(kind, form=cast(Form, f"optional({form})")))


@generator("OptionalGetElement")
def optional_get_element(d: Draft) -> None:
    shape, form = d.shape("x", limit=_ITEM), choose_form(d, "x", d.schema.data)
    kind = add_value(d, "x", shape, form, none_percent=0)
    add_result(d, "y", replace(kind, form=SEQUENCE if "seq" in form else "{}"))


@generator("OptionalHasElement")
def optional_has_element(d: Draft) -> None:
    if not (d.schema.data.optional and d.choices.flag("no input", 8)):
        add_value(d, "x", d.shape("x", limit=_ITEM), choose_form(d, "x", d.schema.data))
    d.output("y", 0, np.dtype(bool))
