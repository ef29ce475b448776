"""Holds one output against its expectation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from opdiff.core.dtypes import STRING, is_complex, is_float, is_integer
from opdiff.core.expectation import (
    Expectation,
    OneOf,
    Satisfies,
    Unspecified,
    UpToZeros,
    Within,
    example_of,
)
from opdiff.core.values import Array, Value, widened
from opdiff.core.verdict import IMPRECISE_MULTIPLE, Verdict


@dataclass(frozen=True, eq=False)
class Comparison:
    verdict: Verdict
    expected: Value = None  # under the nearest reading
    bound: Array | None = None
    differs: Array | None = None
    note: str = ""
    # Whether it keeps, and whether it passes over, some NaN that the text is silent on.
    keeps_nan: bool = False
    drops_nan: bool = False
    is_of_long_sum: bool = False

    def first_error(self, got: Array) -> str:
        """Where the elements first differ, and by how much."""
        differs, bound, expected = map(np.asarray, (self.differs, self.bound, self.expected))
        at, count = np.unravel_index(differs.argmax(), differs.shape), int(differs.sum())
        place = f"[{','.join(map(str, at))}]"
        text = f"differs at {place}" if count == 1 else f"{count} elements differ, first at {place}"
        text = text.removesuffix(" at []")
        if not self.drops_nan and (is_float(expected.dtype) or is_complex(expected.dtype)):
            with np.errstate(all="ignore"):
                error = abs(widened(expected)[at] - widened(got)[at])
            allowed = "none" if bound[at] < 1e-320 else f"{bound[at]:.2g}"
            text += f": error {error:.2g}, where rounding allows {allowed}"
        if self.verdict is Verdict.IMPRECISE:
            text += "; extra rounding or an overflow on the way would account for it"
        return text


_AGREE = Comparison(Verdict.AGREE)
_NEARNESS = (
    Verdict.DISPUTED,
    Verdict.IMPRECISE,
    Verdict.WRONG_VALUE,
    Verdict.WRONG_SHAPE,
    Verdict.WRONG_TYPE,
)


def compare_outputs(
    expectations: list[Expectation], got: list[Value], slots: Sequence[int | None]
) -> list[Comparison]:
    """All of a run's outputs. `slots` says which output of its node each one is."""
    sound = {}
    if any(isinstance(expectation, Satisfies) for expectation in expectations):
        sound = {
            slot: value
            for slot, expectation, value in zip(slots, expectations, got, strict=True)
            if slot is not None and not _compare_frame(example_of(expectation), value)
        }
    return [compare(*pair, sound) for pair in zip(expectations, got, strict=True)]


def compare(
    expectation: Expectation, got: Value, run: dict[int, Value] | None = None
) -> Comparison:
    match expectation:
        case np.ndarray():  # the commonest
            return _compare_exactly(expectation, got)
        case Unspecified(reason):
            return Comparison(Verdict.UNSPECIFIED, note=reason)
        case OneOf():
            return _compare_readings(expectation, got)
        case Within():
            return _compare_frame(expectation.value, got) or _compare_within(expectation, got)  # type: ignore[arg-type]
        case Satisfies(description, holds, example, facts):
            if mismatch := _compare_frame(example, got):
                return mismatch
            with np.errstate(all="ignore"):
                if holds(run or {0: got}, **facts):
                    return _AGREE
            return Comparison(Verdict.WRONG_VALUE, example, note=f"not true: {description}")
        case UpToZeros() if isinstance(got, list):
            return _compare_exactly(*([*map(_unsigned_zeros, own)] for own in (expectation, got)))
        case _:
            return _compare_exactly(expectation, got)


def _unsigned_zeros(value: Value) -> Value:
    if isinstance(value, np.ndarray) and is_float(value.dtype):
        return np.where(value == 0, np.zeros((), value.dtype), value)
    return value


def _compare_readings(readings: OneOf, got: Value) -> Comparison:
    results = []
    for reading in readings.accepted:
        results.append(compare(reading, got))
        if not results[-1].verdict.is_finding:
            return results[-1]
    for reading in readings.disputed:
        results.append(compare(reading, got))
        if not results[-1].verdict.is_finding:
            note = "this is against the text, but as ONNX's own shape inference or tests have it"
            return Comparison(Verdict.DISPUTED, readings.accepted[0].value, note=note)
    # The reading that the runtime seems to follow says most about what it got wrong.
    return min(results, key=lambda result: _NEARNESS.index(result.verdict))


def _compare_exactly(expected: Value, got: Value) -> Comparison:
    if mismatch := _compare_frame(expected, got):
        return mismatch
    if isinstance(expected, np.ndarray):
        assert isinstance(got, np.ndarray)
        if expected.dtype != STRING and expected.tobytes() == got.tobytes():
            return _AGREE
        return _compare_elements(Within(expected, np.zeros(expected.shape)), got)
    parts: list[tuple[Value, Value]] = []
    if isinstance(expected, list) and isinstance(got, list):
        parts = list(zip(expected, got, strict=True))
    elif isinstance(expected, dict) and isinstance(got, dict):
        parts = [(expected[key], _as_wide_as(expected[key], got[key])) for key in expected]
    verdicts = [_compare_exactly(*part).verdict for part in parts]
    return Comparison(min(verdicts, key=lambda v: v.rank, default=Verdict.AGREE), expected)


