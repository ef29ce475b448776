"""Draws a campaign's cases, mostly where the backend has kernels."""

import random
from collections import defaultdict

from opdiff.core._verdict import Verdict
from opdiff.judge._judge import Question
from opdiff.search._trials import Trials
from opdiff.strategies._choices import Choices
from opdiff.strategies._scope import GeneratedCase, Scope, Values

# A probe can be wrong, and the report should show what is unsupported, so some cases ignore it.
_SHARE_UNPROBED = 0.08
_MOST_REDRAWS = 30
_PROBES = 4
_PLAIN = {"inside": None, "second run": None, "threads": 1}


class Sampler:
    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._has_hung = False
        self._supported: dict[Scope, dict[tuple[int, str, int], bool]] = defaultdict(dict)

    def draw(self, scope: Scope, name: str, fixed: Values) -> GeneratedCase:
        """The case of this name: it depends on nothing else but what the backend supports."""
        rng = random.Random(name)

        def source(limit: int) -> int:
            return int(rng.random() * limit)

        signature = scope.signature(Choices({}, source))
        for _ in range(0 if rng.random() < _SHARE_UNPROBED else _MOST_REDRAWS):
            if self._has_kernel(scope, signature):
                break
            signature = scope.signature(Choices({}, source))
        return scope.build({**signature, **fixed}, source)

    def without_kernel(self, scope: Scope) -> list[tuple[int, str]]:
        """The versions and dtypes that the probes so far found unsupported."""
        return [
            (version, dtype)
            for (version, dtype, opset), supported in self._supported[scope].items()
            if not supported and opset == scope.signature(Choices({"version": version}))["opset"]
        ]

    def _has_kernel(self, scope: Scope, signature: Values) -> bool:
        # Asking of dtype and opset apart takes tens of probes; together, it would take hundreds.
        first = scope.signature(Choices({"version": signature["version"]}))
        by_dtype, by_opset = ({**first, name: signature[name]} for name in ("dtype", "opset"))
        if not self._probe(scope, by_dtype):
            return False
        return self._probe(scope, by_opset) or not self._probe(scope, first)

    def _probe(self, scope: Scope, signature: Values) -> bool:
        supported = self._supported[scope]
        key = signature["version"], signature["dtype"], signature["opset"]
        if key not in supported:
            # The simplest case, then a few others: a runtime may pool in two dimensions only.
            sources = [None, *(random.Random(n).randrange for n in range(1, _PROBES))]
            questions = (self._trials.ask(scope.build({**signature, **_PLAIN}, s)) for s in sources)
            verdicts = map(self._verdict, questions)
            supported[key] = any(v is not Verdict.UNSUPPORTED for v in verdicts)
        return supported[key]

    def _verdict(self, probe: Question) -> Verdict:
        judge = self._trials.judge_briefly if self._has_hung else self._trials.judge
        verdict = judge(probe).verdict
        self._has_hung |= verdict is Verdict.HANG
        return verdict
