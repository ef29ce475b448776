"""A reproducer with larger data. A bug may get worse there, and stay as it was on the small one."""

import contextlib

import numpy as np

from opdiff.core.dtypes import is_float
from opdiff.core.errors import InvalidCase, NoOracle, OracleFault
from opdiff.core.net import Net
from opdiff.core.values import element_texts, widened
from opdiff.core.verdict import Verdict
from opdiff.findings.got import FACTORS, MOST_VALUES
from opdiff.judge.judge import Judgement
from opdiff.judge.runner import ALWAYS_QUICK, Runner
from opdiff.oracles.trace import traced
from opdiff.strategies.simpler.nodes import with_leaves
from opdiff.strategies.simpler.shapes import mapped, tensors


def magnified(failure: Judgement, runner: Runner) -> list[Judgement]:
    """One for each factor, or none. Only a small node's wrong value from floats has them."""
    expected = failure.expected
    is_wrong = failure.verdict is Verdict.WRONG_VALUE and failure.comparison
    if not is_wrong or expected.is_graph or expected.no_oracle or expected.size[1] > ALWAYS_QUICK:
        return []
    net, step = Net.of(expected.case), expected.steps[0]
    name = dict(enumerate(step.node.input)).get(step.schema.data_slot or 0, "")
    if name not in tensors(net) or not is_float(tensors(net)[name].dtype):
        return []

    def times(factor: int) -> Judgement:
        leaf = mapped(net.leaves[name], lambda x: (widened(x) * factor).astype(x.dtype))
        return runner.judge(runner.expect(traced(with_leaves(net, {name: leaf}), runner.profile)))

    with np.errstate(all="ignore"), contextlib.suppress(InvalidCase, NoOracle, OracleFault):
        return list(map(times, FACTORS))
    return []


def wrong_values(judgement: Judgement) -> list[str]:
    """The first few, or else the verdict. Empty if it passes, or was only late."""
    verdict, got = judgement.verdict, judgement.got
    if verdict is Verdict.WRONG_VALUE and isinstance(got, np.ndarray):
        return element_texts(got.ravel()[:MOST_VALUES])
    return [verdict.value] if verdict.fails(strict=False) and verdict is not Verdict.HANG else []
