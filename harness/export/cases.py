"""Generated cases as ONNX test folders, with the bounds that each output may be off by."""

import json
import random
from collections.abc import Iterator
from itertools import islice

import numpy as np
from onnx import numpy_helper

from opdiff.core.case import Case
from opdiff.core.dtypes import PrecisionProfile
from opdiff.core.expectation import Expectation, Inexact, OneOf, Within, example_of
from opdiff.core.folder import folder_files
from opdiff.core.values import Array, widened
from opdiff.export.tolerance import sharp_tolerance
from opdiff.judge.expected import Expected
from opdiff.oracles.bounds import ANY_ZERO
from opdiff.oracles.spread import THOROUGH
from opdiff.strategies.graph.finish import finished
from opdiff.strategies.graph.scope import GraphScope
from opdiff.strategies.scope import Scope

_PROFILE = PrecisionProfile()
_DRAWS_TO_A_CASE = 20


def exported(scope: Scope | GraphScope, seed: int, count: int) -> Iterator[dict[str, bytes]]:
    """The files of up to `count` cases. Those that no one tolerance suits are passed over."""
    cases = (_draw(scope, f"{seed}/{scope.op}/{n}") for n in range(_DRAWS_TO_A_CASE * count + 10))
    return islice(filter(None, map(_files, cases)), count)


def _draw(scope: Scope | GraphScope, name: str) -> Case:
    if isinstance(scope, Scope):
        # Other runners load a model afresh for each data set, and on threads of their own choosing.
        return scope.build({"second run": None, "threads": 1}, random.Random(name).randrange)
    sketch = scope.sketch(name, _PROFILE)
    return finished(sketch, sketch.rng, one_run=True)


def _files(case: Case) -> dict[str, bytes] | None:
    expected = Expected(case, _PROFILE)
    (outputs,) = [expected, *expected.widened(THOROUGH)][-1].outputs
    bounds = [bound for bound in map(_bound, outputs) if bound is not None]
    if expected.may_be_refused or len(bounds) < len(outputs):
        return None
    values = list(map(example_of, outputs))
    if (tolerance := sharp_tolerance(values, bounds)) is None:
        return None
    files = folder_files(case, [values])
    for slot, (info, bound) in enumerate(zip(case.model.graph.output, bounds, strict=True)):
        if bound.any():
            tensor = numpy_helper.from_array(bound.astype(np.float64), info.name)
            files[f"test_data_set_0/bound_{slot}.pb"] = tensor.SerializeToString()
    # ONNX's own runner takes its tolerances from here.
    return files | {"data.json": json.dumps(tolerance).encode()}


def _bound(expectation: Expectation) -> Array | None:
    """None unless one value, give or take a bound, is all that is right."""
    if isinstance(expectation, OneOf) and len([*expectation.accepted, *expectation.disputed]) == 1:
        expectation = expectation.accepted[0]
    if not isinstance(expectation, Within):
        return None if isinstance(expectation, Inexact) else np.zeros(())
    value, bound = expectation.value, expectation.bound
    if np.isinf(bound).any():
        return None
    for other in expectation.also:
        if value.dtype == object or not np.array_equal(widened(other), widened(value), True):
            return None
        bound = np.maximum(bound, ANY_ZERO)  # they differ in the sign of a zero
    return np.asarray(bound)
