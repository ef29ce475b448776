"""Makes one mistake in a valid node.

What can go wrong follows from the role of each operand and attribute. Whether it is a mistake is
for the operator's oracle to say, so nothing here names an operator.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

import numpy as np
from onnx import AttributeProto, GraphProto

from opdiff.core.dtypes import PrecisionProfile, integer_range, is_float, is_integer
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import Unspecified
from opdiff.core.net import Net
from opdiff.core.trait import BEYOND_32_BITS
from opdiff.core.values import Array
from opdiff.operators import OpId
from opdiff.oracles.evaluate import Evaluator
from opdiff.strategies.draft import Draft, Operand
from opdiff.strategies.encoding import node_of

MISTAKE = "mistake"  # the name of the choice
_QUICK = PrecisionProfile(first_look=True)
_PLACES = (0, -1, 1, -2, 2, 3)  # of an element, or an axis
# One step past a limit mostly reads a neighbour's memory, and a long way past it ends the process.
# 2^32 more than a right index passes a check that is made in 32 bits.
_AMOUNTS = {"the least": 5, "more": 3, "much more": 2, "2^32 more": 1, "the most": 1}
_FAR = {"much more": 1_000_003, "2^32 more": 2**32, "the most": 2**64}
_MOST_ELEMENTS = 2**18  # a guess may well be valid, and ask for a result of any size


class Role(Enum):
    DATA = auto()  # any values would do, so only its shape can be wrong
    WHOLE_NUMBERS = auto()  # data that may be divided by
    SETTING = auto()  # indices, lengths, axes, shapes and scales, which must suit the data


_ROLES_OF_ATTRIBUTES = {
    AttributeProto.INT: Role.SETTING,
    AttributeProto.INTS: Role.SETTING,
    AttributeProto.FLOATS: Role.DATA,
    AttributeProto.STRINGS: Role.DATA,
}


class _Part(NamedTuple):
    """An operand or an attribute."""

    name: str
    value: Array
    role: Role
    slot: int | None = None  # of an operand


class Mistakes:
    def __init__(self, draft: Draft, opset: int) -> None:
        self._draft, domain = draft, OpId.parse(draft.op).domain
        opsets = {"": opset} | ({domain: draft.schema.version} if domain else {})
        self._evaluator = Evaluator(Net(opsets, (), {}, ()).header(), _QUICK)
        self._evaluator.most_elements = _MOST_ELEMENTS
        self._place, self._amount = 0, ""

    def make_one(self) -> None:
        """Changes the draft, unless its choices make no mistake."""
        draft, choose = self._draft, self._draft.choices
        candidates = {
            f"{part.name} {kind}": (part, change)
            for part in self._parts()
            for kind, change in self._kinds(part).items()
        }
        weights: dict[str | None, int] = {None: 0} | dict.fromkeys(candidates, 1)
        while name := choose.pick(MISTAKE, weights):
            self._place = _PLACES[choose.integer(f"{MISTAKE} at", 0, len(_PLACES) - 1)]
            self._amount = choose.pick(f"{MISTAKE} by", _AMOUNTS)
            part, change = candidates[name]
            if (value := change(part)) is not None and self._is_a_mistake(part, value):
                is_far = part.role is Role.SETTING and _most(value) > 2**31 > _most(part.value)
                draft.operands, draft.attributes = self._with(part, value)
                draft.mistake = f"{name}, {BEYOND_32_BITS.subject}" if is_far else name
                return
            del weights[name]

    def _parts(self) -> Iterator[_Part]:
        draft, schema = self._draft, self._draft.schema
        operands = [(slot, o) for slot, o in enumerate(draft.operands) if o and not o.captured]
        if not all(operand.size for _, operand in operands):
            return  # with nothing to compute, a runtime may return before it has looked
        for slot, operand in operands:
            if isinstance(operand.value, np.ndarray) and not operand.declared:
                yield _Part(schema.input(slot).name, operand.value, self._role(operand), slot)
        for name, value in (schema.defaults | draft.attributes).items():
            if (role := _ROLES_OF_ATTRIBUTES.get(schema.attributes[name])) and np.size(value):
                yield _Part(name, np.array(value), role)

    def _role(self, operand: Operand) -> Role:
        dtype = operand.value.dtype
        if any(isinstance(value, GraphProto) for value in self._draft.attributes.values()):
            return Role.DATA  # a count of trips has no limit
        is_wide = dtype.itemsize > 1 and (is_integer(dtype) or is_float(dtype))
        if operand.freedom == "fixed" and is_wide:
            return Role.SETTING
        return Role.WHOLE_NUMBERS if is_integer(dtype) else Role.DATA

    def _kinds(self, part: _Part) -> dict[str, Callable[[_Part], Array | None]]:
        kinds: dict[str, Callable[[_Part], Array | None]] = {}
        if part.role is Role.SETTING:
            kinds["too high"] = partial(self._past_its_limit, sign=1)
            kinds["too low"] = partial(self._past_its_limit, sign=-1)
        if part.role is Role.WHOLE_NUMBERS:
            kinds["has a zero"] = partial(self._holding, number=0)
        if part.value.ndim:
            kinds |= {"too short": self._shorter, "too long": self._longer}
        if part.value.ndim and part.slot is not None:
            kinds["lacks an axis"] = self._lower_rank
        return kinds

    def _shorter(self, part: _Part) -> Array | None:
        length = part.value.shape[axis := self._place % part.value.ndim]
        left = {"the least": length - 1, "more": length // 2, "much more": 1}.get(self._amount, 0)
        left = max(left, not part.slot)  # empty data is nothing to compute, and an empty list none
        return part.value.take(range(left), axis) if left < length else None

    def _longer(self, part: _Part) -> Array:
        length = part.value.shape[axis := self._place % part.value.ndim]
        added = 1 if self._amount == "the least" else length
        return np.asarray(part.value.take(np.arange(length + added) % length, axis))

    def _lower_rank(self, part: _Part) -> Array | None:
        """With fewer elements too: the same ones in another rank lead no kernel astray."""
        value, axis = part.value, self._place % part.value.ndim
        lower = value.flat[0] if self._amount == "the most" else value.take(0, axis)
        return np.asarray(lower, value.dtype) if np.size(lower) < value.size else None

    def _holding(self, part: _Part, number: float) -> Array:
        changed = part.value.copy()
        if is_integer(changed.dtype):
            low, high = integer_range(changed.dtype)
            number = min(max(number, low), high)
        changed.flat[self._place % changed.size] = number
        return changed

    def _past_its_limit(self, part: _Part, sign: int) -> Array | None:
        """No schema says where the limit of an index or an axis is, so the oracle is asked."""
        own = part.value.flat[self._place % part.value.size].item()
        if not abs(own) < 2**31:
            return None

        def moved(steps: int) -> Array:
            return self._holding(part, own + sign * steps)

        def is_past(steps: int) -> bool:
            return self._is_a_mistake(part, moved(steps))

        reach = self._reach(part) + int(max(-sign * own, 0))
        if not is_past(reach):
            return None
        if part.slot is None and not own and is_past(1) and is_past(-1):
            # A flag, of which no text says what -1 or 2 would mean.
            return moved(1) if sign > 0 else None
        if self._amount == "the least":
            return moved(bisect_left(range(reach), True, lo=1, key=is_past))
        return moved(_FAR.get(self._amount, reach))

    def _reach(self, part: _Part) -> int:
        """Past every length in the node, and for an operand past every flat index too."""
        operands = [o for o in self._draft.operands if o]
        lengths = [n for o in operands if not o.declared for n in o.value.shape]
        lengths += [len(v) for v in self._draft.attributes.values() if isinstance(v, list)]
        flat = 0 if part.slot is None else min(16 * max(o.size for o in operands), 4096)
        return max(lengths, default=0) + 9 + flat

    def _with(self, part: _Part, value: Array) -> tuple[list[Operand | None], dict[str, object]]:
        operands, attributes = list(self._draft.operands), self._draft.attributes
        if part.slot is None:
            return operands, attributes | {part.name: value.tolist()}
        operand = operands[part.slot]
        operands[part.slot] = operand and replace(operand, value=value, freedom="fixed")
        return operands, attributes

    def _is_a_mistake(self, part: _Part, value: Array) -> bool:
        """Whether the value makes the node invalid, or leaves open what was specified."""
        valid = self._draft.operands, self._draft.attributes
        try:
            return self._is_open(*self._with(part, value)) and not self._is_open(*valid)
        except InvalidCase:
            return True
        except NoOracle:
            return False

    def _is_open(self, operands: list[Operand | None], attributes: dict[str, object]) -> bool:
        inputs = [o.name if o else "" for o in operands if not (o and o.captured)]
        outputs = [result.name for result in self._draft.results]
        node = node_of(self._draft, inputs, outputs, attributes)
        trace = self._evaluator.follow([node], {o.name: o.value for o in operands if o})
        # The later ones may be left out of the model, and the case would then have no mistake.
        return isinstance(trace.values.get(next(filter(None, outputs))), Unspecified)


def _most(numbers: Array) -> float:
    return float(np.abs(numbers.astype(np.float64)).max(initial=0))
