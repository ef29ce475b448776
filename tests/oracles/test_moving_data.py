import numpy as np
import pytest
from helpers import expectations, floats, node_case, verdict_on

from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import Unspecified, allows_refusal, example_of

HIGHEST, LOWEST = 2**63 - 1, -(2**63)
ROW = floats([1, 2, 3, 4])
GRID = floats([[1, 2, 3], [4, 5, 6]])
ON_OFF = floats([0, 1])


def run(node, opset, *inputs):
    """Lists and numbers are given as int64."""
    arrays = [x if isinstance(x, np.ndarray) else np.array(x, np.int64) for x in inputs]
    return node_case(node, opset, *arrays, outputs=node.split("=")[0].count(",") + 1)


def cut(start, end, step, opset=13):
    return run('y = Slice(a, b, c, "", d)', opset, ROW, [start], [end], [step])


def pad(mode, pads, data=ROW, opset=19):
    return run(f'y = Pad<mode="{mode}">(a, b)', opset, data, pads)


def cache(mode, starts):
    node = f'y = TensorScatter<axis=1, mode="{mode}">(a, b, c)'
    return run(node, 24, GRID, floats([[7, 8], [9, 0]]), starts)


def scatter(reduction, indices, updates, opset=29):
    node = f'y = ScatterElements<axis=1, reduction="{reduction}">(a, b, c)'
    return run(node, opset, GRID, indices, floats(updates))


def one_hot(indices, opset=11):
    return run("y = OneHot(a, b, c)", opset, indices, 2, ON_OFF)


def channels(*values):
    return floats(values).reshape(1, -1, 1, 1)


@pytest.mark.parametrize(
    ("case", "right"),
    [
        (run("y = Shape<start=-9, end=-1>(a)", 15, GRID), [2]),
        (run("y = Shape<start=2, end=1>(a)", 15, GRID), []),
        (run("y = Size(a)", 13, floats(7)), 1),
        (run("y = Flatten<axis=0>(a)", 13, floats(7)), [[7]]),
        (run("y = Flatten<axis=-2>(a)", 13, GRID), [[1, 2, 3, 4, 5, 6]]),
        (run("y = Squeeze(a, b)", 13, floats([[7]]), []), [[7]]),
        (run("y = Unsqueeze<axes=[-1, 0]>(a)", 11, floats([7, 8])), [[[7], [8]]]),
        (run("y = Transpose(a)", 13, GRID), [[1, 4], [2, 5], [3, 6]]),
        (cut(-1, LOWEST, -2), [4, 2]),
        (cut(-1, HIGHEST, -1), []),
        (cut(-9, LOWEST, -1), [1]),
        (cut(HIGHEST, LOWEST, LOWEST), [4]),
        (run("y = Slice(a, b, c)", 13, GRID, [1], [9]), [[4, 5, 6]]),
        (run("y = Concat<axis=-1>(a, b)", 13, GRID[:, :0], GRID[:, 2:]), [[3], [6]]),
        (run("y = Gather<axis=1>(a, b)", 13, GRID, -1), [3, 6]),
        (run("y = Gather(a, b)", 13, np.array(["p", "q"], object), 1), "q"),
        (run("y = GatherElements(a, b)", 13, GRID, [[-1, 0]]), [[4, 2]]),
        (run("y = Expand(a, b)", 13, GRID[:, :1], [1, 0]), [[], []]),
        (run("y = Tile(a, b)", 13, GRID[:, :1], [1, 2]), [[1, 1], [4, 4]]),
        (pad("constant", [2, -3]), [0, 0, 1]),
        (pad("constant", [-5, 3]), [0, 0]),
        (pad("edge", [-3, 2]), [4, 4, 4]),
        (pad("reflect", [5, 0], ROW[:3]), [2, 1, 2, 3, 2, 1, 2, 3]),
        (pad("wrap", [0, 3], ROW[:2]), [1, 2, 1, 2, 1]),
        (pad("constant", [1, 0], np.array(["p"], object)), ["", "p"]),
        (run("y = Pad<pads=[0, 1], value=2.5>(a)", 10, ROW[:1]), [1, 2.5]),
        (run('y = Pad(a, b, "", c)', 18, GRID, [-2, 1], [-1]), [[3, 0], [6, 0]]),
        (run("y = CenterCropPad(a, b)", 18, GRID, [3, 2]), [[1, 2], [4, 5], [0, 0]]),
        (scatter("none", [[-1]], [[9]]), [[1, 2, 9], [4, 5, 6]]),
        (scatter("mean", [[0, -3]], [[3, 5]]), [[3, 2, 3], [4, 5, 6]]),
        (cache("linear", [1, 0]), [[1, 7, 8], [9, 0, 6]]),
        (cache("circular", [2, HIGHEST]), [[8, 2, 7], [4, 9, 0]]),
        (run("y = Compress(a, b)", 11, GRID, np.array([0, 1, 0, 1], bool)), [2, 4]),
        (run("y = NonZero(a)", 13, floats([-0.0, np.nan, 1e-45])), [[1, 2]]),
        (run("y = NonZero(a)", 13, np.array(["", "0"], object)), [[1]]),
        (run("y = NonZero(a)", 13, floats(3)), []),
        (one_hot(floats([1.9, -0.9, -2.9, 2])), [[0, 1], [1, 0], [1, 0], [0, 0]]),
        (one_hot(np.array([2**64 - 1], np.uint64)), [[0, 0]]),
        (run("y = Trilu<upper=0>(a, b)", 14, GRID, 1), [[1, 2, 0], [4, 5, 6]]),
        (run("y = Trilu(a, b)", 14, GRID, LOWEST), [[1, 2, 3], [4, 5, 6]]),
        (
            run("y = DepthToSpace<blocksize=2>(a)", 1, channels(*range(8))),
            [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]],
        ),
        (
            run('y = SpaceToDepth<blocksize=2, mode="CRD">(a)', 28, ROW.reshape(1, 1, 2, 2)),
            channels(1, 2, 3, 4).tolist(),
        ),
        (run("y = ReverseSequence(a, b)", 10, GRID, [2, 0, 1]), [[4, 2, 3], [1, 5, 6]]),
    ],
)
def test_right_values(case, right):
    assert example_of(*expectations(case)).tolist() == right


