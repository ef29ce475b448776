"""The simpler neighbours of a case, as changed choices. They know roles, never operators."""

import random
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, permutations, product
from typing import Any

from opdiff.core.case import Origin
from opdiff.core.choice import Choice, Role
from opdiff.strategies.scope import SIGNATURE
from opdiff.strategies.values import MIXED, PLACES

Values = dict[str, Any]
# A move reads the best case afresh for each neighbour, since accepting one replaces it.
Move = Callable[[Callable[[], Origin]], Iterator[Values]]

_COUNTS = (Role.NUMBER, Role.SIZE)
_LANDMARKS = (*range(10), *(2**n + extra for n in range(4, 24) for extra in (0, 1)))
_RANDOM_TRIES = 120
# Below this many elements, a plainer case is worth more than a smaller one.
SMALL_ENOUGH = 4


def unsimple(case: Origin, *roles: Role) -> list[str]:
    return [n for n, c in case.choices.items() if c.distance and (not roles or c.role in roles)]


def reset_groups(best: Callable[[], Origin]) -> Iterator[Values]:
    """Many choices at once, then halves of those, so that few steps need to succeed."""
    sizes = unsimple(best(), Role.SIZE)
    rest = [name for name in unsimple(best()) if name not in sizes and name not in SIGNATURE]
    # Sizes go first: plain values could otherwise keep a case large.
    groups = [rest, sizes, sizes + rest]
    while groups:
        group = [name for name in groups.pop() if name in unsimple(best())]
        if group:
            yield {name: value for name, value in best().values.items() if name not in group}
        if 1 < len(group) < len(sizes + rest):
            groups += [group[len(group) // 2 :], group[: len(group) // 2]]


def promote_second_run(best: Callable[[], Origin]) -> Iterator[Values]:
    if best().second_run:
        yield {**best().values, "second run": None}
        yield {**best().values, **best().second_run, "second run": None}


def delete_axes(best: Callable[[], Origin]) -> Iterator[Values]:
    for group in unsimple(best(), Role.AXES):
        for axis in reversed(range(best().values.get(group, 0))):
            case = best()
            if group not in unsimple(case) or axis >= case.values[group]:
                continue
            shorter = _without_axis(case.values, group, axis)
            yield shorter
            # Some numbers count axes, and must go down with them.
            for name in unsimple(case, Role.NUMBER):
                if "[" not in name and best() is case:
                    yield shorter | {name: shorter[name] - 1}


def _without_axis(values: Values, group: str, axis: int) -> Values:
    pattern = re.compile(rf"{re.escape(group)}\[(\d+)\](.*)")
    shorter = {}
    for name, value in values.items():
        match = pattern.fullmatch(name)
        if not match or int(match[1]) < axis:
            shorter[name] = value
        elif int(match[1]) > axis:
            shorter[f"{group}[{int(match[1]) - 1}]{match[2]}"] = value
    return shorter | {group: values[group] - 1}


def halve_sweeps(best: Callable[[], Origin]) -> Iterator[Values]:
    for offset in [name for name, c in best().choices.items() if c.role is Role.OFFSET]:
        size, case = offset.removesuffix(" first") + "[0].size", None
        while case is not best() and offset in best().choices and best().values[size] > 1:
            case = best()
            values, half = case.values, case.values[size] // 2
            yield values | {size: half}
            if case is best():
                yield values | {size: values[size] - half, offset: values[offset] + half}


def lower_each(best: Callable[[], Origin]) -> Iterator[Values]:
    for name in sorted(
        unsimple(best()), key=lambda name: best().choices[name].role is not Role.SIZE
    ):
        case = best()
        for value in _simpler(case.choices[name]) if name in case.choices else ():
            yield case.values | {name: value}
            if best() is not case:
                break


def _simpler(choice: Choice) -> Sequence[Any]:
    if choice.role is Role.OPTION:
        return choice.options[: choice.distance]
    if choice.role is Role.SEED:
        return range(min(choice.value, 2))
    steps = (choice.value // 2, choice.value * 3 // 4, *(choice.value - n for n in (8, 4, 2, 1)))
    return sorted(n for n in {*_LANDMARKS, *steps} if choice.options[0] <= n < choice.value)


def unmix_edges(best: Callable[[], Origin]) -> Iterator[Values]:
    """One edge value in one place, for a tensor that has all of them anywhere."""
    case = best()
    for name in (name for name, value in case.values.items() if value == MIXED):
        for edge, place in product(case.choices[name].options[1:-1], PLACES[:2]):
            yield case.values | {name: edge, name.removesuffix("special") + "place": place}
            if best() is not case:
                return


def trade_pairs(best: Callable[[], Origin]) -> Iterator[Values]:
    """For failures that depend on a product or a difference of two numbers."""
    case = best()
    values, sizes = case.values, [n for n, c in case.choices.items() if c.role is Role.SIZE]
    merges = ({a: 1, b: values[a] * values[b]} for a, b in permutations(sizes, 2) if values[a] > 1)
    drops = (
        {a: values[a] - i, b: values[b] - j}
        for a, b in combinations(unsimple(case, *_COUNTS, Role.AXES), 2)
        for i, j in ((1, 1), (2, 1), (1, 2))
    )
    for changes in (*merges, *drops):
        yield values | changes
        if best() is not case:
            return


def redraw(best: Callable[[], Origin]) -> Iterator[Values]:
    """Random smaller cases, for failures that need a lucky value or an odd mix of numbers."""
    rng = random.Random(0)
    for _ in range(_RANDOM_TRIES):
        case = best()
        large = max(case.sizes) > SMALL_ENOUGH
        if not large and not unsimple(case, Role.SEED):
            return
        values = case.values
        for name, choice in case.choices.items():
            if choice.role is Role.SEED:
                values[name] = rng.randrange(100)
            elif choice.role in _COUNTS and choice.distance and rng.random() < 0.6:
                values[name] = rng.randint(
                    choice.options[0], min(choice.value, rng.choice((3, 6, 48)))
                )
            elif large and choice.role is Role.OPTION and name.endswith(" values"):
                values[name] = rng.choice(choice.options) if rng.random() < 0.3 else choice.value
        yield values


def complexity(case: Origin) -> tuple[object, ...]:
    """The order that says which of two cases is simpler."""
    distances = [c.distance for c in case.choices.values() if c.role is not Role.SEED]
    return (
        max(*case.sizes, SMALL_ENOUGH),
        sum(map(bool, distances)),
        sum(case.sizes),
        sum(distances),
        distances,
        len(unsimple(case, Role.SEED)),
    )


# A later stage takes many tries, so it has its turn only when the earlier ones are stuck.
CHOICE_STAGES: list[list[Move]] = [
    [halve_sweeps, reset_groups, promote_second_run, delete_axes, lower_each],
    [unmix_edges, trade_pairs],
    [redraw],
]
