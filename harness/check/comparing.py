"""Compares two sides on one sample, once the oracles have judged each by itself."""

import math
from collections.abc import Mapping
from functools import cached_property

import numpy as np
from onnx import NodeProto

from opdiff.check.distance import distance, relative_error, size_ratio
from opdiff.check.matching import LEAST_LIKENESS, likeness, matches
from opdiff.check.model import name_of
from opdiff.check.side import Run
from opdiff.core.dtypes import is_float
from opdiff.core.nodes import needed, reads
from opdiff.findings.comparison import Comparison, Distance, NodeError, Parting, Side, merged
from opdiff.oracles.conversions import is_a_product, rounding_errors, size_of_terms

# Even two float32 models part by more than their roundings, if one has a GELU by tanh.
_LEAST_TOLERANCE, _MOST_TOLERANCE = 0.01, 0.5
_MOST_RATIO = 1.3  # noise as large as the most tolerance makes a value 1.12 times as large
_GROWTH = 100  # no sound kernel makes the distance of its inputs so much larger
_SAME_FAULT = 1e-3
_FEWEST_VALUES = 16  # the size of fewer is chance
_LISTED = 8


class Comparer:
    """`inputs` and `outputs` have the other side's name for each of this one's."""

    def __init__(
        self, ours: Run, theirs: Run, inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> None:
        self._ours, self._theirs, self._outputs = ours, theirs, outputs
        self._matches = matches(ours.state, theirs.state, inputs)
        self._counterparts = {name: counterpart.name for name, counterpart in self._matches.items()}
        self._nodes = ours.state.done
        self._by_chance = set(ours.state.random)
        for node in self._nodes:
            if not self._by_chance.isdisjoint(reads(node)):
                self._by_chance.update(node.output)
        self._errors = {
            name: relative_error(match.ours, match.theirs)
            for name, match in self._matches.items()
            if name not in inputs and name not in self._by_chance
        }

    def add_to(self, record: Comparison, tolerance: float | None) -> None:
        outputs = [
            self._distance(name, tolerance, record.of_models)
            for name, counterpart in self._outputs.items()
            if name in self._ours.outputs and counterpart in self._theirs.outputs
        ]
        for each in outputs:
            if each.output in self._by_chance and not each.is_within:
                record.not_done.append(f"the output {each.output!r} depends on a random node")
                each.tolerance = None
        far = [each.output for each in outputs if not each.is_within]
        parting = self._where_a_side_is_wrong(record.of_models)
        record.holds_scales = tolerance is None
        if record.of_models:
            # A slight fault of the runtime must not hide where the models themselves differ.
            is_clear = parting and parting.error > self._explained_at(parting.node.output)
            found = [parting if is_clear else None, self._where_a_scale_is_off(far)]
            found.append(self._where_values_part(far))
            place = [name_of(node) for node in self._nodes].index
            parting = min(filter(None, found), key=lambda each: place(each.node), default=parting)
        worst_before = max((each.relative for each in record.outputs), default=-1)
        record.outputs, record.parting = merged(record.outputs, outputs), record.parting or parting
        if max((each.relative for each in outputs), default=0) > worst_before:
            errors = sorted(self._node_errors.values(), key=lambda each: each.error)
            by_depth = {each.depth: each for each in errors}
            adding = sorted((e for e in errors if e.added > 0), key=lambda each: -each.added)
            record.matched, record.add_most = len(self._errors), adding[:_LISTED]
            record.by_depth = [by_depth[depth] for depth in sorted(by_depth)]

    def _distance(self, name: str, tolerance: float | None, of_models: bool) -> Distance:
        counterpart = self._outputs[name]
        found = distance(name, self._ours.outputs[name], self._theirs.outputs[counterpart])
        # Two runtimes need no tolerance, since each node of each was held to its own bound.
        if tolerance is None and of_models:
            explained = self._explained(name, counterpart) * self._cancellation(name, counterpart)
            tolerance = float(f"{explained:.2g}")
        found.tolerance = tolerance
        return found

    def _cancellation(self, name: str, counterpart: str) -> float:
        """A few results may be near 0 by chance, and their errors are then no smaller."""
        value = self._theirs.outputs[counterpart]
        if not (isinstance(value, np.ndarray) and is_float(value.dtype)):
            return 1
        size = np.linalg.norm(value.astype(float)) if value.size < _FEWEST_VALUES else 0
        sides = ((self._ours.state, name), (self._theirs.state, counterpart))
        terms = max(size_of_terms(s.done, s.values, own) for s, own in sides) if size else 0
        return float(terms / size) if size < terms < math.inf else 1

    @cached_property
    def _roundings(self) -> list[dict[str, float]]:
        states = (self._ours.state, self._theirs.state)
        return [rounding_errors(s.done, s.values, s.model.constants) for s in states]

    def _explained(self, name: str, counterpart: str) -> float:
        ours, theirs = self._roundings
        error = math.hypot(ours.get(name, 0), theirs.get(counterpart, 0))
        return min(max(error, _LEAST_TOLERANCE), _MOST_TOLERANCE)

    def _explained_at(self, name: str) -> float:
        return self._explained(name, self._counterparts.get(name, name))

    @cached_property
    def _node_errors(self) -> dict[str, NodeError]:
        depths = dict.fromkeys(self._ours.state.feeds, 0)
        carried, found = dict[str, float](), {}
        for node in self._nodes:
            if not (varying := [name for name in reads(node) if name in depths]):
                continue
            depth = 1 + max(depths[name] for name in varying)
            before = max(carried.get(name, 0) for name in varying)
            for name in node.output:
                depths[name], carried[name] = depth, self._errors.get(name, before)
                if (error := self._errors.get(name)) is not None:
                    own = name_of(node)
                    found[name] = NodeError(
                        node=own, depth=depth, error=error, added=error - before
                    )
        return found

    def _where_a_side_is_wrong(self, of_models: bool) -> Parting | None:
        ours, theirs = self._ours, self._theirs
        for node in self._nodes:
            own = [self._node_errors[name] for name in node.output if name in self._node_errors]
            error = max((each.error for each in own), default=0)
            counterparts = [self._counterparts.get(name, name) for name in node.output]
            are_wrong = (
                not ours.wrong.isdisjoint(node.output),
                not theirs.wrong.isdisjoint(counterparts),
            )
            right: Side
            if all(are_wrong) and self._have_one_fault(node):
                continue
            if any(are_wrong):
                right = "neither" if all(are_wrong) else "other" if are_wrong[0] else "this"
            elif not of_models and self._is_unjudged(node) and any(map(_is_a_leap, own)):
                right = "unknown"
            else:
                continue
            return Parting(node=name_of(node), right=right, error=error)
        return None

    def _have_one_fault(self, node: NodeProto) -> bool:
        ours, theirs = self._ours.state.values, self._theirs.state.values
        names = [(name, self._counterparts.get(name, name)) for name in node.output if name]
        apart = (
            distance(name, ours.get(name), theirs.get(counterpart)) for name, counterpart in names
        )
        return all(not each.problem and each.relative <= _SAME_FAULT for each in apart)

    def _is_unjudged(self, node: NodeProto) -> bool:
        return not (self._ours.unjudged | self._theirs.unjudged).isdisjoint(node.output)

    def _where_a_scale_is_off(self, far: list[str]) -> Parting | None:
        """In a deep model, the noise of 8 bits can hide that from the outputs' distance."""
        for node in self._nodes:
            for name in self._errors.keys() & {*node.output}:
                counterpart = self._matches[name]
                if not (counterpart.is_scaled and (counterpart.is_named or far)):
                    continue
                ours, theirs = counterpart.ours, counterpart.theirs
                ratio = size_ratio(theirs, ours)
                is_off = ours.size >= _FEWEST_VALUES and max(ratio, 1 / ratio) > _MOST_RATIO
                if is_off and likeness(ours, theirs) > LEAST_LIKENESS:
                    return self._parting(node, name).model_copy(update={"ratio": ratio})
        return None

    def _where_values_part(self, outputs: list[str]) -> Parting | None:
        """Looks back from the outputs, so that a false match of two values is passed over."""
        parted = {n for n, e in self._errors.items() if e > self._explained_at(n)}
        unsound = [n for n in self._nodes if parted >= self._errors.keys() & {*n.output}]
        # A product with one name in both is no false match, even if a later node hides its error.
        starts = {n.output[0] for n in needed(unsound, outputs)[0]}
        starts |= {
            n.output[0] for n in needed(self._nodes, outputs)[0] if self._is_a_named_product(n)
        }
        for node in (n for n in self._nodes if n.output[0] in starts):
            if name := next((n for n in node.output if n in parted or n in outputs), None):
                return self._parting(node, name)
        return None

    def _is_a_named_product(self, node: NodeProto) -> bool:
        match = self._matches.get(node.output[0])
        is_telling = match and match.is_named and match.ours.size >= _FEWEST_VALUES
        return bool(is_telling) and is_a_product(node)

    def _parting(self, node: NodeProto, name: str) -> Parting:
        unmatched = [n for n in self._nodes if self._errors.keys().isdisjoint(n.output)]
        before = [n for n in needed(unmatched, reads(node))[0] if n.op_type != "Constant"]
        counterpart = self._counterparts.get(name) or self._outputs[name]
        maker = next((n for n in self._theirs.state.done if counterpart in n.output), None)
        return Parting(
            node=name_of(node),
            right="unknown" if self._is_unjudged(node) else "both",
            error=self._errors.get(name, 0),
            other_node=name_of(maker) if maker else None,
            by_way_of=list(map(name_of, before[-_LISTED:])),
        )


def _is_a_leap(found: NodeError) -> bool:
    return found.error > max(_LEAST_TOLERANCE, _GROWTH * (found.error - found.added))