@pytest.mark.parametrize(("length", "parts"), [(7, [3, 3, 1]), (4, [2, 2, 0]), (0, [0, 0, 0])])
def test_the_last_part_of_a_split_is_the_smaller(length, parts):
    case = run("x, y, z = Split<num_outputs=3>(a)", 18, np.zeros(length))
    assert [len(part) for part in expectations(case)] == parts


@pytest.mark.parametrize(
    ("case", "got", "verdict"),
    [
        (cut(-9, LOWEST, -1, opset=11), [], "agree"),
        (cut(-9, LOWEST, -1), [], "wrong-shape"),
        (run("y = Squeeze<axes: ints = []>(a)", 11, floats([7])), 7, "agree"),
        (run("y = Squeeze(a, b)", 13, floats([7]), []), 7, "wrong-shape"),
        (pad("wrap", [-1, 1]), [2, 3, 4, 2], "agree"),
        (pad("wrap", [-1, 1]), [2, 3, 4, 1], "agree"),
        (pad("wrap", [-1, 1]), [2, 3, 4, 4], "wrong-value"),
        (pad("reflect", [1, 0]), [1, 1, 2, 3, 4], "wrong-value"),
        (pad("constant", [1, -4]), [-0.0], "wrong-value"),
        (one_hot([-1], opset=9), [[0, 0]], "agree"),
        (one_hot([-1], opset=9), [[0, 1]], "agree"),
        (one_hot([-1]), [[0, 0]], "wrong-value"),
        (one_hot(floats([np.nan, 1])), [[1, 0], [0, 1]], "agree"),
        (one_hot(floats([np.nan, 1])), [[1, 0], [0, 0]], "wrong-value"),
    ],
)
def test_verdicts(case, got, verdict):
    assert verdict_on(case, got) == verdict


@pytest.mark.parametrize(
    ("case", "allowed"),
    [
        (pad("reflect", [3, 0]), False),
        (pad("reflect", [4, 0]), True),
        (pad("wrap", [9, 0]), False),
        (pad("constant", [-4, 1]), False),
        (pad("constant", [-5, 1]), True),
        (pad("edge", [-4, 0]), False),
        (one_hot([-1], opset=9), True),
    ],
)
def test_what_may_be_refused(case, allowed):
    assert allows_refusal(*expectations(case)) == allowed


@pytest.mark.parametrize(
    "case",
    [
        pad("edge", [-4, 1]),
        cache("circular", [-1, 0]),
        run("w, x, y, z = Split<num_outputs=4>(a)", 18, np.zeros(5)),
    ],
)
def test_unspecified(case):
    assert isinstance(expectations(case)[0], Unspecified)


@pytest.mark.parametrize(
    "case",
    [
        run("y = Flatten<axis=3>(a)", 13, GRID),
        run("y = Squeeze(a, b)", 13, GRID, [0]),
        run("y = Unsqueeze(a, b)", 13, ROW, [0, -3]),
        run("y = Transpose<perm=[0, 0]>(a)", 13, GRID),
        cut(0, 1, 0),
        run("y = Concat<axis=0>(a, b)", 13, GRID, GRID[:, 1:]),
        run("x, y = Split<axis=1>(a)", 13, GRID),
        run("x, y = Split(a, b)", 18, ROW, [1, 2]),
        run("y = Gather(a, b)", 13, GRID, [2]),
        run("y = GatherElements(a, b)", 13, GRID, [[0, 0, 0, 0]]),
        run("y = Expand(a, b)", 13, GRID, [2]),
        run("y = Tile(a, b)", 13, GRID, [2]),
        pad("wrap", [1, 1], opset=18),
        pad("constant", [-3, -2]),
        run("y = CenterCropPad(a, b)", 18, GRID, [2]),
        scatter("none", [[0, -3]], [[3, 5]]),
        scatter("max", [[0]], [[3]], opset=16),
        cache("linear", [2, 0]),
        run("y = Compress<axis=0>(a, b)", 11, GRID, np.ones(3, bool)),
        run("y = OneHot(a, b, c)", 11, [0], -1, ON_OFF),
        run("y = Trilu(a)", 14, ROW),
        run("y = DepthToSpace<blocksize=2>(a)", 13, channels(1, 2)),
        run("y = ReverseSequence(a, b)", 10, GRID, [3, 0, 0]),
    ],
)
def test_invalid_cases_are_refused(case):
    with pytest.raises(InvalidCase):
        expectations(case)
