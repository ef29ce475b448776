"""Brings a drawn case within its constraints by changing its choices, and never discards one."""

import random
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from opdiff.core.case import Case, Origin
from opdiff.core.choice import Role
from opdiff.strategies.choices import Choices

Values = Mapping[str, Any]
_CLIMBS, _IDLE_STEPS = 6, 250
_MOST_SIMPLER = 32


class Attempt(NamedTuple):
    case: Case
    distance: float  # from the constraints

    @property
    def origin(self) -> Origin:
        assert self.case.origin
        return self.case.origin


Build = Callable[[Choices], Attempt]


def find_anchor(build: Build) -> Attempt | None:
    """A simple case within the constraints, by climbing toward them one choice at a time."""
    rng = random.Random(0)
    for climb in range(_CLIMBS):
        best, idle = build(Choices({}, rng.randrange if climb else None)), 0
        while best.distance and idle < _IDLE_STEPS:
            values = best.origin.values
            for name, choice in rng.sample(list(best.origin.choices.items()), rng.choice((1, 2))):
                near = choice.options[max(choice.distance - 2, 0) : choice.distance + 8]
                values[name] = rng.choice(choice.options if choice.role is Role.OPTION else near)
            other = build(Choices(values))
            idle = 0 if other.distance < best.distance else idle + 1
            best = other if other.distance <= best.distance else best
        if not best.distance:
            return _simplified(build, best)
    return None


def _simplified(build: Build, best: Attempt) -> Attempt:
    before = None
    while before != (before := best.origin.values):
        for name, choice in best.origin.choices.items():
            simpler = choice.options[: min(choice.distance, _MOST_SIMPLER)]
            others = (build(Choices(best.origin.values | {name: value})) for value in simpler)
            best = next((other for other in others if not other.distance), best)
    return best


def fitted(build: Build, drawn: Attempt, anchor: Attempt) -> Case:
    """As much of the drawn case as the constraints allow. What it lacks comes from its seed."""
    choices, seed = anchor.origin.choices.items(), drawn.origin.values["seed"]
    needed = {name: c.value for name, c in choices if c.distance and c.role is not Role.SIZE}
    source = random.Random(seed).randrange if seed else None
    mixed = build(Choices(drawn.origin.values | needed, source))
    return _toward(build, anchor, mixed.origin.values).case if mixed.distance else mixed.case


def _toward(build: Build, best: Attempt, wanted: Values) -> Attempt:
    """Takes over these choices, by halves, as far as the case stays within the constraints."""
    values = best.origin.values
    groups = [[name for name in wanted if name not in values or values[name] != wanted[name]]]
    while groups:
        group = groups.pop()
        changed = values | {name: wanted[name] for name in group}
        if not (other := build(Choices(changed))).distance:
            best, values = other, changed
        elif len(group) > 1:
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return best
