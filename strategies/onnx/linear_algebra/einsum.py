"""Einsum."""

import math

from opdiff.operators import generator
from opdiff.strategies.draft import Draft
from opdiff.strategies.onnx.linear_algebra.matmul import factors
from opdiff.strategies.shapes import MOST_ELEMENTS

_ALPHABETS = {"ijklmn": 10, "zyxcba": 4, "aAbBZz": 4, "ZYXCBA": 2}
# What models use, and so what runtimes have short cuts for. Digits stand for letters.
_COMMON = """
    01,12->02 01,21->02 10,12->02 01,12->20 012,023->013 012,032->013 0123,0143->0124
    0123,0423->0214 012,23->013 01,1->0 0,0-> 0,1->01 01,01->01 01,01-> 00-> 00->0 011->01
    01->10 012->201 01->0 01->1 012->20 0123->310 01,12,23->03 012,23,345->013
"""


@generator("Einsum")
def einsum(d: Draft) -> None:
    choose = d.choices
    common = choose.pick("common equation", {"": 46} | dict.fromkeys(_COMMON.split(), 1))
    terms, output = _split(common) if common else _free(d)
    used = sorted(set("".join(terms)))
    if implicit := choose.flag("implicit output", 20):
        output = "".join(label for label in used if "".join(terms).count(label) == 1)

    dots = choose.pick("ellipsis axes", {None: 65, 0: 6, 1: 18, 2: 11})
    lengths, room = {}, MOST_ELEMENTS
    for label in [*used, *"abc"[: dots or 0]]:
        repeats = max(term.count(label) for term in terms) or 1
        lengths[label] = d.length(f"axis {label}", int(room ** (1 / repeats)), empty_percent=2)
        room //= max(lengths[label], 1) ** repeats

    shapes, stretch = {}, choose.sometimes(8)
    for slot, term in enumerate(terms):
        name = f"x{slot}"
        if dots is not None and (not slot or not choose.flag(f"{name} lacks the ellipsis", 20)):
            terms[slot] = term = _with_ellipsis(d, name, term)
        axes = term.replace("...", "abc"[: dots or 0])
        ones = {
            label
            for label in dict.fromkeys(axes)
            if len(terms) > 1
            and choose.flag(f"axis {label} is 1 in {name}", 25 * (label.isalpha() or stretch))
        }
        shapes[name] = tuple(1 if label in ones else lengths[label] for label in axes)

    rank = len(output)
    if dots is not None and (implicit or not choose.flag("ellipsis summed", 4)):
        output, rank = _with_ellipsis(d, "output", output), rank + dots
    equation = ",".join(terms) + ("" if implicit else "->" + output)
    equation = equation.translate(str.maketrans("012345", choose.pick("letters", _ALPHABETS)))
    if choose.flag("spaces", 15):
        equation = f" {equation[:1]}{' ' * equation[:1].isalpha()}{equation[1:]} "
        equation = equation.replace(",", " , ").replace("->", " -> ")
    d.set("equation", equation)
    factors(d, math.prod(n for label, n in lengths.items() if label not in output), shapes)
    d.output("y", rank)


def _split(equation: str) -> tuple[list[str], str]:
    inputs, output = equation.split("->")
    return inputs.split(","), output


def _free(d: Draft) -> tuple[list[str], str]:
    """Any terms, and an output of some of their labels in any order."""
    choose, terms = d.choices, []
    labels = choose.bias({3: 3, 4: 4, 6: 2})
    for slot in range(choose.integer("operands", 1, 4, (1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4))):
        name, term = f"x{slot}", ""
        for axis in range(d.rank(name, {0: 6, 1: 20, 2: 36, 3: 26, 4: 10, 5: 2})):
            label = (axis + choose.integer(f"{name}[{axis}].label", 0, 5, range(labels))) % 6
            if str(label) in term and not choose.flag(f"{name}[{axis}].diagonal", 35):
                label = min(set(range(6)) - set(map(int, term)))
            term += str(label)
        terms.append(term)
    kept = [c for c in sorted(set("".join(terms))) if not choose.flag(f"axis {c} summed", 40)]
    kept.sort(key=lambda label: choose.integer(f"axis {label} place", 0, 3))
    return terms, "".join(kept)


def _with_ellipsis(d: Draft, name: str, term: str) -> str:
    place = d.choices.integer(f"{name} ellipsis place", 0, len(term), (0, 0, 0, *range(6)))
    return f"{term[:place]}...{term[place:]}"
