"""Each planted fault is found, and shrinks to the case that a person would have written."""

import tomllib
from pathlib import Path

import pytest
from faults import FAULTS
from helpers import words

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.campaign.session import Session
from opdiff.findings.grouping import group
from opdiff.strategies.scope import Scope


def findings_by_case(names, op, cases):
    """After each case that shows something new, its number and all the failing findings."""
    with Worker(BackendSpec("planted:" + "__".join(names))) as worker:
        session = Session(worker, timeout=1, known={})
        found = {}
        for number in range(cases):
            if variants := session.check(session.sampler.draw(Scope(op), str(number), {})).variants:
                found |= {variant.key: variant for variant in variants}
                yield number, [f for f in group(found.values()) if f.verdict.fails(strict=False)]


def search(names, op, enough):
    """The failing findings, once there are `enough` of them."""
    found = (findings for _, findings in findings_by_case(names, op, 4000))
    return next(findings for findings in found if len(findings) >= enough)


def cases_to_find(name, pinned, most):
    def is_it(variant):
        return variant.symptom.verdict == pinned["verdict"] and [*variant.size] <= pinned["size"]

    for number, findings in findings_by_case([name], FAULTS[name].op, most):
        if any(is_it(variant) for finding in findings for variant in finding.variants):
            return number + 1
    return None


# The fault, its verdict, part of its trigger, the node, and the largest tensor's size.
SHRUNK = [
    (
        "pool_ignores_ceil_mode",
        "wrong-shape",
        {"ceil_mode=1", "strides>1"},
        "y = AveragePool<ceil_mode=1, kernel_shape=[2], strides=[2]>(x)",
        3,
    ),
    (
        "pool_same_lower_as_upper",
        "wrong-value",
        {"auto_pad=SAME_LOWER"},
        'y = AveragePool<auto_pad="SAME_LOWER", kernel_shape=[2]>(x)',
        2,
    ),
    ("pool_counts_pads_by_default", "wrong-value", {"count_include_pad absent"}, None, 1),
    ("pool_10_never_counts_pads", "wrong-value", {"count_include_pad=1", "version=10"}, None, 2),
    ("pool_drops_tail", "wrong-value", {"size>16"}, "y = AveragePool<kernel_shape=[1]>(x)", 17),
    (
        "pool_doubles_in_float",
        "wrong-value",
        {"dtype=float64", "X has fractions"},
        "y = AveragePool<kernel_shape=[1]>(x)",
        1,
    ),
    (
        "pool_hangs_on_dilated_ceil",
        "hang",
        {"ceil_mode=1", "dilations>1"},
        "y = AveragePool<ceil_mode=1, dilations=[2], kernel_shape=[1]>(x)",
        1,
    ),
    (
        "norm_default_epsilon",
        "wrong-value",
        {"epsilon absent"},
        "y = BatchNormalization(x, scale, bias, mean, var)",
        1,
    ),
    ("norm_bfloat16_drops_bias", "wrong-value", {"dtype=bfloat16"}, None, 1),
    ("norm_mixed_types_return_float", "wrong-type", set(), None, 1),
    ("norm_aborts_on_rank_1", "crash", {"rank<2"}, None, 1),
    ("gather_clamps_negative_indices", "wrong-value", {"negative index"}, None, 2),
    ("gather_int64_through_double", "wrong-value", {"data has magnitude>=2^53"}, None, 1),
    ("gather_drops_slice_tail", "wrong-value", {"slice size>32"}, None, 33),
    ("reshape_ignores_allowzero", "rejected", {"allowzero=1", "shape has 0"}, None, 2),
    ("reshape_13_column_major", "wrong-value", {"version=13"}, "y = Reshape(data, shape)", 4),
    ("reshape_crashes_on_both_markers", "crash", {"constant shape", "shape has -1"}, None, 2),
    (
        "scatter_add_loses_duplicates",
        "wrong-value",
        {"duplicate indices", "reduction=add"},
        None,
        2,
    ),
    ("scatter_13_writes_in_place", "wrong-value", {"version=13"}, None, 1),
]


@pytest.mark.parametrize(
    ("name", "verdict", "traits", "node", "size"), SHRUNK, ids=[s[0] for s in SHRUNK]
)
def test_a_fault_is_found_and_shrunk(name, verdict, traits, node, size):
    (finding,) = search([name], FAULTS[name].op, enough=1)
    head = finding.variants[0]
    assert finding.verdict == verdict
    assert head.size[0] <= size
    assert traits <= words(head.trigger)
    assert len(head.trigger) <= 5
    assert node is None or head.evidence.nodes == [node]


PINNED = tomllib.loads(Path(__file__).with_name("planted_faults.toml").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_is_found_no_later_and_no_larger_than_pinned(name):
    assert cases_to_find(name, PINNED[name], PINNED[name]["cases"])


def test_no_fault_hides_another():
    """The first of these spoils even the simplest case, with the symptom that the others have."""
    names = ["scatter_adds_by_default", "scatter_min_as_max", "scatter_skips_last_updates"]
    triggers = [
        words(finding.variants[0].trigger) for finding in search(names, "ScatterND", enough=3)
    ]
    for trait in ("reduction absent", "reduction=min", "index tuples>8"):
        assert sum(trait in trigger for trigger in triggers) == 1
