"""The optimizer leads the search of graphs, and a graph still depends on its name alone."""

from collections import Counter
from itertools import combinations
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import expected, floats, graph_case, read_json

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.backlog import Backlog
from opdiff.campaign.breeding import GENERATION, Breeder
from opdiff.campaign.sampling import Sampler
from opdiff.campaign.scout import Scout, Seen
from opdiff.campaign.stock import counted, sites_of, summed_odds
from opdiff.campaign.unit import Series, Unit
from opdiff.core.net import Net
from opdiff.core.verdict import Blame, Symptom, Verdict
from opdiff.findings.finding import Key
from opdiff.judge.runner import Runner
from opdiff.strategies.graph.cuttings import Cutting, cut
from opdiff.strategies.graph.scope import GraphScope
from opdiff.triage.known import LiveKnown
from opdiff.triage.triage import Triage


@pytest.fixture(scope="module")
def runner():
    with Worker(BackendSpec()) as worker:
        yield Runner(worker, 30)


def test_the_scout_names_passes_and_rules_and_cuts_out_what_they_rewrote(runner):
    case = graph_case(
        """(float[2,2] x) => (float[2,2] y) <float low = {1}, float high = {6}> {
            a = Sin(x) b = Cos(a) r = Relu(b) c = Clip(r, low, high) d = Neg(c) e = Exp(d)
            f = Abs(e) t = Transpose(f) y = MatMul(t, x) }""",
        13,
        floats([[1, 2], [3, 4]]),
    )
    seen = (scout := Scout(runner)).look(case)
    assert {name for name, count in scout.counts.items() if count} == {
        "FuseReluClip",
        "MatmulTransposeFusion",
    }
    assert scout.counts["GeluFusionL1"] == 0
    parts = [[node.op_type for node in cutting.net.nodes] for cutting in seen.cuttings]
    assert parts == [["Cos", "Relu", "Clip"], ["Abs", "Transpose", "MatMul"]]


@pytest.mark.parametrize(
    ("nodes", "ops"),
    [
        ("a = Abs(x) core = Neg(a) b = Sin(a) c = Cos(b) y = Add(core, c)", "Abs Neg Sin Cos Add"),
        ("twin = Neg(x) core = Neg(x) b = Sin(twin) y = Add(core, b)", "Neg Neg Sin Add"),
        ("a = Abs(x) core = Neg(a) b = Sin(x) y = Add(core, b)", "Abs Neg Add"),
    ],
)
def test_a_cutting_keeps_twins_and_what_joins_its_neighbours(nodes, ops):
    case = graph_case(f"(float[2] x) => (float[2] y) {{ {nodes} }}", 13, floats([1, 2]))
    net = Net.of(case)
    core = [node for node in net.nodes if "core" in node.output]
    cutting = cut(net, expected(case).traces[0], core)
    assert [node.op_type for node in cutting.net.nodes] == ops.split()


def drawn(runner, scope, block):
    breeder, cases, place = Breeder(runner, Sampler(runner)), {}, 0
    while place < 3 * GENERATION:
        case = cases[place] = breeder.draw(scope, block, place)
        breeder.note(scope, block, place, runner.judge(runner.expect(case)))
        place += len(case.inputs)
    return cases


def test_a_job_that_begins_in_the_middle_draws_the_same_graphs(runner):
    scope = GraphScope.of(["Relu", "Clip"], [], [])
    cases, late = drawn(runner, scope, "1/graph/1"), Breeder(runner, Sampler(runner))
    for place in list(cases)[:-8:-1]:
        assert late.draw(scope, "1/graph/1", place).model == cases[place].model


