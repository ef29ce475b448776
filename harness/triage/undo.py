"""Takes a trigger out of a case, changing as little else as it can."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, islice

from opdiff.core.case import Origin
from opdiff.core.choice import Role
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.net import Net
from opdiff.core.trait import OVERFLOW_ON_THE_WAY, Trait, Traits
from opdiff.findings.finding import in_order
from opdiff.judge.expected import Expected
from opdiff.judge.runner import Runner
from opdiff.oracles.trace import traced
from opdiff.oracles.validity import is_valid
from opdiff.strategies.scope import SIGNATURE
from opdiff.strategies.simpler.choices import unsimple
from opdiff.strategies.simpler.nodes import Edit
from opdiff.strategies.simpler.undoing import UNDOING_EDITS, choice_family
from opdiff.traits.graph import is_structure
from opdiff.traits.implication import is_enabling
from opdiff.triage.trigger import simplest_like

_TRIES_OF_AN_EDIT = 48


class Undoer:
    """Nothing says which choice or edit removes a trait, so it finds out by trying, and recalls."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._resets: dict[tuple[str, Traits], list[frozenset[str]]] = defaultdict(list)
        self._changes: dict[tuple[str, Traits], dict[tuple[str, object], None]] = defaultdict(dict)
        self._edits: dict[tuple[str, Trait], Edit] = {}

    def undo(self, expected: Expected, trigger: Traits) -> Expected | None:
        """A neighbour without the trigger, or None if there seems to be none."""
        simplest = simplest_like(expected)
        removable = frozenset(t for t in trigger if not (simplest and simplest.has([t])))
        if origin := expected.case.origin:
            return self._reset(origin, removable) if removable else self._change(origin, trigger)
        if expected.case.mistake:  # only its choices could say what it was before
            return None
        # Taking away what most bugs need would cure most bugs, so that is the last resort.
        telling = {t for t in removable if not (is_structure(t) or is_enabling(expected.op, t))}
        for traits in (telling, trigger - removable, removable):
            neighbour = expected
            for trait in in_order(traits):
                if neighbour.has([trait]):
                    neighbour = self._edit(neighbour, trait) or neighbour
            if not neighbour.has(trigger):
                return neighbour
        return None

    def _reset(self, origin: Origin, traits: Traits) -> Expected:
        def without(families: frozenset[str]) -> Expected:
            neighbour = origin.without({n for n in origin.choices if choice_family(n) in families})
            return self._runner.expect(neighbour, quick=OVERFLOW_ON_THE_WAY not in traits)

        learnt = self._resets[origin.scope.op, traits]
        for families in learnt:
            if not (neighbour := without(families)).has_any(traits):
                return neighbour
        # Resetting all but the version removes them. Put back all that can be put back.
        candidates = dict.fromkeys(choice_family(n) for n in unsimple(origin) if n != "version")
        families = frozenset(candidates)
        for family in sorted(candidates, key=lambda f: not f.endswith(".size")):
            if not without(families - {family}).has_any(traits):
                families -= {family}
        learnt[:] = sorted([*learnt, families], key=len)[:8]
        return without(families)

    def _change(self, origin: Origin, trigger: Traits) -> Expected | None:
        """Where the simplest case has the whole trigger, the way out is to add something."""
        learnt, choices = self._changes[origin.scope.op, trigger], origin.choices
        others = (
            (name, value)
            for name in sorted(choices, key=SIGNATURE.__contains__)
            for value in (choices[name].options[:12] if choices[name].role is not Role.SEED else ())
        )
        for name, value in chain(list(learnt), others) if trigger else ():
            if name in choices and value != choices[name].value:
                neighbour = self._runner.expect(origin.changed({name: value}))
                if not neighbour.has(trigger):
                    learnt[name, value] = None
                    return neighbour
        return None

    def _edit(self, expected: Expected, trait: Trait) -> Expected | None:
        net, learnt = Net.of(expected.case).pruned(), self._edits.get((expected.op, trait))
        for edit in sorted(UNDOING_EDITS, key=lambda edit: edit is not learnt):
            lacking = [e for e in self._neighbours(expected, net, edit) if not e.has([trait])]
            for neighbour in sorted(lacking, key=lambda e: len(e.traits ^ expected.traits)):
                if is_valid(neighbour.case.model):
                    self._edits[expected.op, trait] = edit
                    return neighbour
        return None

    def _neighbours(self, expected: Expected, net: Net, edit: Edit) -> Iterator[Expected]:
        for edited in islice(edit(net, expected.traces), _TRIES_OF_AN_EDIT):
            with contextlib.suppress(InvalidCase, NoOracle, OracleFault):
                case = traced(edited.pruned(), expected.profile, expected.stand_in)
                neighbour = self._runner.expect(case)
                if edited.nodes and (expected.is_graph or neighbour.op == expected.op):
                    yield neighbour
