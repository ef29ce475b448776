"""Traits in words."""

from collections.abc import Iterable

from opdiff.core.trait import ALL_AXES, AN_OPERAND, Trait
from opdiff.traits.graph import is_structure

_FEW = 10  # traits, which are read at a glance
_FORMS = {
    "holds": "{subject}",
    "mistake": "mistake: {subject}",
    "above": "{subject} > {value}",
    "at least": "{subject} >= {value}",
    "below": "{subject} < {value}",
    "at most": "{subject} <= {value}",
    "kind": "{subject} {value}",
    "reaches": "{subject} has magnitude>={value}",
    **dict.fromkeys(("=", "!=", "<", ">", ">="), "{subject}{relation}{value}"),
    **dict.fromkeys(
        ("no", "empty", "negative", "extreme", "constant"), "{relation} {subject} {value}"
    ),
}
_LEAST_POWER = 2**24  # from here on, a limit is easier to read as a power of two


def trait_words(trait: Trait) -> str:
    subject, relation, value, op = trait
    if relation == "node":
        return op
    if relation == "reads":
        return f"{value} -> {op}{'.' * bool(subject)}{subject}"
    if isinstance(value, int) and (
        relation == "reaches"
        or (relation == ">=" and value >= _LEAST_POWER and value.bit_count() == 1)
    ):
        value = f"2^{value.bit_length() - 1}"
    if (subject, relation) == (AN_OPERAND, "constant"):
        return f"a constant operand {value}".rstrip()
    if (relation, value) == ("lacks axes", ALL_AXES):
        relation, value, subject = "holds", "", f"{subject} is a scalar"
    form = _FORMS.get(relation, "{subject} {relation} {value}")
    words = form.format(subject=subject, relation=relation, value=value).rstrip()
    return f"{op}: {words}" if op else words


def trigger_words(traits: Iterable[Trait]) -> list[str]:
    """In a large pattern, what is unusual comes before the wiring, which would bury it."""
    own = list(traits)
    return list(map(trait_words, sorted(own, key=is_structure) if len(own) > _FEW else own))
