"""The oracles against ONNX's own node tests, loaded from the installed package."""

import warnings

import numpy as np
import pytest
from helpers import OPS
from onnx.backend.test.case.node import collect_testcases

from opdiff.core._expectation import PrecisionProfile, example_of, unspecified_elements
from opdiff.oracles._evaluate import evaluate

# Ruling overhang: this test divides by the whole kernel, even where it hangs past the input.
COUNTS_OVERHANG = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


@pytest.fixture(scope="module")
def node_tests():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return [test for test in collect_testcases() if len(test.model.graph.node) == 1]


@pytest.mark.parametrize("op", OPS)
def test_the_oracle_reproduces_every_node_test(node_tests, op):
    tests = [test for test in node_tests if test.model.graph.node[0].op_type == op]
    assert len(tests) >= 4
    for test in tests:
        for inputs, outputs in test.data_sets:
            results = evaluate(test.model, list(inputs), PrecisionProfile()).outputs
            for result, theirs in zip(results, outputs, strict=True):
                assert unspecified_elements(result) is None, test.name
                if test.name == COUNTS_OVERHANG:
                    inside = np.array([5] * 8 + [4]) / 5  # the last window has 4 of its 5 cells
                    theirs = (theirs / np.einsum("i,j,k", *[inside] * 3)).astype(theirs.dtype)
                # Their own tolerance, since some of them give only four digits.
                np.testing.assert_allclose(
                    example_of(result), theirs, test.rtol, test.atol, err_msg=test.name, strict=True
                )
