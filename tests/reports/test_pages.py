"""What people and CI systems read, and what `report` and `compare` make of it."""

import ast
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import read_json, typed
from markdown_it import MarkdownIt

from opdiff.campaign.schedule import Schedule
from opdiff.campaign.unit import Series, Unit, UnitResult
from opdiff.core.verdict import Symptom, Verdict
from opdiff.findings.finding import Variant
from opdiff.findings.grouping import group
from opdiff.findings.report import Plan, Tally
from opdiff.strategies.scope import Scope

FORMAT_1 = Path(__file__).parents[1] / "formats/1"


def fuzz(opdiff, out, backend, *options, seed=1):
    common = ("--op", "Reshape", "--examples", 200, "--jobs", 1, "--seed", seed)
    return opdiff("fuzz", "--out", out, "--backend", backend, *common, *options)


def tags_in(html):
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append(tag)
    parser.feed(html)
    return tags


def test_text_from_a_runtime_stays_text(opdiff):
    ran = fuzz(opdiff, "out", "unruly:hostile", "--dtype", "string,float32")
    assert ran.status == 1
    assert "\x1b" not in ran.out
    tags = tags_in(Path("out/index.html").read_text())
    assert (tags.count("script"), tags.count("img")) == (1, 0)

    suite = ElementTree.parse("out/junit.xml").getroot()[0]
    assert int(suite.get("failures")) == len(read_json("out")["findings"]) == 2
    assert any("<script>" in failure.text for failure in suite.iter("failure"))

    for page in (Path("out/summary.md"), *Path("out").rglob("issue.md")):
        rendered = MarkdownIt().enable("table").render(page.read_text())
        assert "&lt;script&gt;" in rendered
        assert not {"script", "img"} & set(tags_in(rendered))
        assert 'href="http://example' not in rendered
    for script in Path("out").rglob("repro.py"):
        names = {
            node.id
            for node in ast.walk(ast.parse(script.read_text()))
            if isinstance(node, ast.Name)
        }
        assert "window" not in names


@pytest.mark.slow
def test_compare_lists_new_fixed_shared_and_lost_support(opdiff):
    fuzz(opdiff, "old", "planted:reshape_scalar_has_rank_1__reshape_drops_tail")
    fuzz(opdiff, "new", "planted:reshape_scalar_has_rank_1__reshape_13_column_major", seed=2)
    ran = opdiff("compare", "old", "new/report.json", "--json")
    (changes,) = json.loads(ran.out)["comparisons"]
    triggers = {f["id"]: f["trigger"] for out in ("old", "new") for f in read_json(out)["findings"]}
    assert ran.status == 1
    for kind, trait in (("new", "version=13"), ("fixed", "size>32"), ("shared", "new rank<1")):
        assert [trait in triggers[identity] for identity in changes[kind]] == [True]
    assert opdiff("compare", "new", "new").status == 0

    fuzz(opdiff, "less", "unruly:without_float64")
    ran = opdiff("compare", "old", "less")
    assert ran.status == 1
    assert "  Reshape-25: float64\n" in ran.out

    opdiff("fuzz", "--out", "other", "--op", "GatherND", "--examples", 5)
    assert "fixed: 0\nshared: 0\nnot tried: 2\n" in opdiff("compare", "old", "other").out


@pytest.mark.slow
def test_merged_shards_have_the_findings_of_one_run(opdiff):
    backend = "planted:reshape_scalar_has_rank_1__reshape_drops_tail"
    fuzz(opdiff, "whole", backend)
    for shard in (1, 2):
        fuzz(opdiff, shard, backend, "--shard", f"{shard}/2")
    assert opdiff("report", 1, 2, "--out", "merged").status == 1
    merged, whole = read_json("merged"), read_json("whole")
    assert (merged["totals"], merged["finished"]) == (whole["totals"], True)
    summary = [[(f["id"], f["cases"]) for f in report["findings"]] for report in (merged, whole)]
    assert summary[0] == summary[1]
    shutil.copytree("1", "copy")
    assert "hold the same cases" in opdiff("report", 1, "copy", "--out", "twice").err
    shutil.rmtree("1")
    assert opdiff("replay", "merged", "--backend", backend).status == 1
    assert "lacks shard 1/2" in opdiff("report", 2, "--out", "half").err


def variant(*trigger, verdict=Verdict.WRONG_VALUE, where="output 0"):
    stored = read_json(FORMAT_1 / "report")["findings"][0]["variants"][0]
    conditions = [trait for trait in trigger if trait.endswith(" absent")]
    changes = {
        "symptom": Symptom(verdict, where),
        "trigger": typed(*trigger),
        "conditions": typed(*conditions),
    }
    return Variant.model_validate(stored | changes)


SAME = ("auto_pad=SAME_UPPER", "dilations>1")


@pytest.mark.parametrize(
    ("one", "other", "findings"),
    [
        (variant(*SAME), variant("auto_pad=SAME_LOWER", "dilations>2", "dtype=float16"), 1),
        (variant(*SAME), variant(*SAME, "strides>1", verdict=Verdict.WRONG_SHAPE), 1),
        (variant("dtype=int8"), variant("dtype=uint8"), 1),
        (variant("pads>0", "ceil_mode absent"), variant(SAME[0], "ceil_mode absent"), 1),
        (variant(*SAME), variant(*SAME, verdict=Verdict.CRASH, where=""), 2),
        (variant("training"), variant("training", where="output 2"), 2),
        (variant("dtype=float16"), variant("ceil_mode=1"), 2),
        (variant("pads>0"), variant("pads>0", "count_include_pad absent"), 2),
        (variant("size>1"), variant("size>=16"), 2),
        (variant("auto_pad=SAME_LOWER"), variant("pads>0", "pads asymmetric"), 2),
        (variant("x has negatives", "dtype=int4"), variant("x has NaN", "dtype=float16"), 2),
        (variant("x has NaN", "dtype=float64"), variant("x has NaN", "dtype=float16"), 1),
        (variant("epsilon set", "dtype=bfloat16"), variant("epsilon set", "size>=32"), 2),
    ],
)
def test_variants_of_one_bug_are_one_finding(one, other, findings):
    assert len(group([one, other])) == findings
    assert [f.id for f in group([one, other])] == [f.id for f in group([other, one])]


def series_of(*ops):
    return [Series(op, op) for op in ops]


def run_a_block(schedule, lively=None, absent=None):
    turn = schedule.take()
    op = turn.series.op
    unit = Unit(Scope(op), *turn, [], 60, 1)
    schedule.record(unit, UnitResult(100, Tally(seconds=1)), op == lively, op == absent)
    return op


def test_time_goes_where_news_turns_up_and_no_operator_starves():
    schedule = Schedule(Plan(ops=[]), series_of("Quiet", "Lively"), {})
    seconds = {"Quiet": 0, "Lively": 0}
    for _ in range(500):
        seconds[run_a_block(schedule, lively="Lively")] += 1
    # Four shares for news of late, and eight more that its variants have earned.
    assert 9 < seconds["Lively"] / seconds["Quiet"] <= 12


def test_an_operator_that_the_backend_lacks_gets_little_time():
    schedule, turns = Schedule(Plan(ops=[]), series_of("Absent", "There"), {}), []
    for _ in range(200):
        turns.append(run_a_block(schedule, absent="Absent"))
    assert 1 < turns.count("Absent") < 10
