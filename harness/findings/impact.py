"""Whether a deployed model could meet a bug, going by its trigger."""

from functools import lru_cache
from typing import Literal, get_args

from onnx import AttributeProto

from opdiff.core.trait import OVERFLOW_ON_THE_WAY, SUBNORMALS, Trait, Traits
from opdiff.operators.patterns import Pattern, matches, that
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import schema_of
from opdiff.traits.graph import ODD_IN_A_GRAPH
from opdiff.traits.measures import THRESHOLDS
from opdiff.traits.values import USUAL_CONTENTS

Impact = Literal["ordinary", "edge"]
IMPACTS: tuple[Impact, ...] = get_args(Impact)

_USUAL_TYPES = {"float32", "float16", "int64", "int32", "int8", "uint8", "bool", "integer"}
_USUAL_VALUES = {
    *USUAL_CONTENTS,
    "a long string",
    "non-ASCII text",
}
_LEAST, _MOST = 1e-6, 1e4  # the magnitudes of weights and activations
_MOST_AXES = 5


@lru_cache(maxsize=4096)
def impact_of(op: str, trigger: Traits) -> Impact:
    return "edge" if any(_is_odd(trait.op or op, trait) for trait in trigger) else "ordinary"


def _is_odd(op: str, trait: Trait) -> bool:
    subject, relation, value, _ = trait
    noun = subject.rpartition(" ")[2]
    always: Pattern = [
        OVERFLOW_ON_THE_WAY,
        SUBNORMALS,
        that("empty"),
        that("extreme"),
        that("omitted"),
        that("mistake"),
    ]
    if matches([always, ODD_IN_A_GRAPH, operator_of(op).edge], trait._replace(op="")):
        return True
    if noun in ("dtype", "type"):
        return relation in ("=", "kind") and value not in _USUAL_TYPES
    if relation == "has":
        return value not in _USUAL_VALUES
    if isinstance(value, str):
        return "empty" in subject.split()
    if relation == "reaches" or relation in THRESHOLDS:
        return not _LEAST <= abs(value) <= _MOST
    if noun == "rank":
        return relation != "<" and value > _MOST_AXES
    # A switch may be 0 and an axis negative. A length of 0 is odd, and so is such a factor.
    kinds = {schema_of(op, v).attributes.get(subject) for v in operator_of(op).versions}
    return relation in ("=", "<") and value == 0 and AttributeProto.INT not in kinds
