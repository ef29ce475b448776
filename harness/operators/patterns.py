"""Patterns that select traits, for an operator to say how its own ones are related."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opdiff.core.trait import Relation, Trait


@dataclass(frozen=True)
class Like:
    """Any trait with one of these subjects, relations and values. None listed means any."""

    subjects: tuple[str, ...]
    relations: tuple[Relation, ...] = ()
    values: tuple[object, ...] = ()


# A name is short for `Trait(name)`.
Fact: TypeAlias = Trait | str
Pattern: TypeAlias = Fact | Like | list["Pattern"]
Pairs: TypeAlias = Sequence[tuple[Pattern, Pattern]]


def as_trait(fact: Fact) -> Trait:
    return Trait(fact) if isinstance(fact, str) else fact


def matches(pattern: Pattern, trait: Trait) -> bool:
    if isinstance(pattern, list):
        return any(matches(part, trait) for part in pattern)
    if isinstance(pattern, Like):
        parts = zip((pattern.subjects, pattern.relations, pattern.values), trait, strict=False)
        return all(not allowed or part in allowed for allowed, part in parts)
    return trait == as_trait(pattern)


def about(*subjects: str) -> Like:
    return Like(subjects)


def that(relation: Relation, *subjects: str) -> Like:
    return Like(subjects, (relation,))


def compared(*subjects: str) -> Like:
    return Like(subjects, ("=", "<", ">", ">="))


def more(*subjects: str) -> Like:
    """Any lower limit."""
    return Like(subjects, (">", ">="))


def contents(*subjects: str) -> Like:
    return Like(subjects, ("has", "reaches"))


def having(*values: str) -> Like:
    return Like((), ("has",), values)


def several(*subjects: str) -> list[Pattern]:
    return [Trait(subject, ">", 1) for subject in subjects]
