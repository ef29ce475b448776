"""Judges the outputs that a test folder has stored beside its inputs."""

from collections.abc import Callable

import numpy as np

from opdiff.check.distance import distances
from opdiff.check.samples import Sample
from opdiff.check.state import State
from opdiff.core.dtypes import is_float
from opdiff.core.nodes import needed
from opdiff.core.values import Feeds, Value
from opdiff.core.verdict import Verdict
from opdiff.findings.comparison import merged
from opdiff.findings.report import ModelCheck
from opdiff.judge.kernels import same

# Another framework may have computed them, so they get the rtol of ONNX's own test runner. Its
# atol suits values of about 1 alone, and is taken as a share of the typical value here.
_RTOL, _ATOL = 1e-3, 1e-5


def judge_stored(
    sample: Sample,
    state: State,
    whole: Feeds,
    judge: Callable[[Feeds], Verdict],
    record: ModelCheck,
) -> None:
    got = {name: state.values[name] for name in sample.stored if name in state.values} | whole
    record.stored = merged(record.stored, distances(sample.stored, got))
    for name, stored in sample.stored.items():
        subject = f"the output {name!r} that is stored in {sample.source}"
        if name not in got:
            record.not_run.append(f"{subject} has nothing to be compared with")
        elif _is_close(stored, got[name]):
            continue
        elif not state.random.isdisjoint(needed(state.done, [name])[1] | {name}):
            record.unjudged.append(f"{subject} depends on a random node")
        elif (verdict := judge({name: stored})).fails(strict=False):
            record.stored_wrong.append(f"{subject} differs from both the runtime and the oracles")
        elif not verdict.is_judged:
            problem = "differs from the runtime, and the oracles cannot say which is right"
            record.stored_wrong.append(f"{subject} {problem}")


def _is_close(stored: Value, got: Value) -> bool:
    if isinstance(stored, list) and isinstance(got, list):
        return len(stored) == len(got) and all(map(_is_close, stored, got))
    if isinstance(stored, dict) and isinstance(got, dict):
        return stored.keys() == got.keys() and all(_is_close(stored[k], got[k]) for k in got)
    if not (isinstance(stored, np.ndarray) and isinstance(got, np.ndarray) and got.size):
        return same(stored, got)
    if (stored.shape, stored.dtype) != (got.shape, got.dtype) or not is_float(got.dtype):
        return same(stored, got)
    stored, got = stored.astype(np.float64), got.astype(np.float64)
    typical = np.median(np.abs(np.where(np.isfinite(got), got, 0)))
    return np.allclose(stored, got, _RTOL, _ATOL * typical, equal_nan=True)
