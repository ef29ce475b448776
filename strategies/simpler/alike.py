"""The generated cases that are most like a node which no generator made."""

import math
import random
from collections.abc import Callable

from opdiff.core.case import Case
from opdiff.operators.step import Step, data_type
from opdiff.strategies.scope import PLAIN, Scope

_DRAWN, _OPTIONS = 60, 4


def most_alike(step: Step, distance: Callable[[Case], float]) -> list[Case]:
    """Drawn cases, and the neighbours by which the best of them comes nearer still; best first."""
    scope, met = Scope(step.op), dict[Case, float]()
    given = {"version": step.schema.version, "opset": step.opset, "dtype": data_type(step), **PLAIN}

    def measured(case: Case) -> float:
        return met[case] if case in met else met.setdefault(case, distance(case))

    if scope.is_empty:
        return []
    sources = (None, *(random.Random(number).randrange for number in range(_DRAWN)))
    best = min((scope.build(given, source) for source in sources), key=measured)
    for name in list(best.origin.choices if best.origin else ()):
        if (origin := best.origin) and met[best] and name in origin.choices.keys() - given:
            options = origin.choices[name].options[:_OPTIONS]
            best = min(best, *(origin.changed({name: value}) for value in options), key=measured)
    return [case for case in sorted(met, key=measured) if met[case] < math.inf]
