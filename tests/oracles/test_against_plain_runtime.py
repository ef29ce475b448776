"""The bounds hold for a sound runtime that computes in its own way."""

import pytest
from helpers import OPS, expectations, sample
from plain_runtime import Runtime

from opdiff.core.expectation import allows_refusal
from opdiff.judge.compare import compare


@pytest.mark.slow
@pytest.mark.parametrize("op", OPS)
def test_a_sound_runtime_raises_no_alarm(op):
    verdicts = []
    for case in sample(op, 1000):
        expected = expectations(case)
        if not any(map(allows_refusal, expected)):
            got = Runtime().prepare(case.model).run(list(case.inputs[0]))
            verdicts += [compare(*pair).verdict for pair in zip(expected, got, strict=True)]
            assert not any(verdict.fails(strict=False) for verdict in verdicts[-len(got) :]), case
    assert verdicts.count("agree") > 900
