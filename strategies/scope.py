"""An operator's cases, narrowed to some dtypes and opsets, and built from choices."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from opdiff.core.case import Case, Origin
from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, DType, PrecisionProfile, dtype_name, parse_dtype
from opdiff.core.errors import OpdiffError
from opdiff.core.values import Array
from opdiff.operators.registry import Operator, operator_names, operators, parse_operator
from opdiff.operators.schemas import FIRST_COMMON_OPSET, NEWEST_OPSET, opsets_by_version, schema_of
from opdiff.oracles.trace import traces_of
from opdiff.oracles.validity import is_valid
from opdiff.strategies.choices import Choices, Source
from opdiff.strategies.constraints import UNCONSTRAINED, Constraints
from opdiff.strategies.draft import Draft, dtype_odds
from opdiff.strategies.encoding import Encoding
from opdiff.strategies.features import (
    SYMBOLIC,
    UNNAMED,
    features_of,
    node_features,
    redeclare,
    with_dependents,
)
from opdiff.strategies.fitting import Attempt, find_anchor, fitted
from opdiff.strategies.like.examples import Example
from opdiff.strategies.like.neighbours import draw_like, like_odds
from opdiff.strategies.mistakes import MISTAKE, Mistakes

Values = Mapping[str, Any]
SIGNATURE = ("version", "dtype", "opset")
# The choices of a case that is one bare, valid node, run once.
PLAIN = {"inside": None, "second run": None, "threads": 1, MISTAKE: None}
MOST_RUNS, _MORE_RUNS = 5, (0, 0, 0, 0, 1, 2, 3, 3)
_TRIES = 24  # to find a mistake
_QUICK = PrecisionProfile(first_look=True)


@dataclass(frozen=True)
class Scope:
    op: str
    dtypes: frozenset[str] = frozenset()  # empty for all
    opsets: frozenset[int] = frozenset()
    constraints: Constraints = UNCONSTRAINED
    like: tuple[Example, ...] = ()  # a model's nodes, which most cases are drawn around
    mistaken: bool = False  # each case has one mistake, if it leaves room for any

    @property
    def operator(self) -> Operator:
        return operators()[self.op]

    @cached_property
    def _menus(self) -> dict[int, tuple[dict[str, int], dict[int, int]]]:
        """The odds of each dtype and opset, by version, simplest first."""
        menus = {}
        versions = self.operator.versions
        for version in sorted(versions, key=lambda v: _unusual_last(versions[v][-1])):
            dtypes = dtype_odds(self._allowed(self.operator.dtypes(version)))
            opsets = [o for o in versions[version] if not self.opsets or o in self.opsets]
            opsets.sort(key=_unusual_last)
            if dtypes and opsets:
                telling = {opsets[0], *schema_of(self.op, version).body_opsets}
                menus[version] = dtypes, {o: len(opsets) if o in telling else 1 for o in opsets}
                menus[version] = like_odds(self.like, *menus[version])
        return menus

    @cached_property
    def _version_odds(self) -> dict[int, int]:
        if own := {node.version for node in self.like} & self._menus.keys():
            return {version: int(version in own) for version in self._menus}
        newest = sorted(self._menus)[-2:]  # these have the most attributes to get wrong
        common = [v for v, menu in self._menus.items() if max(menu[1]) >= FIRST_COMMON_OPSET]
        return {v: 5 if v in newest else 2 if v in common else 1 for v in self._menus}

    @property
    def is_empty(self) -> bool:
        if not (self.operator.generate and self._menus):
            return True
        if self.mistaken and not _has_mistakes(self.op):
            return True
        return not (self.constraints.is_free or self._anchor)

    @cached_property
    def _anchor(self) -> Attempt | None:
        # If its simplest case has a subgraph, so have all, and a search would be in vain.
        is_hopeless = self.constraints.without & node_features(
            self._written(Choices({})).model.graph.node
        )
        return None if is_hopeless else find_anchor(self._attempt)

    def without(self, features: Iterable[str]) -> "Scope":
        """Leaves these out too, but for any that the operator cannot do without."""
        scope = self
        for feature in sorted(features):
            without = with_dependents(scope.constraints.without | {feature})
            narrower = replace(scope, constraints=replace(scope.constraints, without=without))
            scope = scope if narrower.is_empty else narrower
        return scope

    def signature(self, choices: Choices) -> dict[str, Any]:
        """The first three choices of every case: the ones that decide if a runtime has a kernel."""
        version = choices.pick("version", self._version_odds)
        dtypes, opsets = self._menus[version]
        return {
            "version": version,
            "dtype": choices.pick("dtype", dtypes),
            "opset": choices.pick("opset", opsets),
        }

    def signature_near(self, opset: int) -> dict[str, Any]:
        """The simplest, but of the nearest opset."""
        pairs = ((version, own) for version, menu in self._menus.items() for own in menu[1])
        version, nearest = min(pairs, key=lambda pair: abs(pair[1] - opset))
        return self.signature(Choices({"version": version, "opset": nearest}))

    def has(self, version: int, dtype: str) -> bool:
        return version in self._menus and dtype in self._menus[version][0]

    def draft(
        self, choices: Choices, handed: Mapping[str, Array] | None = None, *, small: bool = False
    ) -> Draft:
        """The bare node. `handed` holds existing operands, by the generator's names for them."""
        if not self.constraints.is_free:
            choices.constraints = self.constraints
        signature = self.signature(choices)
        schema = schema_of(self.op, signature["version"])
        draft = Draft(
            self.op, choices, schema, DTYPES[signature["dtype"]], self._allowed, handed or {}, small
        )
        generate = self.operator.generate
        assert generate
        with np.errstate(all="ignore"):
            if not (self.like and draw_like(draft, self.like, signature["opset"])):
                generate(draft)
        if not draft.results:
            raise ValueError("the generator made no output; call `output` for each")
        while draft.operands and draft.operands[-1] is None:
            draft.operands.pop()
        return draft

    def build(self, given: Values, source: Source | None = None) -> Case:
        return self.build_from(Choices(given, source))

    def build_from(self, choices: Choices) -> Case:
        if self.constraints.is_free:
            return self._written(choices)
        drawn = self._attempt(choices)
        assert self._anchor
        return fitted(self._attempt, drawn, self._anchor) if drawn.distance else drawn.case

    def _attempt(self, choices: Choices) -> Attempt:
        case, asked = self._written(choices), self.constraints
        needs_shapes = {SYMBOLIC, UNNAMED} <= asked.without
        traces = traces_of(case, _QUICK) if asked.limits_nodes or needs_shapes else ()
        if asked.without & {SYMBOLIC, UNNAMED}:
            redeclare(case, asked.without, traces)
        steps = [step for trace in traces for step in trace.steps if step.op == self.op]
        lacking = (
            asked.allowed.keys()
            - schema_of(self.op, choices.made["version"].value).attributes.keys()
        )
        distance = len(asked.without & features_of(case)) + 1000 * len(lacking)
        # Where ONNX's shape inference is wrong, its checker refuses the right lengths.
        distance += needs_shapes and not (case.mistake or is_valid(case.model))
        return Attempt(case, distance + max(map(asked.distance, steps), default=0))

    def _written(self, choices: Choices) -> Case:
        draft = self.draft(choices, small=self.mistaken)
        opset = choices.made["opset"].value
        if self.mistaken:
            with np.errstate(all="ignore"):
                Mistakes(draft, opset).make_one()
        encoding = Encoding(self.operator.id, draft, opset)
        drafts, second_run = [draft], dict[str, Any]()
        for options in _later_runs(choices) if encoding.has_inputs and not self.mistaken else ():
            values = {name: choice.value for name, choice in choices.made.items()}
            for changes in options:
                if encoding.can_run(again := self.draft(Choices(values | changes))):
                    drafts, second_run = [*drafts, again], second_run or changes
                    break
        sizes = tuple([o.size for run in drafts for o in run.operands if o]) or (0,)
        large = max(sizes) >= 1024
        threads = choices.pick("threads", {1: 1, 4: 1} if large else {1: 49, 4: 1})
        origin = Origin(self, choices.made, sizes, second_run)
        runs = tuple(map(encoding.inputs, drafts))
        return Case(encoding.model(drafts), runs, threads, origin=origin, mistake=draft.mistake)

    def _allowed(self, dtypes: Sequence[DType]) -> Sequence[DType]:
        return [d for d in dtypes if dtype_name(d) in self.dtypes] if self.dtypes else dtypes