def test_mutants_keep_to_the_operators_and_go_on_being_rewritten(runner):
    scope, scout, rewritten = GraphScope.of(["Div", "Mul"], [], []), Scout(runner), Counter()
    for block in range(3):
        for place, case in drawn(runner, scope, f"2/graph/{block}").items():
            seen = scout.look(case)
            assert {"Div", "Mul"} & {step.op for step in runner.expect(case).steps}
            rewritten[place // GENERATION] += bool(seen and seen.cuttings)
    assert rewritten[2] > 0.4 * 3 * GENERATION


@pytest.mark.parametrize("is_counted", [True, False])
def test_only_a_run_with_no_count_breeds_from_earlier_blocks(runner, is_counted):
    scope = GraphScope.of(["Relu", "Clip"], [], [])
    early, late = (Breeder(runner, Sampler(runner)) for _ in range(2))
    early.is_counted = late.is_counted = is_counted
    for place in range(GENERATION):
        case = early.draw(scope, "1/graph/7", place)
        early.note(scope, "1/graph/7", place, runner.judge(runner.expect(case)))
    places = range(GENERATION, GENERATION + 4)
    one, other = (
        [each.draw(scope, "1/graph/0", n).model for n in places] for each in (early, late)
    )
    assert (one == other) is is_counted


def test_each_wiring_of_the_operators_has_like_odds_and_others_far_less():
    def site(nodes):
        text = f"(float[2] x) => (float[2] y) {{ {nodes} }}"
        cutting = Cutting(Net.of(graph_case(text, 13, floats([1, 2]))), frozenset("ay"))
        return next(
            sites_of(Seen(frozenset(), [cutting]), frozenset(("Abs", "Neg")), is_fresh=True)
        )

    sites = [site("a = Abs(x) y = Neg(a)"), site("a = Abs(x) y = Sin(a)")]
    sites += [site("a = Neg(x) y = Abs(a)")] * 50
    rare, strange, *common = np.diff([0, *summed_odds(sites, counted(sites))])
    assert 0.4 < rare / sum(common) < 1
    assert strange < rare / 20


def test_a_rare_pass_on_a_large_pattern_keeps_its_share_beside_many_wirings():
    def sites(fired, *ops):
        nodes = " ".join(f"t{n + 1} = {op}(t{n})" for n, op in enumerate(ops))
        text = f"(float[1] t0) => (float[1] t{len(ops)}) {{ {nodes} }}"
        net = Net.of(graph_case(text, 13, floats([1])))
        core = frozenset(name for node in net.nodes for name in node.output)
        return sites_of(Seen(frozenset([fired]), [Cutting(net, core)]), frozenset(), is_fresh=True)

    kinds = combinations(["Abs", "Neg", "Sin", "Cos", "Atan", "Tanh", "Relu", "Floor"], 2)
    stock = [*sites("rare", *["Neg"] * 40), *(s for ops in kinds for s in sites("common", *ops))]
    odds = summed_odds(stock, counted(stock))
    assert odds[0] > odds[-1] / 6


def test_what_is_rewritten_whatever_its_wiring_is_seldom_a_parent():
    def odds(head, *inputs):
        case = graph_case(f"{head} {{ a = Abs(x) y = Neg(a) }}", 13, *inputs)
        seen = Seen(frozenset(), [Cutting(Net.of(case), frozenset("ay"))])
        sites = list(sites_of(seen, frozenset(), is_fresh=True))
        return sites[0].focus

    half = odds("(float16[1] x) => (float16[1] y)", floats([1], np.float16))
    constant = odds("() => (float[1] y) <float[1] x = {1}>")
    assert max(half, constant) < odds("(float[1] x) => (float[1] y)", floats([1])) / 10


def test_the_report_lists_the_passes_that_never_fired(opdiff):
    options = ("--op", "Transpose,MatMul", "--examples", 40, "--seed", 1, "--jobs", 1)
    ran = opdiff("fuzz", "--graphs", *options, "--no-known")
    passes = read_json("opdiff-report")["graphs"]["passes"]
    assert (passes["MatmulTransposeFusion"] > 0, passes["AttentionFusion"]) == (True, 0)
    assert "Never, so not tested: AttentionFusion" in ran.out


def test_a_pass_has_fired_if_it_is_at_fault_though_no_graph_that_agreed_showed_it(runner):
    scout, text = Scout(runner), "(float[2] x) => (float[?] y) { a = Neg(x) y = Abs(a) }"
    scout.look(graph_case(text, 13, floats([1, 2])))
    blame = Blame(on="optimizer", optimizers=["Pad_Fusion", "not in the backend's list"])
    scout.note_blame([SimpleNamespace(blame=blame), SimpleNamespace(blame=None)])
    assert {name for name, count in scout.counts.items() if count} == {"Pad_Fusion"}


@pytest.mark.parametrize(("status", "waits"), [("known", False), ("new", True)])
def test_a_failure_waits_for_time_only_in_a_run_that_has_failed(runner, status, waits):
    def failure(last):
        text = "(float[2,2] x, float[2] v) => (float[?] y) { t = Transpose(x) m = MatMul(t, v) "
        case = graph_case(f"{text}{last} }}", 13, floats([[1, 2], [3, 4]]), floats([1, 2]))
        return runner.judge(runner.expect(case))

    triage = Triage(runner, LiveKnown({}, runner))
    triage.has_spent, backlog = lambda share: True, Backlog(triage)
    keys = [Key("Abs", Symptom(Verdict.CRASH), frozenset(), status)]
    unit = Unit(GraphScope(), Series("graph", "graph"), 0, 0, 100, keys, 60, 1)
    large, small = failure("n = Neg(m) y = Abs(n)"), failure("y = Neg(m)")
    assert [backlog.takes(each, unit) for each in (large, small)] == [waits, waits]
    assert backlog.next(unit) is None
    triage.has_spent = lambda share: False
    assert list(iter(lambda: backlog.next(unit), None)) == [small, large] * waits
