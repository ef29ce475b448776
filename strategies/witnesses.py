"""Witnesses: operators with so little to get wrong that their failing points at something else."""

import re
from collections.abc import Iterator

from opdiff.core.case import Case, Origin
from opdiff.strategies.constraints import Constraints
from opdiff.strategies.scope import SIGNATURE, Scope

WITNESSES = ("Relu", "Abs", "Neg", "Add", "Mul", "Sub", "Identity")
_OF_ANY_TYPE = ("Transpose", "Reshape", "Concat")


def transplanted(origin: Origin) -> Iterator[tuple[Case, Case]]:
    """Each other witness with what is unusual about this case, as far as it has it, and without."""
    own, values = origin.scope, origin.values
    assert isinstance(own, Scope)
    unusual = {
        _role(n): c.value for n, c in origin.choices.items() if c.distance and n not in SIGNATURE
    }
    for op in (*WITNESSES, *_OF_ANY_TYPE):
        scope = Scope(op, constraints=Constraints(own.constraints.without))
        if op != own.op and not scope.is_empty:
            signature = scope.signature_near(values["opset"])
            plain = scope.build(signature)
            assert plain.origin
            names = {_role(name): name for name in reversed(plain.origin.choices)}
            changes = {names[role]: value for role, value in unusual.items() if role in names}
            yield plain.origin.changed(changes | {"dtype": values["dtype"]}), plain


def _role(name: str) -> str:
    """A choice's name without that of the operand that it is about."""
    return re.sub(r"^\w+(?=[ \[])", "", name)
