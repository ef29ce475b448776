"""An oracle calls a case invalid on purpose. Any other error of its own is a fault in opdiff."""

import contextlib
import os
import random
from itertools import islice

import numpy as np
import pytest
from helpers import expected, floats, graph_case, read_json, save_case
from onnx import AttributeProto

from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.net import Leaf, Net
from opdiff.core.nodes import copied
from opdiff.operators.registry import operator_names, operator_of
from opdiff.oracles.trace import traced
from opdiff.strategies.scope import Scope
from opdiff.strategies.simpler.nodes import with_leaves, with_node
from opdiff.strategies.simpler.shapes import tensors
from opdiff.strategies.simpler.undoing import UNDOING_EDITS

CASES = int(os.environ.get("OPDIFF_TEST_CASES", "6"))
WILD = (-9, -1, 0, 7)


def mistakes(net, known):
    """Other shapes, indices and attributes, of which most are invalid."""
    for name, x in ((name, x) for name, x in tensors(net).items() if x.size):
        shapes = [(*x.shape, 2), x.shape[1:], (), (0,)]
        shapes += [(*x.shape[:a], n + 1, *x.shape[a + 1 :]) for a, n in enumerate(x.shape)]
        values = [np.resize(x, shape) for shape in shapes]
        values += [np.full(x.shape, n).astype(x.dtype) for n in WILD if x.dtype.kind == "i"]
        yield from (with_leaves(net, {name: Leaf((value,))}) for value in values)
    for place, node in enumerate(net.nodes):
        for index, number in ((i, n) for i in range(len(node.attribute)) for n in WILD):
            attribute = (edited := copied(node)).attribute[index]
            if attribute.type == AttributeProto.INT:
                attribute.i = number
            elif attribute.type == AttributeProto.INTS:
                attribute.ints[:1] = [number] * (number % 3)
            yield with_node(net, place, edited)


@pytest.mark.slow
@pytest.mark.parametrize("op", operator_names())
def test_a_mistake_is_refused_on_purpose(op):
    judged = 0
    for seed in range(CASES):
        case = Scope(op).build({}, random.Random(seed).randrange if seed else None)
        net, traces = Net.of(case).pruned(), expected(case).traces
        for edit in (mistakes, *UNDOING_EDITS) if max(case.origin.sizes) < 300 else ():
            for edited in islice(edit(net, traces), 60 if edit is mistakes else 4):
                with contextlib.suppress(InvalidCase, NoOracle):
                    judged += bool(expected(traced(edited.pruned(), PrecisionProfile())).traits)
    assert judged


def test_a_stray_error_is_a_fault_in_every_command(opdiff, monkeypatch):
    monkeypatch.setattr(operator_of("Neg"), "compute", lambda ctx, x: x.reshape(7, -1, -1))
    graph = "(float[2] x) => (float[2] y) { a = Neg(x) y = Abs(a) }"
    folder = save_case(graph_case(graph, 13, floats([1, 2])), "case")
    for command in ("replay", "check"):
        ran = opdiff(command, folder)
        assert (ran.status, "the oracle of Neg raised ValueError" in ran.err) == (2, True)
    options = ("--op", "Neg", "--examples", 5, "--jobs", 1, "--no-known")
    assert opdiff("fuzz", "--graphs", *options).status == 2
    assert read_json("opdiff-report")["faults"][0]["error"].startswith("ValueError")


def test_operands_that_do_not_fit_are_an_invalid_case(opdiff):
    graph = "(float[2] x, float[3] w) => (float[?] y) { y = Add(x, w) }"
    ran = opdiff(
        "replay", save_case(graph_case(graph, 13, floats([1, 2]), floats([1, 2, 3])), "case")
    )
    assert (ran.status, "invalid case: Add" in ran.err, "fault" in ran.err) == (2, True, False)