@cache
def _has_mistakes(op: str) -> bool:
    """An operator such as Relu takes any shape and any value."""
    scope = Scope(op, mistaken=True)
    return any(scope.build({}, random.Random(n).randrange).mistake for n in range(_TRIES))


def _unusual_last(opset: int) -> int:
    """An opset that most runtimes lack makes a poor reproducer."""
    return opset if opset >= FIRST_COMMON_OPSET else 1000 - opset


def _later_runs(choices: Choices) -> list[list[dict[str, Any]]]:
    """For each further run on the same session, how it should differ, in order of preference."""
    rerun = choices.pick("second run", {None: 86, "new values": 6, "longer": 5, "shorter": 3})
    if rerun is None:
        return []
    seed = choices.made["seed"].value
    sizes = [name for name, choice in choices.made.items() if choice.role is Role.SIZE]
    resizings: list[dict[str, Any]] = [{}] * (MOST_RUNS - 1)
    if rerun != "new values" and sizes:
        resized = choices.pick("second run axis", dict.fromkeys(sizes, 1))
        length = choices.made[resized].value
        longer, shorter = length + 1, length // 2
        # It comes back to a shape that the session has seen, and then outgrows all its buffers.
        first, other = (longer, shorter) if rerun == "longer" else (shorter, longer)
        resizings = [{resized: n} for n in (first, length, length + 5, other)]
    count = 1 + choices.integer("runs after the second", 0, MOST_RUNS - 2, _MORE_RUNS)
    seeds = ({"seed": seed ^ run} for run in range(1, count + 1))
    return [[new | resizing, new] for new, resizing in zip(seeds, resizings, strict=False)]


