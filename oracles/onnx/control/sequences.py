"""Sequences and optionals. A sequence is a list, and an optional is its element or None."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import GraphProto

from opdiff.core.expectation import Expectation, Unspecified
from opdiff.core.values import Array, Value
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.traits import Fact, count_traits


@oracle("SequenceEmpty", newest=11)
def sequence_empty(ctx: Context, *, dtype: int = 1) -> list[Array]:
    return []


@oracle("SequenceConstruct", newest=11)
def sequence_construct(ctx: Context, *tensors: Array) -> list[Array]:
    require(len({tensor.dtype for tensor in tensors}) == 1, "needs tensors of one type")
    return list(tensors)


@oracle("SequenceLength", newest=11)
def sequence_length(ctx: Context, sequence: list[Array]) -> Array:
    return np.array(len(sequence), np.int64)


def _place(position: Array | None, length: int, last: int) -> int:
    """A position counted from the front. It is `last` by default, and never more."""
    require(position is None or position.size == 1, "position must be a scalar")
    place = last if position is None else int(position.item())
    require(-length <= place <= last, f"a sequence of {length} has no position {place}")
    return place + length * (place < 0)


@oracle("SequenceAt", newest=11)
def sequence_at(ctx: Context, sequence: list[Array], position: Array) -> Array:
    return sequence[_place(position, len(sequence), len(sequence) - 1)]


@oracle("SequenceErase", newest=11)
def sequence_erase(ctx: Context, sequence: list[Array], position: Array | None = None) -> Value:
    place = _place(position, len(sequence), len(sequence) - 1)
    return sequence[:place] + sequence[place + 1 :]


@oracle("SequenceInsert", newest=11)
def sequence_insert(
    ctx: Context, sequence: list[Array], tensor: Array, position: Array | None = None
) -> Value:
    place = _place(position, len(sequence), len(sequence))
    return [*sequence[:place], tensor, *sequence[place:]]


@oracle("SequenceMap", newest=17)
def sequence_map(
    ctx: Context, sequence: list[Array], *others: Array | list[Array], body: GraphProto
) -> tuple[Value, ...]:
    columns = [v if isinstance(v, list) else [v] * len(sequence) for v in (sequence, *others)]
    require(len(set(map(len, columns))) == 1, "the sequences differ in length")
    rows = [ctx.run_graph(body, arguments) for arguments in zip(*columns, strict=True)]
    return tuple([ctx.known(row[k]) for row in rows] for k in range(len(body.output)))


@oracle("SplitToSequence", newest=24)
def split_to_sequence(
    ctx: Context, x: Array, split: Array | None = None, *, axis: int, keepdims: int
) -> Value:
    require(-x.ndim <= axis < x.ndim, f"the input has no axis {axis}")
    length = x.shape[axis]
    if split is None and not keepdims:
        return [x.take([i], axis).squeeze(axis) for i in range(length)]
    if split is None or split.ndim == 0:
        step = 1 if split is None else int(split)
        require(step > 0, "a scalar split must be positive")
        ends = [min(start + step, length) for start in range(0, length, step)]
    else:
        fits = split.ndim == 1 and (split >= 0).all() and split.sum() == length
        require(fits, f"the parts must add up to {length}")
        ends = split.cumsum().tolist()
    return np.split(x, ends, axis)[:-1]


@oracle("ConcatFromSequence", newest=11)
def concat_from_sequence(
    ctx: Context, sequence: list[Array], *, axis: int, new_axis: int
) -> Expectation:
    if not sequence:
        # Ruling empty-sequence.
        return Unspecified("an empty sequence has no shape")
    rank = sequence[0].ndim + bool(new_axis)
    require(-rank <= axis < rank, f"the result has no axis {axis}")
    require(len({tensor.ndim for tensor in sequence}) == 1, "the tensors differ in rank")
    parts = [np.expand_dims(tensor, axis) for tensor in sequence] if new_axis else sequence
    others = {tuple(np.delete(part.shape, axis)) for part in parts}
    require(len(others) == 1, "the tensors differ in shape")
    return np.concatenate(parts, axis)


@oracle("Optional", newest=28)
def optional(ctx: Context, value: Value = None, *, type: object = None) -> Value:
    require(value is not None or type is not None, "needs an input or a type")
    return value


@oracle("OptionalGetElement", newest=28)
def optional_get_element(ctx: Context, value: Value) -> Value:
    require(value is not None, "the optional is empty")
    return value


@oracle("OptionalHasElement", newest=28)
def optional_has_element(ctx: Context, value: Value = None) -> Array:
    return np.array(value is not None)


@traits("SequenceAt", "SequenceErase", "SequenceInsert", "SequenceConstruct", "SequenceLength")
def position_traits(step: Step, *inputs: Any) -> Iterator[Fact]:
    if step.op == "SequenceConstruct":
        yield from count_traits("inputs", len(inputs))
    elif len(inputs) == len(step.schema.inputs) > 1 and inputs[-1] is not None:
        position, length = int(inputs[-1].item()), len(inputs[0])
        yield from ["position past the first"] * (position not in (0, -length))
        yield from ["position at the end"] * (position == length)


@traits("SplitToSequence", edge="part of length 0")
def split_traits(step: Step, x: Array, split: Array | None = None, **given: int) -> Iterator[Fact]:
    if split is not None:
        yield from ["list of parts"] * split.ndim
        yield from ["part of length 0"] * bool((split == 0).any())
        if not split.ndim and x.shape[given["axis"]] % int(split):
            yield "last part shorter"


@traits("Optional", "OptionalGetElement", "OptionalHasElement")
def optional_traits(step: Step, value: Value = None, **given: object) -> Iterator[Fact]:
    if any(info.type.HasField("optional_type") for info in step.graph.input):
        yield "optional without a value" if value is None else "optional with a value"
