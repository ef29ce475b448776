"""Which lengths of a node can change, and which must change together. The oracle is asked."""

from collections.abc import Callable, Mapping
from functools import cache
from itertools import combinations, islice
from typing import Any, NamedTuple

import numpy as np
from onnx import ModelProto, NodeProto

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.expectation import example_of
from opdiff.core.values import Array
from opdiff.operators import OpId
from opdiff.operators.schemas import make_attribute, schema_of
from opdiff.oracles.evaluate import Evaluator
from opdiff.strategies.like.examples import Example, Slot
from opdiff.strategies.shapes import MOST_IN_A_LAYER

_QUICK = PrecisionProfile(first_look=True)
_MOST_SUBSETS = 32
# Attributes that may hold a tensor's length.
_LENGTHS = ("group", "num_groups", "kernel_shape", "hidden_size")


class Length(NamedTuple):
    own: int
    places: tuple[tuple[int, int], ...]  # operand and axis
    is_spelt_out: bool  # in a list or an attribute too


class Variant(NamedTuple):
    attributes: Mapping[str, Any]
    slots: tuple[Slot | None, ...]

    def resized(self, length: Length, new: int) -> "Variant":
        def respelt(value: Any) -> Any:
            return np.where(np.equal(value, length.own), new, value)

        slots = list(self.slots)
        for place, slot in ((place, slot) for place, slot in enumerate(slots) if slot):
            shape = [new if (place, a) in length.places else n for a, n in enumerate(slot.shape)]
            kept = None if slot.kept is None else np.resize(slot.kept, shape)
            if kept is not None and slot.span and length.is_spelt_out:
                kept = respelt(kept).astype(slot.dtype)
            slots[place] = slot._replace(shape=tuple(shape), kept=kept)
        names = self.attributes.keys() & _LENGTHS if length.is_spelt_out else ()
        attributes = {name: respelt(self.attributes[name]).tolist() for name in names}
        return Variant({**self.attributes, **attributes}, tuple(slots))


def results_of(example: Example, variant: Variant, opset: int) -> list[Array | None] | None:
    """Those of such a node on plain values; None if it is invalid, too large or unspecified."""
    op, slots = OpId.parse(example.op), [slot for slot in variant.slots if slot]
    if any(np.prod(slot.shape, dtype=float) > MOST_IN_A_LAYER for slot in slots):
        return None
    values = {f"i{n}": _plain(slot) for n, slot in enumerate(variant.slots) if slot}
    node, model = NodeProto(op_type=op.name, domain=op.domain), ModelProto()
    node.input.extend(f"i{n}" * bool(slot) for n, slot in enumerate(variant.slots))
    node.output.extend(f"o{n}" * is_wanted for n, is_wanted in enumerate(example.wanted))
    model.opset_import.add(domain=op.domain, version=example.opset if op.domain else opset)
    known = schema_of(op, model.opset_import[0].version).attributes
    if not known.keys() >= variant.attributes.keys():
        return None
    node.attribute.extend(make_attribute(n, v, known[n]) for n, v in variant.attributes.items())
    evaluator = Evaluator(model, _QUICK)
    evaluator.most_elements = MOST_IN_A_LAYER
    try:
        made = evaluator.follow([node], values).values
    except (InvalidCase, NoOracle, OracleFault):
        return None
    results: list[Any] = [example_of(made.get(name)) for name in node.output]
    is_tensor = [isinstance(result, np.ndarray) for result in results]
    return results if is_tensor == list(example.wanted) else None


def _plain(slot: Slot) -> Array:
    if slot.kept is not None:
        return slot.kept
    return np.full(slot.shape, "s" if slot.dtype == object else int(not slot.span), slot.dtype)


@cache
def lengths_of(example: Example) -> list[Length]:
    """The longest first. Each that is found is left short, so that the next tries are cheap."""
    variant, found = Variant(example.attributes, example.slots), list[Length]()
    places = {
        (place, axis): n
        for place, slot in enumerate(example.slots)
        for axis, n in enumerate(slot.shape if slot else ())
        if slot and not (slot.span and slot.kept is not None and len(slot.shape) == 1)
    }

    def is_valid(other: Variant) -> bool:
        return results_of(example, other, example.opset) is not None

    while places:
        own = max(places.values())
        first, *alike = (place for place, n in places.items() if n == own)
        length, variant = _fewest(variant, own, first, alike, is_valid)
        found += [length] if length else []
        places = {
            p: n for p, n in places.items() if p not in (length.places if length else [first])
        }
    return found


def _fewest(
    variant: Variant,
    own: int,
    first: tuple[int, int],
    alike: list[tuple[int, int]],
    is_valid: Callable[[Variant], bool],
) -> tuple[Length | None, Variant]:
    """The fewest axes that can change along with the first. Not to 1, which always broadcasts."""
    subsets = (others for count in range(len(alike) + 1) for others in combinations(alike, count))
    for others in (*islice(subsets, _MOST_SUBSETS), alike):
        for is_spelt_out in (False, True)[: 1 + (own > 1)]:
            length = Length(own, (first, *others), is_spelt_out)
            if own > 8 and is_valid(short := variant.resized(length, 7)):
                return length, short
            if is_valid(variant.resized(length, own + 1)):
                return length, variant
    return None, variant
