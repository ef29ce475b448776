"""`compare` accepts what the earlier report has, variant by variant, and nothing more."""

import json

import pytest
from helpers import on

TYPES = ("--dtype", "float32,float16,int8")


def compared(opdiff, old, new, op="Add", filters=TYPES, examples=300):
    for seed, (out, mock) in enumerate((("old", old), ("new", new))):
        opdiff("fuzz", *on(mock, op, examples, seed), *filters, "--out", out)
    ran = opdiff("compare", "old", "new", "--json")
    return ran.status, json.loads(ran.out)["comparisons"][0]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("half_imprecise", "half_zeros"),
        ("half_zeros", "half_and_int8_zeros"),
        ("half_zeros", "always_off_by_one"),
        ("zeros_when_worn", "half_zeros"),
    ],
)
def test_a_variant_that_is_new_or_worse_fails(opdiff, old, new):
    status, changes = compared(opdiff, old, new)
    assert (status, bool(changes["new"])) == (1, True)


def test_a_bug_that_spreads_to_other_types_fails(opdiff):
    assert compared(opdiff, "truncates_float32", "truncates", "Floor")[0] == 1
    assert opdiff("compare", "new", "old").status == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "op"),
    [
        ("half_and_int8_zeros", "half_and_int8_zeros", "Add"),
        ("half_and_int8_zeros", "half_zeros", "Add"),
        ("half_zeros", "half_imprecise", "Add"),
        ("truncates", "truncates", "Floor"),
        ("truncates_float32", "truncates_float32", "Floor"),
        ("without_matrices", "without_matrices", "Abs"),
    ],
)
def test_what_is_the_same_or_better_on_another_seed_passes(opdiff, old, new, op):
    status, changes = compared(opdiff, old, new, op)
    assert (status, changes["lost_support"]) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("new", "in_part"),
    [("without_half", False), ("without_neg", False), ("without_matrices", True)],
)
def test_lost_support_fails(opdiff, new, in_part):
    status, changes = compared(opdiff, "right", new, "Abs,Neg", ())
    assert status == 1
    assert in_part in {lost["in_part"] for lost in changes["lost_support"]}


def test_a_later_run_that_did_not_do_its_job_is_not_green(opdiff):
    opdiff("fuzz", *on("right"), "--out", "old")
    opdiff("fuzz", *on("right"), "--shard", "1/2", "--out", "shard")
    opdiff("report", "shard", "--out", "half")
    assert opdiff("compare", "old", "half").status == 2
