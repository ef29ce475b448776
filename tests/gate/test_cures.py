"""A failure is a known one only if taking the known cause away cures it."""

from pathlib import Path

import numpy as np
import pytest
from helpers import floats, graph_case, node_case, read_json, save_case

from opdiff import assert_agrees
from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.session import Session
from opdiff.core.case import NO_HISTORY
from opdiff.core.trait import Trait
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.findings.same_bug import shows_as
from opdiff.judge.runner import Runner
from opdiff.triage.cures import Cures
from opdiff.triage.known import LiveKnown, load_known

RUNTIME = """
import os
import numpy as np
from mocks import mock

@mock
def backend(call, y):
    is_half = call.op == "Abs" and y.dtype == np.float16
    more = {"long": call.op == "Abs" and y.size >= 16, "neg": call.op == "Neg", "all": True}
    return y + 1 if is_half or more.get(open("bug").read()) else y
"""
MINE = ("--backend", "mine:backend", "--known", "known")
LONG = node_case("y = Abs(a)", 13, np.ones((4, 5), np.float16))
CHAIN = graph_case(
    "(float16[2] x) => (float16[2] y) { a = Abs(x) y = Neg(a) }", 13, LONG.inputs[0][0][0, :2]
)


@pytest.fixture
def finding(opdiff):
    """Abs is wrong in float16, and that is accepted."""
    Path("mine.py").write_text(RUNTIME)
    Path("bug").write_text("")
    opdiff("fuzz", *MINE[:2], "--op", "Abs", "--examples", 60, "--seed", 1, "--jobs", 1)
    (found,) = read_json("opdiff-report")["findings"]
    folder = Path("opdiff-report", found["path"])
    assert opdiff("accept", folder, "--why", "One too many.", *MINE[2:]).status == 0
    return folder


def test_replay_finds_the_bug_that_a_known_one_hides(opdiff, finding):
    folders = {"long": save_case(LONG, "long"), "neg": save_case(CHAIN, "chain"), "all": finding}
    ran = opdiff("replay", *folders.values(), *MINE)
    assert (ran.status, ran.out.count("(known: "), "not be tested" in ran.out) == (0, 3, False)
    found = {}
    for bug, folder in folders.items():
        Path("bug").write_text(bug)
        assert opdiff("replay", folder, *MINE, "--out", bug + "-report").status == 1
        new = read_json(bug + "-report")["findings"][0]
        found[bug] = new["ops"], new["variants"][0]["size"][0]
    assert found == {"long": (["Abs"], 16), "neg": (["Neg"], 1), "all": (["Abs"], 1)}


def test_a_match_whose_cure_cannot_be_tried_is_counted_and_shown(opdiff, finding):
    ran = opdiff("fuzz", *MINE, "--op", "Abs", "--dtype", "float16", "--examples", 20, "--jobs", 1)
    ((variant,),) = (each["variants"] for each in read_json("opdiff-report")["findings"])
    assert (ran.status, variant["untested"]) == (0, variant["cases"])
    for page in (
        ran.out,
        *(Path("opdiff-report", n).read_text() for n in ("index.html", "summary.md")),
    ):
        assert f"{variant['cases']} cases matched a finding by symptom and traits alone" in page


