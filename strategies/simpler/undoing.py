"""Neighbours that lack a trait and differ in little else, to see if that cures a failure."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from opdiff.core.dtypes import DTYPES, STRING, is_complex
from opdiff.core.net import INPUT, Leaf, Net
from opdiff.core.nodes import copied
from opdiff.core.values import Array, widened
from opdiff.operators.registry import operator_of
from opdiff.operators.schemas import make_attribute
from opdiff.strategies.simpler.nodes import (
    Edit,
    Known,
    fewer_outputs,
    inline,
    left_out,
    plainer_session,
    with_leaves,
    with_node,
)
from opdiff.strategies.simpler.shapes import SHAPE_EDITS, is_list, mapped, tensors
from opdiff.strategies.simpler.values import (
    made_up,
    plainer_attributes,
    plainer_inputs,
    plainer_sources,
    plainer_types,
    plainer_values,
    retyped,
    spelled_out,
)

# Each takes one kind of number away, and leaves the others as they are.
_TAMINGS: tuple[Callable[[Array], Any], ...] = (
    lambda x: np.where(np.isnan(x), 1, x),
    lambda x: np.where(np.isinf(x), np.sign(x), x),
    lambda x: np.where(x == 0, 1, x),
    lambda x: np.where((x != 0) & (np.abs(x) < 0.01), np.sign(x) / 2, x),
    lambda x: np.where(np.isfinite(x) & (np.abs(x * 1.0) > 9), np.sign(x) * 3, x),
    np.abs,
    np.ceil,
)


@cache
def choice_family(name: str) -> str:
    """One name for a choice on every axis."""
    return re.sub(r"\[\d+\]", "", name)


def tamer_values(net: Net, known: Known) -> Iterator[Net]:
    def tamed(value: Array, tame: Callable[[Array], Any]) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray(tame(widened(value))).astype(value.dtype)

    dtypes = {name: value.dtype for name, value in tensors(net).items()}
    names = [
        n for n, dtype in dtypes.items() if dtype not in (STRING, bool) and not is_complex(dtype)
    ]
    for group in (*([name] for name in names), names):
        for tame in _TAMINGS:
            yield with_leaves(
                net, {n: mapped(net.leaves[n], partial(tamed, tame=tame)) for n in group}
            )


def filled_axes(net: Net, known: Known) -> Iterator[Net]:
    """Each empty axis gets a length of 1, and so may each 0 in a list."""

    def filled(value: Array) -> Array:
        return (
            value
            if value.size
            else next(made_up(np.zeros([n or 1 for n in value.shape], value.dtype)))
        )

    lists = [name for name in tensors(net) if is_list(name, net)]
    data = {n: mapped(leaf, filled) for n, leaf in net.leaves.items() if n not in lists}
    yield (net := with_leaves(net, data))
    for change in (filled, lambda value: np.where(value == 0, 1, value)):
        yield with_leaves(net, {name: mapped(net.leaves[name], change) for name in lists})


def more_axes(net: Net, known: Known) -> Iterator[Net]:
    names = [name for name in tensors(net) if not is_list(name, net)]
    for group in (names[:1], names):
        for axis in (0, -1):
            grown = {n: mapped(net.leaves[n], partial(np.expand_dims, axis=axis)) for n in group}
            yield with_leaves(net, {name: replace(leaf, dims=()) for name, leaf in grown.items()})


def unshared_operands(net: Net, known: Known) -> Iterator[Net]:
    for place, node in enumerate(net.nodes):
        edited, leaves = copied(node), dict[str, Leaf]()
        for slot, name in enumerate(node.input):
            if name in tensors(net) and name in node.input[:slot]:
                edited.input[slot] = f"{name}_{slot}"
                leaves[edited.input[slot]] = replace(net.leaves[name], source=INPUT)
        yield with_leaves(with_node(net, place, edited), leaves)


def explicit_defaults(net: Net, known: Known) -> Iterator[Net]:
    steps = {tuple(step.node.output): step for step in known[0].steps}
    for place, node in enumerate(net.nodes):
        step = steps.get(tuple(node.output))
        for name in (
            sorted(step.schema.defaults.keys() - {a.name for a in node.attribute}) if step else ()
        ):
            assert step
            edited, schema = copied(node), step.schema
            edited.attribute.append(
                make_attribute(name, schema.defaults[name], schema.attributes[name])
            )
            yield with_node(net, place, edited)


def wider_types(net: Net, known: Known) -> Iterator[Net]:
    for old, new in (
        ("float32", "float64"),
        ("int32", "int64"),
        ("uint8", "int8"),
        ("int64", "int32"),
    ):
        yield retyped(net, DTYPES[old], DTYPES[new])


def other_versions(net: Net, known: Known) -> Iterator[Net]:
    """The nearest first."""
    firsts = {opsets[0] for s in known[0].steps for opsets in operator_of(s.op).versions.values()}
    for opset in sorted(firsts, key=lambda opset: (abs(opset - net.opsets.get("", 1)), opset)):
        yield replace(net, opsets={**net.opsets, "": opset})


def each_node_left_out(net: Net, known: Known) -> Iterator[Net]:
    for node in net.nodes if len(net.nodes) > 1 else ():
        yield left_out(net, known, set(node.output) - {""})


# Those that change the least come first.
UNDOING_EDITS: tuple[Edit, ...] = (
    plainer_session,
    plainer_sources,
    unshared_operands,
    plainer_attributes,
    explicit_defaults,
    filled_axes,
    tamer_values,
    plainer_inputs,
    spelled_out,
    plainer_types,
    inline,
    plainer_values,
    *SHAPE_EDITS,
    fewer_outputs,
    more_axes,
    wider_types,
    other_versions,
    each_node_left_out,
)
