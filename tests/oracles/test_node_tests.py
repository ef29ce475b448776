"""The oracles against ONNX's own node tests, loaded from the installed package."""

import fnmatch
import tomllib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import expectations, expected
from onnx.backend.test.case.node import collect_testcases

from opdiff import Case
from opdiff.core.dtypes import STRING
from opdiff.core.errors import InvalidCase, NoOracle
from opdiff.core.expectation import OneOf, example_of, unspecified_elements
from opdiff.core.values import widened
from opdiff.judge.compare import compare_outputs

RULED = tomllib.loads(Path(__file__).with_name("ruled_node_tests.toml").read_text())


def plain(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    if isinstance(value, list):
        return list(map(plain, value))
    if value is None:
        return None
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind == "U" else array


def is_close(ours, theirs, test):
    """By their own tolerance, since some of them give only four digits."""
    if not isinstance(ours, np.ndarray) or not isinstance(theirs, np.ndarray):
        if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
            return all(is_close(*pair, test) for pair in zip(ours, theirs, strict=True))
        return ours is theirs
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return False
    if ours.dtype == STRING:
        return ours.tolist() == theirs.tolist()
    # ONNX's runner allows bfloat16 two units in the last place.
    rtol = max(test.rtol, 2**-6) if ours.dtype.name == "bfloat16" else test.rtol
    return np.allclose(widened(ours), widened(theirs), rtol, test.atol, equal_nan=True)


def problem_with(test):
    """Why the oracles do not reproduce a test, or None if they do."""
    for inputs, outputs in test.data_sets:
        try:
            made = expected(case := Case(test.model, (tuple(plain(list(inputs))),)))
        except (InvalidCase, NoOracle) as error:
            return str(error)
        own, theirs = expectations(case), plain(list(outputs))
        comparisons = compare_outputs(own, theirs, made.slots)
        for ours, value, comparison in zip(own, theirs, comparisons, strict=True):
            readings = ours.accepted if isinstance(ours, OneOf) else [ours]
            vague = any(unspecified_elements(reading) is not None for reading in readings)
            # Some tests cast floats to integers that cannot hold them, which the text leaves open.
            allowed = comparison.verdict == "agree" and (not vague or "_cast" in test.name)
            if not allowed and not any(is_close(example_of(r), value, test) for r in readings):
                return f"{comparison.verdict}{', partly unspecified' * vague}"
    return None


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = collect_testcases()
    return [
        test
        for test in tests
        if all(o.domain in ("", "ai.onnx", "ai.onnx.ml") for o in test.model.opset_import)
    ]


def test_the_oracles_reproduce_every_node_test_but_the_ruled_ones(node_tests):
    problems = {test.name: problem for test in node_tests if (problem := problem_with(test))}
    assert len(node_tests) > 2000
    matches = {pattern: fnmatch.filter(problems, pattern) for pattern in RULED}
    ruled = {name for names in matches.values() for name in names}
    assert {name: problem for name, problem in problems.items() if name not in ruled} == {}
    assert all(matches.values())
