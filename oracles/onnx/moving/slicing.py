"""Cutting tensors apart and joining them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators.registry import Context, oracle, require, traits
from opdiff.operators.step import Step
from opdiff.oracles.bounds import exactly
from opdiff.oracles.onnx.moving.arguments import (
    AROUND_AXIS,
    Integers,
    axis_traits,
    distinct_axes,
    integers,
    one_axis,
    order_traits,
    replaced,
    steps_above_one,
)


class _Cut(NamedTuple):
    """What Slice is asked to take from one axis."""

    length: int
    start: int
    end: int
    step: int

    @property
    def as_python(self) -> slice:
        return slice(self.start, self.end, self.step)

    @property
    def as_specified(self) -> slice:
        """The text clamps as Python does, but for a start before the axis, which is always 0."""
        return slice(max(self.start, -self.length), self.end, self.step)


def _cuts(
    data: Array, starts: Integers, ends: Integers, axes: Integers | None, steps: Integers | None
) -> dict[int, _Cut]:
    starts, ends = integers("starts", starts), integers("ends", ends)
    # Ruling slice-leading-axes.
    axes = distinct_axes(range(len(starts)) if axes is None else axes, data.ndim)
    steps = [1] * len(starts) if steps is None else integers("steps", steps)
    require(len(starts) == len(ends) == len(axes) == len(steps), "the lists differ in length")
    require(0 not in steps, "a step is 0")
    lists = zip(axes, starts, ends, steps, strict=True)
    return {axis: _Cut(data.shape[axis], *bounds) for axis, *bounds in lists}


@oracle("Slice", newest=13)
def slice_(
    ctx: Context,
    data: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Expectation:
    specified = pythonic = data
    for axis, cut in _cuts(data, starts, ends, axes, steps).items():
        before = (slice(None),) * axis
        specified = specified[(*before, cut.as_specified)]
        pythonic = pythonic[(*before, cut.as_python)]
    if ctx.version < 13 and pythonic.shape != specified.shape:
        # Ruling slice-start-before-axis: these versions say only "similar to numpy".
        return OneOf([exactly(specified), exactly(pythonic)])
    return specified


@traits(
    "Slice",
    enabling="start>0|cuts|cuts the last axis|axes omitted|steps given",
    replaces=r"(starts|ends|axes)>\d|(negative|extreme|empty) (starts|ends|steps)|empty axes",
    implies={
        "extreme step": r"\|step\|>1",
        "extreme start": "start past the axis|start before the axis",
        "extreme end": "end past the axis|end before the axis",
        "start before the axis": "negative start",
        "end before the axis": "negative end",
        "start past the axis": "start>0",
        "axes out of order": "several axes",
        "backward to an extreme end": "negative step|extreme end|end past the axis|empty output",
    },
)
def slice_traits(
    step: Step,
    data: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Iterator[str]:
    cuts = _cuts(data, starts, ends, axes, steps)
    yield from order_traits(list(cuts))
    yield from ["several axes"] if len(cuts) > 1 else [] if cuts else ["no axis listed"]
    for axis, cut in cuts.items():
        taken = len(range(cut.length)[cut.as_specified])
        facts = {
            "start>0": cut.start > 0,
            "|step|>1": abs(cut.step) > 1,
            "backward to an extreme end": cut.step < 0 and cut.end >= 2**31 - 1,
            "empty output": cut.length and not taken,
            "cuts": 0 < taken < cut.length,
            "cuts the last axis": 0 < taken < cut.length and axis == data.ndim - 1 > 0,
        }
        for name, value in (("start", cut.start), ("end", cut.end), ("step", cut.step)):
            facts[f"negative {name}"] = value < 0
            facts[f"extreme {name}"] = abs(value) >= 2**31 - 1
            if name != "step":
                facts[f"{name} before the axis"] = value < -cut.length
                facts[f"{name} past the axis"] = value > cut.length
        yield from (fact for fact, holds in facts.items() if holds)


@oracle("Concat", newest=13)
def concat(ctx: Context, *inputs: Array, axis: int) -> Array:
    require(inputs and all(x is not None for x in inputs), "an input is missing")
    axis = one_axis(axis, inputs[0].ndim)
    frames = {(x.dtype, x.ndim, replaced(x.shape, axis)) for x in inputs}
    require(len(frames) == 1, "the inputs differ in type, in rank or on another axis")
    return np.concatenate(inputs, axis)


@oracle("Split", newest=18)
def split_(
    ctx: Context,
    data: Array,
    split: Integers | None = None,
    *,
    axis: int,
    num_outputs: int | None = None,
) -> tuple[Expectation, ...]:
    axis, count = one_axis(axis, data.ndim), len(ctx.wanted)
    total = data.shape[axis]
    if ctx.version >= 18:
        require((split is None) != (num_outputs is None), "give either split or num_outputs")
        require(num_outputs in (None, count), "num_outputs is not the number of outputs")
    else:
        require(split is not None or total % count == 0, "the axis does not split evenly")
    lengths = _equal_parts(total, count) if split is None else integers("split", split)
    if split is None and lengths[-1] < 0:
        # Ruling split-uneven.
        return (Unspecified("no equal parts leave a smaller last one"),) * count
    require(len(lengths) == count, "split needs one length for each output")
    require(min(lengths) >= 0 and sum(lengths) == total, f"{lengths} does not split {total}")
    return tuple(np.split(data, list(accumulate(lengths[:-1])), axis))


def _equal_parts(total: int, count: int) -> list[int]:
    length = -(-total // count)
    return [length] * (count - 1) + [total - length * (count - 1)]


@traits(
    "Concat",
    "Split",
    enabling=f"({AROUND_AXIS}|parts)>1",
    replaces=r"(split|num_outputs)>\d|empty inputs",
    implies={
        f"{AROUND_AXIS}>.*": "size>1",
        "parts>2|unequal parts|empty part": "parts>1",
        "empty part": "unequal parts",
        "axis length=0": "empty input",
    },
)
def part_traits(step: Step, *inputs: Any, axis: int, **attributes: Any) -> Iterator[str]:
    shape = inputs[0].shape
    if step.node.op_type == "Concat":
        lengths = [x.shape[axis] for x in inputs]
    else:
        split = inputs[1] if len(inputs) > 1 else attributes.get("split")
        lengths = _equal_parts(shape[axis], len(step.node.output)) if split is None else list(split)
    yield from axis_traits(replaced(shape, axis % len(shape), sum(lengths)), axis)
    yield from steps_above_one("parts", len(lengths))
    if len(lengths) > 2:
        yield "parts>2"
    if len(set(lengths)) > 1:
        yield from ["unequal parts", "empty part"] if 0 in lengths else ["unequal parts"]
