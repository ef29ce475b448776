"""Draws a node like one of a model's: with its types, attributes and sizes, or their neighbours."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, DType, float_info, is_float
from opdiff.core.values import Array
from opdiff.strategies.draft import Draft
from opdiff.strategies.like.examples import Example, Slot
from opdiff.strategies.like.lengths import Length, Variant, lengths_of, results_of

Odds = dict[Any, int]
_SISTERS = {"float32": "float16", "float16": "float32"}
_SHORT = 64  # such a length is most often a batch or a sequence, and varies with the input


def like_odds(examples: Sequence[Example], dtypes: Odds, opsets: Odds) -> tuple[Odds, Odds]:
    """The model's own types and opset are drawn. A case may still shrink to the others."""
    own = {example.dtype for example in examples}
    near = {_SISTERS.get(dtype) for dtype in own}
    if own & dtypes.keys():
        dtypes = {dtype: 12 if dtype in own else int(dtype in near) for dtype in dtypes}
    if used := {example.opset for example in examples} & opsets.keys():
        opsets = {opset: int(opset in used) for opset in opsets}
    return dtypes, opsets


def draw_like(d: Draft, examples: Sequence[Example], opset: int) -> bool:
    """False if the operator's own generator is to fill in the draft, as it does for some."""
    choose, name = d.choices, d.dtype.name
    fitting = [e for e in examples if name in (e.dtype, _SISTERS.get(e.dtype))]
    if not fitting or not choose.flag("like the model", 80):
        return False
    example = fitting[choose.integer("node", 0, len(fitting) - 1)]
    is_exact = choose.sometimes(35)
    lengths = tuple(_length(d, n, each, is_exact) for n, each in enumerate(lengths_of(example)))
    changes = tuple(_change(d, *item, is_exact) for item in example.attributes.items())
    # Not every neighbour is a valid node.
    owns, kept = tuple(each.own for each in lengths_of(example)), (None,) * len(changes)
    for sizes, edits in dict.fromkeys([(lengths, changes), (lengths, kept), (owns, kept)]):
        if outputs := _outputs(example, d.dtype, opset, sizes, edits):
            break
    else:
        return False
    taken: dict[str, object] = {f"length {n}.size": size for n, size in enumerate(sizes)}
    taken |= {f"{name} changed": e for name, e in zip(example.attributes, edits, strict=True)}
    choose.made |= {name: choose.made[name]._replace(value=value) for name, value in taken.items()}

    variant = _variant(example, d.dtype, sizes, edits)
    d.attributes.update(variant.attributes)
    for place, slot in enumerate(variant.slots):
        if slot:
            _operand(d, f"{d.schema.input(place).name}_{place}", slot, variant)
        else:
            d.skip()
    d.fixed_output_count = True
    for place, output in enumerate(outputs):
        d.output(f"y{place}", *output, omittable=False) if output else d.skip_output()
    return True


def _length(d: Draft, number: int, length: Length, is_exact: bool) -> int:
    own = length.own
    near = [max(own - 1, 1), own + 1, own + 3, max(own // 2, 1), own + 8 - own % 8]
    near += [1, 2, 2 * own, 16, 33] if own <= _SHORT else []
    likely = [own] if is_exact else sorted([own] * len(near) + near)
    return d.choices.integer(f"length {number}.size", 1, 2 * own + 32, likely, role=Role.SIZE)


def _change(d: Draft, name: str, value: object, is_exact: bool) -> str | None:
    odds: dict[str | None, int] = {"absent": 1, None: 16}
    if not name.endswith(("to", "type", "precision")):
        odds |= dict.fromkeys(_neighbours(name, value), 1)
    if name in d.schema.required:
        del odds["absent"]
    odds = {change: weight * (change is None or not is_exact) for change, weight in odds.items()}
    return d.choices.pick(f"{name} changed", odds)


def _neighbours(name: str, value: object) -> list[str]:
    """A switch is only flipped, and no number changes its sign."""
    if not isinstance(value, int | float | list) or np.asarray(value).dtype.kind not in "if":
        return []
    if isinstance(value, int) and value in (0, 1) and name != "axis":
        return ["less" if value else "more"]
    numbers = np.asarray(value)
    return ["less"] * (0 not in numbers) + ["more"] * (-1 not in numbers)


def _changed(value: Any, change: str | None) -> Any:
    if change is None:
        return value
    numbers, is_more = np.asarray(value), change == "more"
    if numbers.dtype.kind == "f":
        return (numbers * (4 if is_more else 0.25)).tolist()
    return (numbers + (1 if is_more else -1)).tolist()


def _variant(
    example: Example, dtype: DType, sizes: Sequence[int], changes: Sequence[str | None]
) -> Variant:
    def retyped(slot: Slot) -> Slot:
        if slot.dtype != DTYPES[example.dtype]:
            return slot
        return slot._replace(
            dtype=dtype, kept=None if slot.kept is None else slot.kept.astype(dtype)
        )

    variant = Variant(example.attributes, tuple(slot and retyped(slot) for slot in example.slots))
    for length, size in zip(lengths_of(example), sizes, strict=True):
        variant = variant.resized(length, size)
    pairs = zip(variant.attributes.items(), changes, strict=True)
    attributes = {name: _changed(v, change) for (name, v), change in pairs if change != "absent"}
    return variant._replace(attributes=attributes)


@lru_cache(maxsize=4096)
def _outputs(
    example: Example,
    dtype: DType,
    opset: int,
    sizes: tuple[int, ...],
    changes: tuple[str | None, ...],
) -> list[tuple[int, DType] | None]:
    """The rank and type of each; none if there is no such node."""
    results = results_of(example, _variant(example, dtype, sizes, changes), opset)
    return [None if result is None else (result.ndim, result.dtype) for result in results or ()]


def _operand(d: Draft, name: str, slot: Slot, variant: Variant) -> None:
    if slot.kept is not None:
        d.fixed(name, slot.kept)
    elif slot.span:
        d.fixed(name, _indices(d, slot, variant))
    else:
        d.tensor(name, slot.shape, slot.dtype, adjust=_positive if slot.is_positive else None)
    if operand := d.operands[-1]:
        operand.is_weight = slot.is_constant


def _indices(d: Draft, slot: Slot, variant: Variant) -> Array:
    """Within what the model's had, and within the first operand, which they may index."""
    assert slot.span
    (low, high), first = slot.span, variant.slots[0]
    if first and first is not slot and first.shape:
        axis = variant.attributes.get("axis")
        is_along_one = axis is not None or "axis" in d.schema.defaults
        length = first.shape[axis or 0] if is_along_one else min(first.shape)
        low, high = (min(max(end, -length), length - 1) for end in (low, high))
    return np.asarray(d.rng().integers(low, high, slot.shape, endpoint=True), slot.dtype)


def _positive(values: Array) -> Array:
    """As scales and variances are."""
    assert is_float(values.dtype)
    return np.where(values > 0, values, np.abs(values) + 64 * float_info(values.dtype).eps)
