"""Einsum."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from opdiff.core.dtypes import is_integer
from opdiff.core.expectation import Expectation, OneOf, Within
from opdiff.core.trait import OVERFLOW_ON_THE_WAY
from opdiff.core.values import Array
from opdiff.operators import Context, Step, oracle, require, traits
from opdiff.oracles.bounds import Approx, Precision, exactly, precision_of, working_precision
from opdiff.oracles.onnx.linear_algebra.matmul import whole_sums
from opdiff.traits import (
    Fact,
    Facts,
    Pattern,
    Trait,
    about,
    compared,
    count_traits,
    holding,
    several,
    that,
)

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"({_TERM}(?:,{_TERM})*)(?:->({_TERM}))?")


class Equation:
    """Terms with one character an axis. The axes of an ellipsis are called 0, 1 and so on."""

    def __init__(self, text: str, operands: Sequence[Array]) -> None:
        match = _EQUATION.fullmatch(text.replace(" ", ""))
        require(match, f"{text!r} is no equation")
        assert match
        written = match[1].split(",")
        require(len(written) == len(operands), "the equation needs one term for each input")
        pairs = zip(written, operands, strict=True)
        spans = {x.ndim - len(term) + 3 for term, x in pairs if "..." in term}
        require(len(spans) <= 1, "every ellipsis must stand for the same number of axes")
        self.dots = "".join(chr(ord("0") + axis) for axis in range(max(spans, default=0)))
        self.terms = [term.replace("...", self.dots) for term in written]

        self.lengths: dict[str, int] = {}
        self.stretched: set[str] = set()
        for term, x in zip(self.terms, operands, strict=True):
            require(len(term) == x.ndim, "a term does not have its input's rank")
            own: dict[str, int] = dict(zip(term, x.shape, strict=True))
            require(tuple(map(own.get, term)) == x.shape, "a diagonal needs axes of one length")
            for label, length in own.items():
                both = {length, self.lengths.get(label, length)}
                require(len(both - {1}) <= 1, f"the inputs differ in the length of {label!r}")
                self.lengths[label] = math.prod(both)
                self.stretched |= {label} if len(both) > 1 else set()

        once = sorted(c for c, count in Counter(match[1]).items() if count == 1 and c.isalpha())
        self.output = ("..." + "".join(once) if match[2] is None else match[2]).replace(
            "...", self.dots
        )
        labels = set(self.output)
        known = labels <= self.lengths.keys() and len(labels) == len(self.output)
        require(known, "each letter of the output must be there once, and be in an input")
        self.summed = self.lengths.keys() - labels
        self.count = math.prod(self.lengths[label] for label in self.summed)
        # Labels that can be summed before any product, as one operand alone is long on them.
        long = [
            {c for c, n in zip(t, x.shape, strict=True) if n != 1}
            for t, x in zip(self.terms, operands, strict=True)
        ]
        alone = {label for label in self.summed if sum(label in each for each in long) == 1}
        self.stages = len(operands) - 1 + sum(bool(alone & each) for each in long)

    def __call__(self, *operands: Array) -> Array:
        number = list(self.lengths).index
        arguments: list[Any] = []
        for x, term in zip(operands, self.terms, strict=True):
            arguments += [x, list(map(number, term))]
        return np.array(np.einsum(*arguments, list(map(number, self.output))))


@oracle("Einsum", newest=28)
def einsum(ctx: Context, *operands: Array, equation: str) -> Expectation:
    formula, dtype = Equation(equation, operands), operands[0].dtype
    if is_integer(dtype):
        result = whole_sums(formula, *operands)
    else:
        precision = working_precision(ctx.profile, dtype)
        # Ruling einsum-stages: a result on the way may be a tensor of the operands' type.
        stored = precision_of(dtype) if formula.stages > 1 else precision
        result = _in_any_order(formula, operands, precision, stored).stored(dtype)
    # Ruling einsum-broadcast: the text neither stretches a letter nor sums over an ellipsis.
    if formula.stretched - set(formula.dots) or formula.summed & set(formula.dots):
        assert isinstance(result, Within | np.ndarray)
        return OneOf([result if isinstance(result, Within) else exactly(result)], may_refuse=True)
    return result


def _in_any_order(
    formula: Equation, operands: Sequence[Array], precision: Precision, stored: Precision
) -> Approx:
    """The sums of products, however they are factored."""
    parts = [Approx.of(x, precision) for x in operands]
    value, size = formula(*(p.value for p in parts)), formula(*(p.size for p in parts))
    roundings = max(formula.count - 1, 0) + (len(parts) - 1) * (1 + len(formula.summed))
    growth = roundings * precision.unit + max(formula.stages - 1, 0) * stored.unit
    # No partial result is larger than this, and nothing that one is multiplied by either.
    reach = formula(*(np.maximum(p.size, 1) for p in parts))
    underflows = (len(parts) - 1) * (reach if len(parts) > 2 else formula.count)
    error = size * growth / (1 - growth) + underflows * stored.underflow
    if formula.stages > 1 and any(np.any(p.special) for p in parts):
        # (2 - 1) * inf is not 2 * inf - 1 * inf, and an empty sum times inf is not empty.
        has_nan = np.isnan(formula(*(np.where(np.isnan(p.value), np.nan, 1) for p in parts)))
        error = np.where(~has_nan & (~np.isfinite(value) | (formula.count == 0)), np.inf, error)
    return Approx(value, error, precision, reach > stored.largest)


# Many forms of equation lead to the same few steps, which is where these fail.
_ELLIPSES: Pattern = ["ellipsis spans axes", "ellipsis summed", Trait("ellipsis", "broadcast")]
_FORM: Pattern = [
    "axes reordered",
    "contraction",
    "diagonal",
    "ellipsis",
    _ELLIPSES,
    "scalar output",
    "implicit output",
    about("operands", "rank", "size", "terms"),
]


@traits(
    "Einsum",
    enabling=[*several("operands"), Trait("rank", ">=", 2)],
    replaces=[compared("equation"), that("empty", "Inputs", "input")],
    implies=[
        (_ELLIPSES, "ellipsis"),
        ("sum within an operand", [about("rank"), "scalar output"]),
        (["an empty operand", OVERFLOW_ON_THE_WAY], _FORM),
    ],
    edge=["ellipsis summed", "upper case"],
)
def einsum_traits(step: Step, *operands: Array, equation: str) -> Iterator[Fact]:
    formula = Equation(equation, operands)
    terms, output = formula.terms, formula.output
    places = Counter(label for term in terms for label in set(term))
    letters = "".join(filter(str.isalpha, formula.lengths))
    facts: Facts = {
        Trait("operands", ">", 1): len(terms) > 1,
        Trait("operands", ">", 2): len(terms) > 2,
        "an empty operand": not all(x.size for x in operands),
        "a scalar operand": not all(terms),
        "scalar output": not output,
        "implicit output": "->" not in equation.replace(" ", ""),
        "spaces": " " in equation,
        "upper case": letters != letters.lower(),
        "ellipsis": "..." in equation.replace(" ", ""),
        "ellipsis spans axes": formula.dots,
        "ellipsis summed": formula.summed & set(formula.dots),
        Trait("ellipsis", "broadcast"): formula.stretched & set(formula.dots),
        Trait("letter", "broadcast"): formula.stretched - set(formula.dots),
        "diagonal": any(len(set(term)) < len(term) for term in terms),
        "contraction": any(places[label] > 1 for label in formula.summed),
        "sum within an operand": any(places[label] == 1 for label in formula.summed),
        "axes reordered": list(output) != [label for label in formula.lengths if label in output],
    }
    yield from holding(facts)
    yield from count_traits("terms", formula.count) if formula.count != 1 else []
