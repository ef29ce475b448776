"""One cause is one finding, whose trigger tells the truth and decides how much it matters."""

from pathlib import Path

import pytest
from helpers import on, read_json, typed

from opdiff.findings.impact import impact_of

OUT = "opdiff-report"


@pytest.fixture
def young(opdiff):
    def fuzz(faults, ops, *options, examples=80):
        Path("faults").write_text(faults)
        ran = opdiff("fuzz", *on("young", ops, examples), *options)
        return ran, read_json(OUT)

    return fuzz


@pytest.mark.parametrize(
    ("fault", "op", "trigger", "value"),
    [
        ("relu6", "Relu", ["X > 6"], "[7]"),
        ("neg-below", "Neg", ["X <= -20"], "[20]"),
        ("abs-saturates", "Abs", ["|X| > 100"], "[200]"),
        ("neg-flushes", "Neg", ["|X| < 0.001"], "[0.0009]"),
        ("abs-tail", "Abs", ["size>21"], None),
        ("add-is-max", "Add", [], None),
    ],
)
def test_a_threshold_is_found_where_there_is_one(young, fault, op, trigger, value):
    _, report = young(fault, op, "--dtype", "float32")
    head = report["findings"][0]["variants"][0]
    is_of_a_level = [words for words in head["trigger"] if {"<", ">"} & {*words}]
    assert is_of_a_level == trigger
    assert value in (None, head["evidence"]["inputs"][0]["text"].replace("-", ""))
    assert len(report["findings"]) == 1 or not trigger


@pytest.mark.slow
def test_the_pools_share_their_padding_bug(opdiff):
    options = ("--no-known", "--examples", 150, "--seed", 1, "--dtype", "float32", "--jobs", 1)
    opdiff("fuzz", "--op", "AveragePool,LpPool,MaxPool", "--without", "empty,large", *options)
    findings = read_json(OUT)["findings"]
    (padding,) = (
        f
        for f in findings
        if any(
            "dilations>1" in v["trigger"] and any("SAME" in t for t in v["trigger"])
            for v in f["variants"]
        )
    )
    assert (padding["ops"], padding["impact"]) == (["AveragePool", "LpPool", "MaxPool"], "ordinary")
    assert [f["impact"] for f in findings] == sorted((f["impact"] for f in findings), reverse=True)


def test_an_error_that_operators_share_is_one_finding_even_where_no_probe_looks(young):
    _, report = young("scalars", "Abs,Neg,Relu", "--without", "subgraphs")
    (finding,) = report["findings"]
    assert (finding["ops"], finding["trigger"]) == (["Abs", "Neg", "Relu"], ["rank<1"])
    assert [(v["op"], v["stage"]) for v in finding["variants"]] == [("any", "load")]


def test_kernels_are_tested_behind_a_loader_that_takes_no_open_length(young):
    _, report = young("open-dims relu6", "Relu,Neg")
    triggers = [finding["trigger"] for finding in report["findings"]]
    assert triggers == [["X > 6"], ["symbolic dimensions"]]
    assert report["left_out"] == ["symbolic-dims", "unnamed-dims"]


def test_a_feature_left_out_by_hand_is_never_used_and_the_report_says_so(young, opdiff):
    ran, report = young("functions", "Abs", "--without", "Functions")
    assert (ran.status, report["plan"]["without"], report["left_out"]) == (0, ["functions"], [])
    for text in (ran.out, *(Path(OUT, name).read_text() for name in ("index.html", "summary.md"))):
        assert "features left out as asked: functions" in text
    assert "did you mean subgraphs?" in opdiff("fuzz", "--without", "subgraph").err
    assert "no case of If" in opdiff("fuzz", "--without", "subgraphs", "--op", "If").err


@pytest.mark.slow
def test_a_slow_runtime_is_not_a_hung_one(young):
    options = ("--timeout", 0.4, "--opset", 13, "--dtype", "float32")
    ran, report = young("slow", "Abs", *options, examples=4)
    assert (ran.status, report["findings"], report["stalls"]) == (0, [], 0)
    assert report["totals"]["verdicts"] == {"agree": 4}
    assert report["raised_timeout"] >= 6


@pytest.mark.parametrize(
    ("op", "trigger", "impact"),
    [
        ("Relu", [], "ordinary"),
        ("MaxPool", ["auto_pad=SAME_UPPER", "dilations>1", "dtype=float16"], "ordinary"),
        ("ReduceSum", ["keepdims=0", "negative axes", "data has negatives"], "ordinary"),
        ("Softmax", ["axis<0", "size>=4096", "inside If"], "ordinary"),
        ("graph", ["Transpose -> MatMul", "type int8"], "ordinary"),
        ("Relu", ["empty input"], "edge"),
        ("Gemm", ["K=0"], "edge"),
        ("ReduceMax", ["empty set"], "edge"),
        ("Relu", ["X has infinity"], "edge"),
        ("Relu", ["X has magnitude>=2^24"], "edge"),
        ("Add", ["dtype=uint16"], "edge"),
        ("Cast", ["to an 8-bit float"], "edge"),
        ("Transpose", ["rank>=6"], "edge"),
        ("LRN", ["beta<0"], "edge"),
        ("Conv", ["kernel longer than input"], "edge"),
        ("graph", ["QuantizeLinear: scale not positive"], "edge"),
    ],
)
def test_impact_follows_from_the_trigger(op, trigger, impact):
    assert impact_of(op, frozenset(typed(*trigger))) == impact


def test_a_bug_of_scalars_needs_no_rank_of_the_other_operand(young):
    _, report = young("add-drops-scalar", "Add", "--dtype", "float32", examples=300)
    assert [v["trigger"] for f in report["findings"] for v in f["variants"]] == [["B is a scalar"]]


def test_a_new_bug_does_not_get_the_id_of_a_fixed_one(young, opdiff):
    young("relu6", "Relu", "--dtype", "float32")
    opdiff("accept", OUT)
    _, report = young("relu-abs", "Relu", "--dtype", "float32")
    (fixed,), (finding,) = report["fixed"], report["findings"]
    assert finding["id"] != fixed["name"]
    opdiff("report", OUT, "--out", "merged")
    assert [each["id"] for each in read_json("merged")["findings"]] == [finding["id"]]


def test_a_bug_at_an_edge_value_shrinks_to_that_value_alone(opdiff):
    Path("faults").write_text("sub-itself")
    options = ("--op", "Sub", "--dtype", "float32", "--without", "large", "--examples", 500)
    opdiff("fuzz", "--backend", "mocks:young", *options, "--seed", 174525749, "--jobs", 1)
    (finding,) = read_json(OUT)["findings"]
    assert [variant["size"][0] for variant in finding["variants"]] == [1, 1]
