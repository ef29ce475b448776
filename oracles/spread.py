"""What a graph's outputs may be, when each of its nodes may be off by its own bound.

The graph is evaluated again and again with every rounded value moved about, and an output may be
off by a multiple of how far it then strays. What is exact all the way stays exact.
"""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto

from opdiff.core.dtypes import dtype_of, float_info, integer_range, is_float, is_integer
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import (
    Expectation,
    Inexact,
    OneOf,
    Satisfies,
    Unspecified,
    UpToZeros,
    Within,
    example_of,
    settled,
)
from opdiff.core.nodes import subgraphs
from opdiff.core.values import Array, Value, widened
from opdiff.core.verdict import IMPRECISE_MULTIPLE
from opdiff.operators import OpId, Step
from opdiff.operators.schemas import Schema
from opdiff.oracles.bounds import ANY_ZERO, precision_of, working_precision
from opdiff.oracles.evaluate import Evaluator, Trace

# How many times a graph is evaluated again to find its bounds: for a first verdict, a counted one,
# one that is worth shrinking, and one that is reported. More gives wider bounds.
GLANCE, USUAL, CAREFUL, THOROUGH = 2, 8, 24, 96
LOST = 1e299  # an error that leaves nothing of a value
_MARGIN = 3  # times the spread
_AMPLITUDES = (1, 4, 2)  # times a node's bound, for each pair of samples in turn
_RING = {"Add": operator.add, "Sub": operator.sub, "Mul": operator.mul}
_CASTS = ("Cast", "CastLike")
_FOLDED_INTO = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization")
_OPEN = Unspecified("a node is fed a value that the specification leaves open")


