"""Recurrent layers, on values worked out from the text."""

import math

import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase


def layer(op, attributes, x, w, r, more="", *rest):
    """One sample and one neuron, with a weight for each gate."""
    node = f"y = {op}<{attributes}>(a, b, c{more})"
    sides = 1 + ("bidirectional" in attributes)
    x, w, r = floats(x).reshape(-1, 1, 1), *(floats(v).reshape(sides, -1, 1) for v in (w, r))
    return node_case(node, 22, x, w, r, *rest)


def verdict(case, y):
    return verdict_on(case, floats(y).reshape(len(case.inputs[0][0]), -1, 1, 1))


@pytest.mark.parametrize(
    ("name", "given", "x", "y"),
    [
        ("Relu", "", [-1, 2], [0, 2]),
        ("Relu", ", clip=1.5", [-1, 2], [0, 1.5]),
        ("LeakyRelu", "", [-100, 2], [-1, 2]),
        ("ThresholdedRelu", "", [0.5, 2], [0, 2]),
        ("ThresholdedRelu", ", activation_alpha=[0.25]", [0.5, 0.125], [0.5, 0]),
        ("Elu", "", [math.log(0.5), 2], [-0.5, 2]),
        ("HardSigmoid", "", [-3, 1, 3], [0, 0.7, 1]),
        ("Softsign", "", [-3, 1], [-0.75, 0.5]),
        ("Softplus", "", [0, 100], [math.log(2), 100]),
        ("Affine", ", activation_alpha=[2.0], activation_beta=[3.0]", [1], [5]),
        ("ScaledTanh", ", activation_alpha=[2.0], activation_beta=[3.0]", [1], [2 * math.tanh(3)]),
    ],
)
def test_activations(name, given, x, y):
    case = layer("RNN", f'activations=["{name}"]{given}', x, 1, 0)
    assert verdict(case, y) == "agree"
    assert verdict(case, np.add(y, 0.001)) == "wrong-value"


def relus(count):
    return "activations=" + str(["Relu"] * count).replace("'", '"')


def lengths(length):
    return ', "", d', np.array([length], np.int32)


LEAKY = 'direction="bidirectional", activations=["Relu", "LeakyRelu"], activation_alpha='
RESET = [1], [0, 2, 0], [0, 0, 1], ', d, "", e', floats([[0, 0, 0, 0, 0, 5]]), floats([[[3]]])
CELL = [1], [0.25, 1, 0.5, 2], [0] * 4, ', "", "", "", d', floats([[[8]]])


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (layer("RNN", relus(1), [1, 2, 4], 1, 1), [[1, 3, 7]], [7, 6, 4]),
        # Ruling padded-steps.
        (layer("RNN", relus(1), [1, 2, 4], 1, 1, *lengths(2)), [[1, 3, 0], [1, 3, 3]], [1, 3, 7]),
        (
            layer("RNN", relus(1) + ', direction="reverse"', [1, 2, 4], 1, 1, *lengths(2)),
            [[3, 2, 0]],
            [7, 6, 0],
        ),
        # Ruling alpha-order.
        (layer("RNN", LEAKY + "[2.0]", [-1], [1, 1], [0, 0]), [[0, -2]], [0, -0.01]),
        (layer("RNN", LEAKY + "[2.0, 3.0]", [-1], [1, 1], [0, 0]), [[0, -2], [0, -3]], [0, -1]),
        (layer("GRU", relus(2), *RESET), [[11]], [16]),
        (layer("GRU", relus(2) + ", linear_before_reset=1", *RESET), [[16]], [11]),
        (layer("LSTM", relus(3), *CELL), [[4.5]], [3]),
        # Rulings coupled-gates and cell-clip.
        (layer("LSTM", relus(3) + ", input_forget=1", *CELL), [[6.5], [5]], [4.5]),
        (layer("LSTM", relus(3) + ", clip=1.0", *CELL), [[1], [4.25]], [4.5]),
    ],
)
def test_layers(case, right, wrong):
    assert {verdict(case, y) for y in right} == {"agree"}
    assert verdict(case, wrong) == "wrong-value"


@pytest.mark.parametrize(
    ("name", "x", "y", "expected"),
    [
        ("Softplus", 100, np.inf, "wrong-value"),
        ("Softplus", 1e30, np.inf, "imprecise"),
        ("Relu", np.nan, 0, "unspecified"),
        ("Tanh", np.nan, 1, "wrong-value"),
        ("Affine", 1, 1, "unspecified"),
    ],
)
def test_edges(name, x, y, expected):
    assert verdict(layer("RNN", f'activations=["{name}"]', x, 1, 0), y) == expected


def test_the_biases_may_be_added_first():
    case = layer("RNN", "hidden_size=1", 1, -np.inf, 0, ", d", floats([[2e38, 2e38]]))
    assert verdict(case, np.nan) == "imprecise"


@pytest.mark.parametrize(
    "case",
    [
        layer("RNN", 'activations=["Gelu"]', 1, 1, 1),
        layer("RNN", relus(1), 1, 1, 1, *lengths(2)),
        layer("GRU", relus(2), 1, 1, 1),
        layer("GRU", relus(1), 1, [1] * 3, [1] * 3),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)


@pytest.mark.parametrize(("weight", "nan"), [(-200, "unspecified"), (1, "wrong-value")])
def test_an_infinite_peephole_may_meet_a_cell_state_that_rounds_to_zero(weight, nan):
    """The output gate's. The input gate has this weight."""
    zero, peepholes = floats([[[0]]]), floats([[0, np.inf, 0]])
    case = layer(
        "LSTM", "hidden_size=1", 1, [weight, 1, 1, 1], [0] * 4, ', "", "", d, d, e', zero, peepholes
    )
    assert verdict(case, np.nan) == nan


@pytest.mark.parametrize(("weight", "nan"), [(-200, "agree"), (1, "wrong-value")])
def test_an_infinite_weight_may_meet_a_state_that_rounds_to_zero(weight, nan):
    start = floats([[[1]]])
    case = layer(
        "LSTM", "hidden_size=1", [1, 1], [weight, 1, 1, 1], [0, 0, 0, np.inf], ', "", "", d', start
    )
    first = 0 if weight < 0 else math.tanh(1 / (1 + math.exp(-1))) / (1 + math.exp(-1))
    assert verdict(case, [first, np.nan]) == nan
