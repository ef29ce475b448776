"""Second opinions from graphs of standard operators, which onnx.reference runs node by node."""

import random
from functools import partial

import numpy as np
from helpers import expected
from onnx import helper
from onnx.reference import ReferenceEvaluator

from opdiff.core.dtypes import PrecisionProfile, is_float
from opdiff.core.expectation import example_of, is_all_open
from opdiff.core.net import Net
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare
from opdiff.operators import OpId
from opdiff.oracles.evaluate import Evaluator
from opdiff.strategies.scope import scopes

_MOST_ELEMENTS, _MOST_SEEDS = 600, 400


def _applied(name, *inputs, outputs=1, opset=24, **attributes):
    feeds = {f"x{n}": np.asarray(x) for n, x in enumerate(inputs) if x is not None}
    names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    while not names[-1]:
        names.pop()
    node = helper.make_node(name, names, [f"y{n}" for n in range(outputs)], **attributes)
    ends = ([helper.make_empty_tensor_value_info(n) for n in own] for own in (feeds, node.output))
    graph = helper.make_graph([node], name, *ends)
    results = ReferenceEvaluator(graph, opsets={"": opset}).run(None, feeds)
    return np.asarray(results[0]) if outputs == 1 else tuple(map(np.asarray, results))


class _Standard:
    """`op.Softmax(x, axis=1)` is what that node gives. An attribute of None is left out."""

    def __getattr__(self, name):
        return partial(_applied, name)


op = _Standard()


def plus(x, *terms):
    """With those of the terms that are given."""
    return op.Sum(x, *(term for term in terms if term is not None))


def _is_plain(x):
    """onnx.reference is not to be trusted with empty tensors or edge values, and is slow."""
    is_tame = not is_float(x.dtype) or (np.abs(x.astype(np.float64)) < 1e4).all()
    return 0 < x.size <= _MOST_ELEMENTS and is_tame


def assert_allowed(name, form, count=12, dtypes=(), applies=lambda step: True):
    """On so many generated cases, the oracle specifies and allows what `form` gives.

    That is called like the oracle, with floats as float64 so that its own rounding has no say. It
    returns None for an output that it has no opinion on.
    """
    (scope,) = scopes([name], dtypes, ())
    for seed in range(_MOST_SEEDS):
        case = scope.build({"inside": None, "second run": None}, random.Random(seed).randrange)
        if max(case.origin.sizes) > _MOST_ELEMENTS:
            continue
        step = next(step for step in expected(case).steps if step.op == name)
        if not all(x is None or _is_plain(x) for x in step.inputs) or not applies(step):
            continue
        if example_of(step.outputs[0]) is None or is_all_open(step.outputs[0]):
            continue
        inputs = [
            x.astype(float) if x is not None and is_float(x.dtype) else x for x in step.inputs
        ]
        with np.errstate(all="ignore"):
            results = form(*inputs, **step.attributes)
            results = results if isinstance(results, tuple) else (results,)
            for slot, (allowed, got) in enumerate(zip(step.outputs, results, strict=False)):
                if got is not None and (like := example_of(allowed)) is not None:
                    got = got.astype(like.dtype) if is_float(got.dtype) else got
                    verdict = compare(allowed, got).verdict
                    assert verdict is Verdict.AGREE, (verdict.value, seed, slot, case, like, got)
        if not (count := count - 1):
            return
    raise AssertionError(f"too few cases of {name} could be judged")


def results_of(name, *inputs, outputs=1, **attributes):
    """The oracle's expectations of one node."""
    own, names = OpId.parse(name), ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
    results = [f"y{n}" for n in range(outputs)]
    node = helper.make_node(own.name, names, results, domain=own.domain, **attributes)
    header = Net({"": 13, own.domain: 1} if own.domain else {"": 9}, (), {}, ()).header()
    trace = Evaluator(header, PrecisionProfile()).follow(
        [node], dict(zip(names, inputs, strict=True))
    )
    return [trace.values[result] for result in results]