def _require_whole(operator: Operator) -> None:
    parts = {
        "schema; is its domain or its `declare` missing?": opsets_by_version(operator.id),
        "oracle; is its name the same in `@oracle`?": operator.compute,
        "generator; is its name the same in `@generator`?": operator.generate,
    }
    if missing := next((part for part, is_there in parts.items() if not is_there), None):
        raise OpdiffError(f"{operator.id} has no {missing}")


def scopes(
    ops: Iterable[str],
    dtypes: Iterable[str],
    opsets: Iterable[int],
    constraints: Constraints = UNCONSTRAINED,
    *,
    mistaken: bool = False,
) -> list[Scope]:
    """The scope of each operator that has cases under a user's filters."""
    names = list(dict.fromkeys(map(parse_operator, ops))) or operator_names()
    for operator in map(operators().__getitem__, names):
        _require_whole(operator)
    wanted = frozenset(dtype_name(parse_dtype(name)) for name in dtypes)
    numbers = frozenset(opsets)
    everything = [Scope(op, wanted, numbers, constraints, mistaken=mistaken) for op in names]
    if unknown := [opset for opset in numbers if not 1 <= opset <= NEWEST_OPSET]:
        raise OpdiffError(f"there is no opset {min(unknown)}: they go from 1 to {NEWEST_OPSET}")
    found = [scope for scope in everything if not scope.is_empty]
    if not found and mistaken and not any(map(_has_mistakes, names)):
        raise OpdiffError(f"nothing to test: {', '.join(names)} leaves no room for a mistake")
    if not found and not all(Scope(op, wanted, numbers).is_empty for op in names):
        raise OpdiffError(f"nothing to test: no case of {', '.join(names)} was found {constraints}")
    if not found:
        filters = [f"dtype {' or '.join(sorted(wanted))}"] if wanted else []
        if numbers:
            filters.append(f"opset {' or '.join(map(str, sorted(numbers)))}")
        lack = " and ".join(filters) or "an oracle; see its `newest`"
        listed = ", ".join(names) if len(names) < len(operator_names()) else "any operator"
        raise OpdiffError(f"nothing to test: no version of {listed} has {lack}")
    return found
