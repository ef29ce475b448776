"""Cutting tensors apart and joining them."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from opdiff.core.expectation import Expectation, OneOf, Unspecified
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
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
)
from opdiff.traits import Fact, Facts, Trait, holding, more, several, steps_above_one, that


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
    enabling=[
        more("start"),
        "cuts",
        "cuts the last axis",
        Trait("axes", "omitted"),
        Trait("steps", "given"),
    ],
    replaces=[
        more("starts", "ends", "axes"),
        *(that(how, "starts", "ends", "steps") for how in ("negative", "extreme", "empty")),
        Trait("axes", "empty"),
    ],
    implies=[
        (Trait("step", "extreme"), several("|step|")),
        *(
            (Trait(end, "extreme"), [f"{end} past the axis", f"{end} before the axis"])
            for end in ("start", "end")
        ),
        *((f"{end} before the axis", Trait(end, "negative")) for end in ("start", "end")),
        ("start past the axis", more("start")),
        ("cuts the last axis", "cuts"),
        ("axes out of order", "several axes"),
        ("backward to INT_MAX", "backward to an extreme end"),
        (
            ["backward to an extreme end", "backward to INT_MAX"],
            [
                Trait("step", "negative"),
                Trait("end", "extreme"),
                "end past the axis",
                Trait("output", "empty"),
            ],
        ),
    ],
    edge=[
        "no axis listed",
        "start before the axis",
        "start past the axis",
        "backward to an extreme end",
        "backward to INT_MAX",
    ],
)
def slice_traits(
    step: Step,
    data: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Iterator[Fact]:
    cuts = _cuts(data, starts, ends, axes, steps)
    yield from order_traits(list(cuts))
    yield from ["several axes"] if len(cuts) > 1 else [] if cuts else ["no axis listed"]
    for axis, cut in cuts.items():
        taken = len(range(cut.length)[cut.as_specified])
        facts: Facts = {
            Trait("start", ">", 0): cut.start > 0,
            Trait("|step|", ">", 1): abs(cut.step) > 1,
            "backward to an extreme end": cut.step < 0 and cut.end >= 2**31 - 1,
            "backward to INT_MAX": cut.step < 0 and cut.end in (2**31 - 1, 2**63 - 1),
            Trait("output", "empty"): cut.length and not taken,
            "cuts": 0 < taken < cut.length,
            "cuts the last axis": 0 < taken < cut.length and axis == data.ndim - 1 > 0,
        }
        for name, value in (("start", cut.start), ("end", cut.end), ("step", cut.step)):
            facts[Trait(name, "negative")] = value < 0
            facts[Trait(name, "extreme")] = abs(value) >= 2**31 - 1
            if name != "step":
                facts[f"{name} before the axis"] = value < -cut.length
                facts[f"{name} past the axis"] = value > cut.length
        yield from holding(facts)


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
    enabling=several(*AROUND_AXIS, "parts"),
    replaces=[more("split", "num_outputs"), Trait("inputs", "empty")],
    implies=[
        (more(*AROUND_AXIS), several("size")),
        (["unequal parts", Trait("part", "empty")], several("parts")),
        (Trait("part", "empty"), "unequal parts"),
        (Trait("axis length", "=", 0), Trait("input", "empty")),
    ],
)
def part_traits(step: Step, *inputs: Any, axis: int, **attributes: Any) -> Iterator[Fact]:
    shape = inputs[0].shape
    if step.op == "Concat":
        lengths = [x.shape[axis] for x in inputs]
    else:
        split = inputs[1] if len(inputs) > 1 else attributes.get("split")
        lengths = _equal_parts(shape[axis], len(step.node.output)) if split is None else list(split)
    yield from axis_traits(replaced(shape, axis % len(shape), sum(lengths)), axis)
    yield from steps_above_one("parts", len(lengths))
    if len(lengths) > 2:
        yield Trait("parts", ">", 2)
    if len(set(lengths)) > 1:
        yield from holding({"unequal parts": True, Trait("part", "empty"): 0 in lengths})
