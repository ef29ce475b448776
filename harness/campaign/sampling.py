"""Draws a campaign's cases, mostly where the backend has kernels."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain

from opdiff.backends.worker.adapter import HARMLESS_OPERATORS, OFF
from opdiff.campaign.unit import Probes
from opdiff.core.case import Case
from opdiff.core.choice import Role
from opdiff.core.dtypes import DType, dtype_name
from opdiff.judge.judge import Judgement, judge
from opdiff.judge.runner import Runner
from opdiff.operators.schemas import schema_of
from opdiff.strategies.choices import Choices, Source
from opdiff.strategies.drawn_choices import DrawnChoices, RandomDraws
from opdiff.strategies.features import SYMBOLIC, UNNAMED
from opdiff.strategies.graph.builder import schema_at
from opdiff.strategies.graph.cuttings import Cutting
from opdiff.strategies.graph.finish import finished
from opdiff.strategies.graph.mutants import mutant
from opdiff.strategies.graph.rng import Rng
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.layers.blocks import has_blocks
from opdiff.strategies.layers.drawing import layer_case
from opdiff.strategies.layers.families import FAMILIES
from opdiff.strategies.scope import PLAIN, Scope, Values
from opdiff.strategies.simpler.choices import unsimple

# A probe can be wrong, and the report should show what is unsupported, so some cases ignore it.
_SHARE_UNPROBED = 0.08
_MOST_REDRAWS = 30
_PROBES = 4
CASES_TO_A_LAYER = 50  # where cases are counted, and not timed
_LAYER_SIGNATURES, _LAYER_DTYPES = 6, {"float32": 6, "float16": 2, "int8": 1, "uint8": 1}
_SHARE_OF_A_LEAD, _MOST_OPTIONS = 0.8, 24
_IDLE = ("opset", " place", " values")  # other options of these seldom make another variant


def has_layers(scope: Scope | GraphScope) -> bool:
    if isinstance(scope, GraphScope):
        return has_blocks(scope) and not scope.like
    is_usual = not (scope.like or scope.mistaken or "large" in scope.constraints.without)
    return is_usual and scope.op in FAMILIES


class Sampler:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._has_hung = False
        self._without: frozenset[str] = frozenset()  # of the graphs in hand
        self.probes: dict[Scope, Probes] = defaultdict(dict)
        self._failed: dict[Scope, list[Judgement]] = defaultdict(list)
        self._kernels: dict[Scope, dict[tuple[object, ...], bool]] = defaultdict(dict)
        self._has_node: dict[tuple[str, int, DType], bool] = {}
        self._opsets: dict[int, bool] = {}

    def draw(self, scope: Scope, name: str, fixed: Values) -> Case:
        """The case of this name: it depends on nothing else but what the backend supports."""
        signature, source = self._signature(scope, name)
        return scope.build({**signature, **fixed}, source)

    def draw_evenly(self, scope: Scope, name: str, fixed: Values, lead: Values) -> Case:
        """With the odds of Hypothesis's examples, and with most of the choices of `lead`."""
        rng = random.Random(f"{name}/evenly")
        kept = {key: value for key, value in lead.items() if rng.random() < _SHARE_OF_A_LEAD}
        given = {**self._signature(scope, name)[0], **kept, **fixed}
        return scope.build_from(DrawnChoices(RandomDraws(rng), given))

    def draw_near(self, scope: Scope, name: str, fixed: Values, lead: Values) -> Case:
        """First the lead with each other option of one of its choices, and then any like it."""
        origin, place = scope.build(lead).origin, name.rpartition("/")[2]
        assert origin
        others = [
            {key: option}
            for key in unsimple(origin, Role.OPTION)
            for option in origin.choices[key].options[1:]
            if option != origin.values[key] and not key.endswith(_IDLE)
        ]
        if place.isdigit() and int(place) < min(len(others), _MOST_OPTIONS):
            return origin.changed({**others[int(place)], **fixed})
        return self.draw_evenly(scope, name, fixed, lead)

    def draw_layer(self, scope: Scope, name: str, fixed: Values) -> Case:
        """Mostly in the types that models are deployed in."""
        rng = random.Random(name)
        signatures = [self._signature(scope, f"{name}/{n}")[0] for n in range(_LAYER_SIGNATURES)]
        odds = [_LAYER_DTYPES.get(each["dtype"], 0.05) * each["version"] for each in signatures]
        return layer_case(
            scope, FAMILIES[scope.op], {**rng.choices(signatures, odds)[0], **fixed}, rng
        )

    def _signature(self, scope: Scope, name: str) -> tuple[Values, Source]:
        uniform, has_kernel = random.Random(name).random, self._kernels[scope]

        def source(limit: int) -> int:
            return int(uniform() * limit)

        signature = scope.signature(Choices({}, source))
        for _ in range(0 if uniform() < _SHARE_UNPROBED else _MOST_REDRAWS):
            if (key := tuple(signature.values())) not in has_kernel:
                has_kernel[key] = self._has_kernel(scope, signature)
            if has_kernel[key]:
                break
            signature = scope.signature(Choices({}, source))
        return signature, source

    def failed_probes(self, scope: Scope | GraphScope) -> Iterator[Judgement]:
        """Yields each once. A probe is not counted as a case, but its failure is a finding."""
        failed = self._failed[scope] if isinstance(scope, Scope) else []
        while failed:
            yield failed.pop(0)

    def draw_graph(
        self, scope: GraphScope, name: str, one_run: bool, parents: Iterable[Cutting] = ()
    ) -> Case:
        """A mutant of the first of these that gives one. Else a new graph, or one of `like`."""
        self._without, profile = scope.constraints.without, self._runner.profile
        rng = Rng(f"{name}/written")
        patterns = (rng.pick(scope.like) for _ in range(_MOST_REDRAWS * bool(scope.like)))
        mutants = chain(
            (mutant(scope, parent, rng, profile, self.supports) for parent in parents),
            (mutant(scope, own, rng, profile, self.supports, least=0) for own in patterns),
        )
        sketch = next(filter(None, mutants), None) or scope.sketch(name, profile, self.supports)
        return finished(sketch, rng, one_run=one_run)

    def supports(self, op: str, opset: int, dtype: DType) -> bool:
        """Whether a graph can have such a node. One run tells, for all of a version's opsets."""
        if not (schema := schema_at(op, opset)):
            return False
        key = op, opset if opset in schema.body_opsets else schema.version, dtype
        if key not in self._has_node:
            scope, name = self._bare(op), dtype_name(dtype)
            signature = {"version": schema.version, "dtype": name, "opset": key[1]}
            signature = scope.signature(Choices(signature))
            # The simplest case, and then others: a runtime may pool in two dimensions only.
            numbers = range(_PROBES if name == "float32" else 1)
            self._has_node[key] = self._probe(scope, signature, numbers) is not None
        return self._has_node[key] and self._has_opset(opset)

    def _bare(self, op: str, *opsets: int) -> Scope:
        """For a probe, which must not trip on a feature that the graphs go without."""
        return Scope(op, opsets=frozenset(opsets)).without(self._without & {SYMBOLIC, UNNAMED})

    def _has_opset(self, opset: int) -> bool:
        if opset not in self._opsets:
            scopes = (self._bare(op, opset) for op in HARMLESS_OPERATORS)
            probes = (self._probe(scope, scope.signature(Choices({})), [0]) for scope in scopes)
            self._opsets[opset] = any(probe is not None for probe in probes)
        return self._opsets[opset]

    def without_kernel(self, scope: Scope) -> list[tuple[int, str]]:
        """The versions and dtypes that the probes so far found unsupported."""
        return [
            (version, dtype)
            for (version, dtype, opset), probe in self.probes[scope].items()
            if probe is None and opset == scope.signature(Choices({"version": version}))["opset"]
        ]

    def _has_kernel(self, scope: Scope, signature: Values) -> bool:
        # Asking of dtype and opset apart takes tens of probes; together, it would take hundreds.
        first = scope.signature(Choices({"version": signature["version"]}))
        by_dtype, by_opset = ({**first, name: signature[name]} for name in ("dtype", "opset"))
        # The simplest case, then a few others: a runtime may pool in two dimensions only.
        lucky = self._probe(scope, first, range(_PROBES))
        if signature["opset"] in schema_of(scope.op, signature["version"]).body_opsets:
            return self._probe(scope, signature, [lucky or 0]) is not None
        if self._probe(scope, by_dtype, [lucky or 0]) is None:
            return False
        last = signature if lucky is None else by_opset
        return self._probe(scope, last, [lucky or 0]) is not None

    def _probe(self, scope: Scope, signature: Values, numbers: Iterable[int]) -> int | None:
        supported = self.probes[scope]
        key = signature["version"], signature["dtype"], signature["opset"]

        def runs(number: int) -> bool:
            source = random.Random(number).randrange if number else None
            probe = scope.build({**signature, **PLAIN}, source)
            (reply,) = self._runner.run(probe, [OFF], self._runner.brief_wait * self._has_hung)
            self._has_hung |= reply.status == "timeout"
            is_under_test = scope in self._kernels  # a graph's nodes are probed in passing
            if is_under_test and reply.status != "unsupported":
                judgement = judge(self._runner.expect(probe), reply)
                self._failed[scope] += [judgement] if judgement.verdict.is_finding else []
            return reply.status != "unsupported"

        if key not in supported:
            supported[key] = next(filter(runs, numbers), None)
        return supported[key]
