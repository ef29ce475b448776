"""Finds a kernel's failure in a graph again among the cases of its operator's own generator.

Editing a model cannot change a shape and its pads together, nor show which traits matter. A
generated case can, so its finding is smaller, and is the one that a run of single nodes would give.
"""

import math
import random
from itertools import islice

from opdiff.core.verdict import Verdict
from opdiff.findings.finding import Key, Variant
from opdiff.judge.judge import Judgement
from opdiff.judge.question import Question
from opdiff.operators.step import data_type
from opdiff.strategies.scope import GeneratedCase, Scope
from opdiff.triage.history import is_steady
from opdiff.triage.matching import matching
from opdiff.triage.triage import ALWAYS_QUICK, Triage

_DRAWN, _OPTIONS, _RUN = 60, 4, 24
_PLAIN = {"inside": None, "second run": None, "threads": 1}


class TwinTriage(Triage):
    def twin_of(self, reduced: Judgement, keys: list[Key]) -> Variant | None:
        """A finding with the symptom of this one node's failure, whose trigger the node has."""
        if reduced.verdict is Verdict.HANG or reduced.symptom.optimized:
            return None
        alike = self._most_alike(reduced.question)
        unexplained = (other for other in alike if not matching(keys, reduced.symptom, other))
        judgements = map(self.trials.judge_briefly, islice(unexplained, _RUN))
        twin = next((j for j in judgements if j.symptom == reduced.symptom), None)
        if twin is None:
            return None
        shrunk, trigger = self._minimal(twin.in_full(), keys)
        needed = {*trigger.needs, *trigger.conditions}
        is_same_bug = needed and needed <= reduced.question.traits
        if self.out_of_time() or not is_same_bug or shrunk.symptom != reduced.symptom:
            return None
        return self._variant(shrunk, trigger) if is_steady(shrunk, self.trials) else None

    def _most_alike(self, question: Question) -> list[Question]:
        """Drawn cases, and the neighbours by which the best of them comes nearer still."""
        step = question.evaluations[0].steps[0]
        scope = Scope(step.node.op_type)
        given = {"version": step.schema.version, "opset": step.opset, "dtype": data_type(step)}
        given |= _PLAIN
        met: dict[GeneratedCase, Question] = {}

        def lacking(case: GeneratedCase) -> float:
            if max(case.sizes) > ALWAYS_QUICK:
                return math.inf
            if case not in met:
                met[case] = self.trials.ask(case, first_look=True)
            return len(question.traits - met[case].traits)

        sources = (None, *(random.Random(number).randrange for number in range(_DRAWN)))
        best = min((scope.build(given, source) for source in sources), key=lacking)
        for name in list(best.choices):
            if lacking(best) and name not in given and (choice := best.choices.get(name)):
                neighbours = (best.changed({name: value}) for value in choice.options[:_OPTIONS])
                best = min(best, *neighbours, key=lacking)
        return [met[case] for case in sorted(met, key=lacking)]
