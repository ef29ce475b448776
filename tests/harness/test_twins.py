"""A kernel's failure in a graph gets the trigger that a run of single nodes would give it."""

import numpy as np
import pytest
from helpers import floats, graph_case

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.judge.runner import Trials
from opdiff.triage.graph_triage import GraphTriage
from opdiff.triage.known import LiveKnown

SCALAR = "(float x) => (float y) <int64[0] p = {}> { t = Neg(x) u = Pad(t, p) y = Abs(u) }"
EMPTY = """(float[0,2] x) => (float[?,?] y) <int64[4] p = {0,1,0,1}> {
    t = Neg(x) u = Pad<mode="wrap">(t, p) y = Abs(u) }"""


@pytest.mark.parametrize(
    ("case", "trigger"),
    [
        (graph_case(SCALAR, 13, floats(2)), ["rank<1"]),
        (graph_case(EMPTY, 19, np.zeros((0, 2), np.float32)), ["empty input", "mode=wrap"]),
    ],
)
def test_the_trigger_has_only_what_matters_and_explains_the_graph(case, trigger):
    with Worker(BackendSpec()) as worker:
        trials = Trials(worker, 30)
        triage = GraphTriage(trials, LiveKnown({}, trials))
        found = triage.examine(case, []).new
        again = triage.examine(case, [found.key])
    assert (found.key.op, found.trigger) == ("Pad", trigger)
    assert (again.keys, again.new) == ([found.key], None)