class Spread:
    def __init__(self, model: ModelProto, trace: Trace) -> None:
        self._model, self._trace = model, trace
        self._names = [info.name for info in model.graph.output]
        self._taken, self._coarse_taken, self._rounds = 0, 0, False
        self._noise: dict[str, Array] = {}  # how far each value has strayed so far
        self._unsteady: set[str] = set()  # values whose very shape is in doubt
        self._coarse: dict[str, Array] = {}  # the same, if each code may be the next one

    @cached_property
    def steps(self) -> dict[str, Step]:
        """Those of the top graph, by their first output, that have no subgraph to look into."""
        plain = (s for s in self._trace.steps if not s.inside and not subgraphs(s.node))
        return {step.node.output[0]: step for step in plain}

    def outputs(self, samples: int) -> list[Expectation]:
        """After at least this many samples. More of them only ever widen the bounds."""
        while self._taken < samples and (self._rounds or not self._taken):
            pair, mirrored = divmod(self._taken, 2)
            # Chance seldom hits a zero, a tie or an equality, so every fourth pair aims for them.
            sample = _Sample(self, pair, mirrored, snaps=pair % 4 == 3 and bool(mirrored))
            self._note(sample.values(), self._noise)
            self._rounds |= sample.has_moved
            self._taken += 1
        is_quantized = samples > 2 and any(s.op == "QuantizeLinear" for s in self._trace.steps)
        while is_quantized and self._coarse_taken < max(4, samples // 3):
            sample = _Sample(self, *divmod(self._coarse_taken, 2), coarse=True)
            self._note(sample.values(), self._coarse)
            self._coarse_taken += 1
        return list(map(self._expectation, self._names))

    def _note(self, values: dict[str, Expectation] | None, noise: dict[str, Array]) -> None:
        # The first two samples are most often the last, and only the later ones look inside.
        for name in self._names if self._taken < 2 else self._trace.values:
            nominal = self._trace.values[name]
            if values is None:  # a step that flipped has made an index or a shape invalid
                self._unsteady.add(name)
            elif (moved := example_of(values[name])) is not example_of(nominal):
                distance = _distance(example_of(nominal), moved)
                if distance is None and noise is self._noise:
                    self._unsteady.add(name)
                elif distance is not None and (name in noise or distance.any()):
                    noise[name] = np.maximum(noise.get(name, 0), distance)

    def _expectation(self, name: str) -> Expectation:
        own = self._trace.values[name]
        if name in self._unsteady:
            return _OPEN
        is_steady = name not in self._noise and name not in self._coarse
        dtype = getattr(example_of(own), "dtype", None)
        # Ruling graph-zero-sign: even an exact float gets the least of bounds.
        if is_steady and isinstance(own, list):
            return UpToZeros(own)
        if is_steady and (isinstance(own, Satisfies) or dtype is None or not is_float(dtype)):
            return framed(own)
        if is_steady and isinstance(own, OneOf):
            accepted, disputed = (list(map(_any_zero, r)) for r in (own.accepted, own.disputed))
            return OneOf(accepted, disputed, own.may_refuse)
        within = own.accepted[0] if isinstance(own, OneOf) else own
        value, noise = np.asarray(example_of(own)), self._noise.get(name, np.zeros(()))
        if not isinstance(within, Within):
            within = Within(value, np.zeros(()))
        with np.errstate(all="ignore"):
            # A step that flips moves an integer by just so much.
            strayed = _MARGIN * noise + ANY_ZERO if is_float(value.dtype) else 2 * noise - 1
            bound = np.maximum(strayed, within.bound)
            loose = 2 * self._coarse.get(name, np.zeros(()))
        loose = loose if within.loose is None else np.maximum(loose, within.loose)
        return replace(within, value=value, bound=bound, loose=loose, by_nan=None)


def _any_zero(reading: Within) -> Within:
    return replace(reading, bound=np.maximum(reading.bound, ANY_ZERO), by_nan=None)


def framed(expectation: Expectation) -> Expectation:
    """A predicate is about one node's outputs, so of a graph's only the type and shape are held.

    What one kernel makes of NaN is no matter for a graph either.
    """
    if isinstance(expectation, Satisfies):
        return Within(expectation.example, np.array(np.inf))
    if isinstance(expectation, OneOf):
        return replace(
            expectation, accepted=[replace(r, by_nan=None) for r in expectation.accepted]
        )
    return replace(expectation, by_nan=None) if isinstance(expectation, Within) else expectation


def _distance(nominal: Value, other: Value) -> Array | None:
    """None if the two differ in more than their elements."""
    if not isinstance(nominal, np.ndarray) or not isinstance(other, np.ndarray):
        if isinstance(nominal, list) and isinstance(other, list) and len(nominal) == len(other):
            parts = map(_distance, nominal, other)
            return np.zeros(()) if all(p is not None and not p.any() for p in parts) else None
        return np.zeros(()) if nominal is other else None
    if nominal.shape != other.shape:
        return None
    if not (is_float(nominal.dtype) or is_integer(nominal.dtype)):
        return np.where(nominal == other, 0, np.inf)
    a, b = nominal.astype(np.float64), other.astype(np.float64)
    with np.errstate(all="ignore"):
        distance = np.asarray(np.abs(a - b))
    if np.isnan(distance).any():
        same = (a == b) | (np.isnan(a) & np.isnan(b))
        return np.where(same, 0, np.where(np.isnan(distance), np.inf, distance))
    return distance


class _Sample(Evaluator):
    """One evaluation. A value is moved afresh for each node that reads it, as copies may differ."""

    def __init__(
        self,
        spread: Spread,
        pair: int,
        mirrored: int,
        *,
        snaps: bool = False,
        coarse: bool = False,
    ) -> None:
        super().__init__(spread._model, spread._trace.profile, spread._trace.stand_in)
        self._model, self._trace, self._noise = spread._model, spread._trace, spread._noise
        self._rng, self._steps = np.random.default_rng(pair), spread.steps
        self._sign, self._amplitude = (-1) ** mirrored, _AMPLITUDES[pair % len(_AMPLITUDES)]
        self._snaps, self._coarse, self.has_moved = snaps, coarse, False
        # By the identity of a cast's loosened result: that, to keep it alive, and the plain one.
        self._from_casts: dict[int, tuple[Expectation, Expectation]] = {}

    def attributes(
        self, op: OpId, node: NodeProto, schema: Schema, inputs: list[Expectation]
    ) -> dict[str, Any]:
        """The trace has checked the node, and read those of most."""
        step = self._steps.get(node.output[0])
        return (
            step.attributes
            if step and step.node is node
            else super().attributes(op, node, schema, inputs)
        )

    def values(self) -> dict[str, Expectation] | None:
        graph = self._model.graph
        try:
            values = self.follow(graph.node, self._trace.values).values
        except (InvalidCase, NoOracle):
            return None
        with np.errstate(all="ignore"):
            return values | {info.name: self._moved(values[info.name]) for info in graph.output}

    def known(self, value: Expectation) -> Any:
        return super().known(self._moved(value))

    def node(
        self,
        node: NodeProto,
        graph: GraphProto,
        inputs: list[Expectation],
        values: dict[str, Expectation],
        inside: tuple[str, ...],
    ) -> list[Expectation]:
        op = OpId.of(node)
        if op in _CASTS and _keeps_its_type(node, inputs):
            return inputs[:1]
        if op in _CASTS:  # ruling kept-in-float32: a cast sees what another cast has rounded
            inputs = [self._from_casts.get(id(value), (None, value))[1] for value in inputs]
        if op in _FOLDED_INTO:
            inputs = [inputs[0], *map(self._refolded, inputs[1:])]
        if self._snaps:
            inputs = list(map(self._snap, node.input, inputs))
        step = None if inside else self._steps.get(node.output[0])
        # What is handed on unrounded may be rounded later, and for one reader alone.
        is_wide = any(isinstance(x, Within) and x.bound.any() for x in inputs)
        if step and all(map(operator.is_, map(_if_exact, inputs), step.inputs)):
            results = step.outputs  # nothing before it has moved
        else:
            results = super().node(node, graph, inputs, values, inside)
            is_wide |= step is not None
        if op in ("Identity", "If", "Loop"):
            return results
        if self._coarse and op == "QuantizeLinear":
            is_rounded = node.input[0] in self._noise or isinstance(inputs[0], Within)
            maker = self._steps.get(node.input[0])
            is_fused = not maker or maker.op != "DequantizeLinear"
            return [_by_one_step(results[0])] if is_rounded and is_fused else results
        loosened = [self._loosened(op, inputs, result, is_wide) for result in results]
        if op in _CASTS:
            self._from_casts[id(loosened[0])] = loosened[0], results[0]
        return loosened

    def _loosened(
        self, op: str, inputs: Sequence[Expectation], result: Expectation, is_wide: bool
    ) -> Expectation:
        """Rewriting may round elsewhere or not at all, so a correctly rounded result moves too."""
        if isinstance(result, OneOf):
            readings = [*result.accepted, *result.disputed]
            result = readings[self._rng.integers(len(readings))]
            self.has_moved |= len(readings) > 1
        if op in _CASTS and isinstance(value := example_of(result), np.ndarray):
            source = np.asarray(example_of(inputs[0]))
            if self._is_kept_wider(value) and source.dtype != object:
                overflow = np.isinf(widened(value)) & np.isfinite(widened(source))
                last_place = _last_place(value) * (is_wide | (widened(value) != widened(source)))
                return Within(value, np.where(overflow, np.inf, last_place))
        if not isinstance(result, Within) or result.loose is None:
            return self._rounded_late(result) if is_wide else result
        value, loose = result.value, result.loose
        if not is_float(value.dtype):
            return result
        reach = np.where(loose < LOST, loose / IMPRECISE_MULTIPLE, np.inf)
        reach = np.where(result.overflow.where, np.inf, reach) if result.overflow else reach
        if op in _RING and not any(isinstance(_if_exact(x), Inexact) for x in inputs):
            a, b = (widened(np.asarray(example_of(x))).astype(np.longdouble) for x in inputs)
            exact = _RING[op](a, b) == widened(value)
            reach = np.where(exact, 0, np.where(np.isinf(value), np.inf, reach))
        elif self._is_kept_wider(value):
            reach = np.where(np.isinf(widened(value)), np.inf, reach)
        return replace(result, bound=np.maximum(result.bound, reach))

    def _rounded_late(self, result: Expectation) -> Expectation:
        own = result if isinstance(result, Within) else None
        value = own.value if own else result
        if not isinstance(value, np.ndarray) or not self._is_kept_wider(value):
            return result
        bound = np.maximum(_last_place(value) * (value != 0), own.bound if own else 0)
        return Within(value, bound, also=own.also if own else ())

    def _refolded(self, weights: Expectation) -> Expectation:
        """Ruling folded-weights: with a factor folded in, narrow weights are rounded again."""
        if isinstance(weights, np.ndarray) and self._is_kept_wider(weights):
            return Within(weights, _last_place(weights) * (weights != 0))
        return weights

    def _is_kept_wider(self, value: Array) -> bool:
        if not is_float(value.dtype):
            return False
        return working_precision(self.profile, value.dtype).unit < precision_of(value.dtype).unit

    def _moved(self, expectation: Expectation) -> Expectation:
        if isinstance(expectation, Satisfies):
            return _OPEN
        if not isinstance(expectation, Within):
            return expectation
        value, bound, rng = expectation.value, expectation.bound, self._rng
        self.has_moved |= bool(expectation.also or bound.any())
        for other in expectation.also:
            value = np.where(self._sign * rng.uniform(-1, 1, value.shape) > 0, other, value)
        if not bound.any():
            return value
        if np.isinf(bound).any():
            return _OPEN
        share = rng.uniform(-1, 1, value.shape) * self._sign
        if is_integer(value.dtype):
            step = np.rint(np.sign(share) * np.floor(bound))
            low, high = integer_range(value.dtype)
            inside = (value + step >= low) & (value + step <= high)
            return np.asarray(
                value + np.where(inside, step, 0).astype(np.int64).astype(value.dtype)
            )
        if not is_float(value.dtype):
            return value
        # A narrow type's bound is its own last place, which is far more than arithmetic adds.
        amplitude = 1 if self._is_kept_wider(value) else self._amplitude
        step = (np.copysign(0.6, share) + share) * (bound * amplitude * (not self._snaps))
        largest, number = float(float_info(value.dtype).max), value.astype(np.float64)
        moved = np.clip(number + step, -largest, largest)
        return np.where(np.isfinite(number) & (bound > 0), moved, number).astype(value.dtype)

    def _snap(self, name: str, expectation: Expectation) -> Expectation:
        """To the roundest number within its noise."""
        value, noise = example_of(expectation), self._noise.get(name, np.zeros(()))
        if not isinstance(value, np.ndarray) or not is_float(value.dtype):
            return expectation
        is_exact = name not in self._noise and not isinstance(expectation, Within)
        if is_exact or noise.shape not in ((), value.shape):
            return expectation
        noise = noise + (expectation.bound if isinstance(expectation, Within) else 0)
        grid = np.ldexp(1.0, np.frexp(noise)[1])
        snapped = np.rint(value.astype(np.float64) / grid) * grid
        return np.where((noise > 0) & np.isfinite(snapped), snapped, value).astype(value.dtype)


def _keeps_its_type(cast: NodeProto, inputs: Sequence[Expectation]) -> bool:
    source, *like = (getattr(example_of(value), "dtype", None) for value in inputs)
    targets = like or [dtype_of(a.i) for a in cast.attribute if a.name == "to"]
    return source is not None and is_float(source) and source.itemsize > 1 and targets == [source]


def _if_exact(expectation: Expectation) -> Expectation:
    return settled(expectation) if isinstance(expectation, Within) else expectation


def _last_place(value: Array) -> Array:
    precision, size = precision_of(value.dtype), np.abs(widened(value))
    return np.where(np.isfinite(size), 2 * precision.unit * size + precision.underflow, 0)


def _by_one_step(quantized: Expectation) -> Expectation:
    """Ruling fused-quantization: the next code up or down is imprecise, not wrong."""
    if isinstance(quantized, Within) and is_integer(quantized.value.dtype):
        return Within(quantized.value, np.maximum(quantized.bound, 1))
    return quantized
