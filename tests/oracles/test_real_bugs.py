"""The right value of each real bug's case, and the ruling on each disputed one."""

import pytest
from helpers import expected, words
from real_bugs import FOLDER, GRAPHS, MISTAKEN, real_bugs

from opdiff import assert_agrees
from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.judge.compare import compare_outputs
from opdiff.judge.runner import Runner
from opdiff.oracles.spread import THOROUGH

GRAPH_BUGS = real_bugs(GRAPHS)
BUGS = real_bugs() + GRAPH_BUGS


def each(bugs):
    return pytest.mark.parametrize("bug", bugs, ids=[bug.name for bug in bugs])


@pytest.fixture(scope="module")
def worker():
    with Worker(BackendSpec()) as started:
        yield started


@each(BUGS)
def test_the_oracle_gives_the_right_value(bug):
    if bug not in GRAPH_BUGS:
        bug.case.model.graph.name = bug.ops[0]
    own = expected(bug.case)
    (widest,) = [own, *own.widened(THOROUGH)][-1].outputs
    verdicts = [result.verdict for result in compare_outputs(widest, bug.expected, own.slots)]
    assert set(verdicts) == {"agree"}
    assert bug.signs
    assert set(bug.signs) <= words(own.traits)


@each(BUGS + real_bugs(MISTAKEN))
def test_it_fails_on_the_installed_release_if_that_has_the_bug(bug, worker):
    if worker.facts.version not in bug.fails_on + bug.passes_on:
        pytest.skip("no record of this release")
    worker.refresh()
    verdict = Runner(worker, 30).judge(expected(bug.case), wait=30).verdict
    assert verdict.is_finding if worker.facts.version in bug.fails_on else verdict == "agree"


@each(real_bugs(FOLDER / "disputed"))
def test_a_disputed_case_is_judged_as_ruled(bug, worker):
    assert bug.ruling
    assert Runner(worker, 30).judge(expected(bug.case), wait=30).verdict == bug.verdict


@each([bug for bug in GRAPH_BUGS if "1.32.0" in bug.fails_on])
def test_a_graph_s_bug_in_the_pinned_release_is_a_known_finding(bug):
    assert assert_agrees(bug.case) != "unsupported"


def test_zeros_are_wrong_though_an_accuracy_level_allows_coarse_data():
    (bug,) = (bug for bug in BUGS if bug.name == "matmulnbits_level4_runtime_scales")
    (result,) = compare_outputs(expected(bug.case).outputs[0], [0 * bug.expected[0]], [0])
    assert result.verdict == "wrong-value"