def test_a_case_made_by_hand_is_shrunk(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph = "(float[6,7] x) => (float[6,7] y) { a = Neg(x) b = Floor(a) y = Add(b, x) }"
    case = graph_case(graph, 13, floats(np.arange(42).reshape(6, 7) / 4))
    with pytest.raises(
        AssertionError, match=r"(?s)Floor-\d+: wrong value.*y = Floor\(x\)\n +x +float32\[1?\]"
    ):
        assert_agrees(case, "mocks:truncates")


@pytest.mark.slow
def test_each_shipped_reproducer_is_known_and_most_have_their_cure_tested():
    known, tested = load_known(), []
    with Worker(BackendSpec()) as worker:
        session = Session(worker, 10, known)
        for path, finding in known.items():
            live = {(k.symptom.verdict, k.trigger) for k in session.known.of(finding.op)}
            for variant in finding.variants:
                if (
                    variant.verdict,
                    frozenset(variant.trigger),
                ) in live and not variant.intermittent:
                    checked = session.replay(variant.case(), NO_HISTORY, None)
                    assert [v for v in checked.variants if not v.known] == [], path.stem
                    tested.append(checked.is_tested)
    assert sum(tested) > 0.8 * len(tested) > 300


def test_each_wrong_node_of_a_replayed_graph_is_reported(opdiff):
    window = '<kernel_shape=[2], dilations=[2], auto_pad="SAME_UPPER">(x)'
    body = f"{{ a = AveragePool{window} b = MaxPool{window} }}"
    graph = f"(float[1,1,3] x) => (float[?,?,?] a, float[?,?,?] b) {body}"
    save_case(graph_case(graph, 19, floats([[[1, 2, 3]]])), Path("case"))
    assert opdiff("replay", "case", "--no-known", "--out", "out").status == 1
    found = sorted(finding["ops"] for finding in read_json("out")["findings"])
    assert found == [["AveragePool", "MaxPool"]]


RECURRENT = """
import onnxruntime

class backend:
    @classmethod
    def prepare(cls, model):
        self = cls()
        self.graph = model.graph
        self.session = onnxruntime.InferenceSession(model.SerializeToString())
        return self

    def run(self, inputs):
        names = [info.name for info in self.session.get_inputs()]
        outputs = self.session.run(None, dict(zip(names, inputs)))
        node, bug = self.graph.node[0], open("bug").read()
        is_clipped = any(attribute.name == "clip" for attribute in node.attribute)
        slots = [slot for slot, name in enumerate(node.output) if name]
        spoilt = {
            "": [is_clipped, is_clipped],
            "any state": [is_clipped, True],
            "clipped state": [False, is_clipped],
        }[bug if len(node.output) > 1 else ""]
        return [y + spoilt[slot] for slot, y in zip(slots, outputs)]
"""


def clipped_rnn(outputs):
    ones = np.ones((1, 1, 1), np.float32)
    declared = ", ".join({"y": "float[1,1,1,1] y", "h": "float[1,1,1] h"}[n] for n in outputs if n)
    graph = f"""(float[1,1,1] x, float[1,1,1] w, float[1,1,1] r) => ({declared})
    {{ {", ".join(name or '""' for name in outputs)} = RNN<hidden_size=1, clip=0.5>(x, w, r) }}"""
    return graph_case(graph, 14, ones, ones, ones)


@pytest.mark.parametrize(
    ("bug", "outputs", "status"),
    [("", ["", "h"], 0), ("any state", ["", "h"], 1), ("clipped state", ["y", "h"], 1)],
)
def test_a_known_bug_takes_in_another_output_only_if_its_cure_works_and_its_own_is_not_right(
    opdiff, bug, outputs, status
):
    Path("mine.py").write_text(RECURRENT)
    Path("bug").write_text("")
    assert opdiff("replay", save_case(clipped_rnn(["y"]), "y"), *MINE[:2], "--out", "r").status == 1
    assert opdiff("accept", "r", *MINE[2:]).status == 0
    Path("bug").write_text(bug)
    assert opdiff("replay", save_case(clipped_rnn(outputs), "h"), *MINE).status == status


def test_a_known_wrong_shape_does_not_hide_a_refusal_by_the_same_optimizer():
    shape, refusal = (
        Symptom(verdict, optimized=True, optimizer="Fusion")
        for verdict in (Verdict.WRONG_SHAPE, Verdict.REJECTED)
    )
    wiring = Trait("", "reads", "Cast", "Mul")
    assert not shows_as(shape, refusal, [wiring])
    assert shows_as(shape, refusal, [wiring, Trait("constant adds axes", op="Mul")])


def test_shrinking_keeps_off_only_the_triggers_that_a_failure_lacks():
    long, short = (node_case("y = Abs(a)", 13, np.ones(n, np.float16)) for n in (20, 1))
    with Worker(BackendSpec()) as worker:
        runner = Runner(worker, 30)
        failure = runner.judge(runner.expect(long)).overruled(Verdict.WRONG_VALUE)

        def avoids(trait, case):
            keys = [Key("Abs", failure.symptom, frozenset([trait]), "new")]
            limits = Cures(runner, LiveKnown({}, runner)).limits(failure, keys)
            return limits.avoids(failure, runner.expect(case))

        assert not avoids(Trait("dtype", "=", "float16"), short)
        assert avoids(Trait("dtype", "=", "int8"), node_case("y = Abs(a)", 13, np.ones(1, np.int8)))