def _as_wide_as(expected: Value, got: Value) -> Value:
    """A map's values come as Python's own floats, whatever their type."""
    if isinstance(expected, np.ndarray) and isinstance(got, np.ndarray) and got.dtype == float:
        return got.astype(expected.dtype) if is_float(expected.dtype) else got
    return got


def _compare_frame(expected: Value, got: Value) -> Comparison | None:
    """A difference in anything but the elements."""
    if type(expected) is not type(got) or getattr(expected, "dtype", 0) != getattr(got, "dtype", 0):
        return Comparison(Verdict.WRONG_TYPE, expected)
    if _outline(expected) != _outline(got):
        return Comparison(Verdict.WRONG_SHAPE, expected)
    return None


def _outline(value: Value) -> object:
    if isinstance(value, np.ndarray):
        return value.shape
    return set(value) if isinstance(value, dict) else len(value or ())


def _compare_within(within: Within, got: Array) -> Comparison:
    result = _compare_elements(within, got)
    if result.verdict.is_finding or within.by_nan is None or not within.by_nan.any():
        return result
    dropped = np.asarray(within.by_nan & ~_errors(within.value, got)[1])
    keeps = bool((within.by_nan & ~dropped).any())
    if not dropped.any():
        return Comparison(Verdict.AGREE, keeps_nan=True)
    note = "the text is silent on NaN, but the runtime passes over one here and keeps one elsewhere"
    bound = np.where(within.by_nan, 0, within.bound)
    return Comparison(Verdict.DISPUTED, within.value, bound, dropped, note, keeps, drops_nan=True)


def _compare_elements(within: Within, got: Array) -> Comparison:
    expected, bound, loose = within.value, within.bound, within.loose
    if bound.size and bound.flat[0] == np.inf and bound.min() == np.inf:
        return Comparison(Verdict.UNSPECIFIED, note="no element has a specified value")
    if expected.dtype != STRING and expected.tobytes() == got.tobytes():
        return _AGREE
    if expected.dtype.kind == "f":  # most results pass here, with no NaN or zero to think about
        with np.errstate(all="ignore"):
            distance = np.abs(np.subtract(expected, got, dtype=np.float64))
        if (distance <= bound).all() and bound.all():
            return _AGREE
    error, same = _errors(expected, got)
    for other in within.also:
        other_error, other_same = _errors(other, got)
        error, same = np.minimum(error, other_error), same | other_same
    differs = ~np.where(bound == 0, same, error <= bound)
    if not differs.any():
        return _AGREE
    with np.errstate(over="ignore"):
        slight = (error <= within.multiple * bound) & (bound > 0) & (not is_integer(got.dtype))
    if loose is not None:
        slight |= (error <= loose) & (loose > 0)
    if within.overflow and within.overflow.is_excuse:
        slight |= within.overflow.where & _is_overflowed(got, within.overflow.value)
    verdict = Verdict.WRONG_VALUE if (differs & ~slight).any() else Verdict.IMPRECISE
    is_long = within.multiple < IMPRECISE_MULTIPLE
    return Comparison(verdict, expected, bound, np.asarray(differs), is_of_long_sum=is_long)


def _is_overflowed(got: Array, after: Array) -> Array:
    numbers = widened(got)
    return np.asarray(~np.isfinite(numbers) | (numbers == 0) | (numbers == widened(after)))


def _errors(expected: Array, got: Array) -> tuple[Array, Array]:
    """How far apart each pair is, and whether it is the same down to the sign of zero."""
    if is_complex(expected.dtype):
        real, imaginary = _errors(expected.real, got.real), _errors(expected.imag, got.imag)
        return np.maximum(real[0], imaginary[0]), real[1] & imaginary[1]
    expected, got = widened(expected), widened(got)
    equal = np.asarray(expected == got)
    if is_integer(expected.dtype):
        # Unsigned, so that the distance between the type's two ends does not wrap.
        high, low = np.maximum(expected, got), np.minimum(expected, got)
        return np.asarray(np.subtract(high, low, dtype=np.uint64, casting="unsafe"), float), equal
    if not is_float(expected.dtype):
        return np.where(equal, 0, np.inf), equal
    both_nan = np.isnan(expected) & np.isnan(got)
    with np.errstate(all="ignore"):
        distance = np.abs(expected - got)
    error = np.where(equal | both_nan, 0, np.where(np.isnan(distance), np.inf, distance))
    return error, both_nan | (equal & (np.signbit(expected) == np.signbit(got)))
