"""Takes a trigger out of a case, changing as little else as it can."""

import re
from functools import cache
from itertools import chain

from opdiff.judge.question import Question
from opdiff.judge.runner import Trials
from opdiff.strategies.choices import Role
from opdiff.strategies.scope import SIGNATURE, GeneratedCase
from opdiff.strategies.simpler.choices import unsimple
from opdiff.traits.node import OVERFLOW_ON_THE_WAY
from opdiff.triage.trigger import ordinary_traits

_AXIS = re.compile(r"\[\d+\]")


@cache
def _family(name: str) -> str:
    """One name for a choice on every axis."""
    return _AXIS.sub("", name)


class Undoer:
    """Traits are read off the model, so which choices make one is learnt by trying, and kept."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._makers: dict[tuple[str, frozenset[str]], list[frozenset[str]]] = {}
        self._ways_out: dict[tuple[str, frozenset[str]], list[tuple[str, object]]] = {}

    def undo(self, question: Question, trigger: frozenset[str]) -> Question | None:
        """A neighbour without the trigger, or None if every case in the scope has it."""
        case = question.case
        assert isinstance(case, GeneratedCase)
        version = case.values["version"]
        removable = trigger - ordinary_traits(case.scope, version)
        if removable:
            return self._reset(case, question, removable)
        return self._add(case, trigger) if trigger else None

    def _add(self, case: GeneratedCase, trigger: frozenset[str]) -> Question | None:
        """Where the simplest case has the whole trigger, the way out is to add something."""
        learnt = self._ways_out.setdefault((case.scope.op, trigger), [])
        others = (
            (name, value)
            for name, choice in sorted(case.choices.items(), key=lambda item: item[0] in SIGNATURE)
            for value in (choice.options[:12] if choice.role is not Role.SEED else ())
        )
        for name, value in chain(list(learnt), others):
            if name in case.choices and value != case.choices[name].value:
                neighbour = self._trials.ask(case.changed({name: value}))
                if not trigger <= neighbour.traits:
                    learnt += [] if (name, value) in learnt else [(name, value)]
                    return neighbour
        return None

    def _reset(self, case: GeneratedCase, question: Question, traits: frozenset[str]) -> Question:
        def without(families: frozenset[str]) -> Question:
            neighbour = case.without(name for name in case.choices if _family(name) in families)
            return self._trials.ask(neighbour, first_look=OVERFLOW_ON_THE_WAY not in traits)

        learnt = self._makers.setdefault((case.scope.op, traits), [])
        for families in learnt:
            if not traits & (neighbour := without(families)).traits:
                return neighbour
        # Resetting all but the version removes them. Put back all that can be put back.
        candidates = dict.fromkeys(_family(n) for n in unsimple(case) if n != "version")
        families = frozenset(candidates)
        for family in sorted(candidates, key=lambda f: not f.endswith(".size")):
            if not traits & without(families - {family}).traits:
                families -= {family}
        learnt.append(families)
        learnt.sort(key=len)
        del learnt[8:]
        return without(families)
