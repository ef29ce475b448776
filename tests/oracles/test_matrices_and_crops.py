"""CDist, Inverse, DynamicTimeWarping, CropAndResize, and the operators that ONNX retired."""

from fractions import Fraction

import numpy as np
import pytest
from helpers import floats
from unfused import assert_allowed, op, results_of

from opdiff.core.errors import InvalidCase
from opdiff.core.verdict import Verdict
from opdiff.judge.compare import compare

DISTANCES, INVERSE = "com.microsoft.CDist", "com.microsoft.Inverse"
WARPING, CROPS = "com.microsoft.DynamicTimeWarping", "com.microsoft.CropAndResize"
SINGLE = ("float32",)


@pytest.mark.parametrize(
    ("metric", "distance"),
    [
        ("sqeuclidean", 25),
        ("euclidean", 5),
        ("cityblock", 7),
        ("chebyshev", 4),
        ("cosine", 1 - 16 / 65),
    ],
)
def test_each_metric(metric, distance):
    a = floats([[3, 4], [0, 5]]) if metric == "cosine" else floats([[15, -1], [0, 5]])
    (y,) = results_of(DISTANCES, a, floats([[12, -5]]), metric=metric)
    assert y.value.shape == (2, 1)
    assert abs(y.value[0, 0] - distance) <= y.bound[0, 0] < 1e-4


def test_distances_that_cancel_are_imprecise_and_nan_is_wrong():
    (y,) = results_of(DISTANCES, floats([[1000.1]]), floats([[1000.2]]), metric="euclidean")
    verdicts = [compare(y, floats([[got]])).verdict for got in (0, 9, np.nan)]
    assert verdicts == [Verdict.IMPRECISE, Verdict.WRONG_VALUE, Verdict.WRONG_VALUE]


def eliminated(matrix):
    """Gauss-Jordan elimination, in fractions."""
    order = len(matrix)
    rows = np.vectorize(Fraction, [object])(np.hstack([matrix, np.eye(order)]))
    for n in range(order):
        pivot = n + abs(rows[n:, n]).argmax()
        rows[[n, pivot]] = rows[[pivot, n]]
        own = rows[n] / (rows[n, n] or 1)  # the result is open for a singular one
        rows -= np.outer(rows[:, n], own)
        rows[n] = own
    return rows[:, order:].astype(float)


def test_inverse():
    form = np.vectorize(eliminated, signature="(n,n)->(n,n)")
    assert_allowed(INVERSE, form, count=25, applies=lambda step: step.inputs[0].shape[-1] < 6)


def test_only_the_singular_matrix_of_a_batch_is_open():
    (y,) = results_of(INVERSE, floats([[[1, 2], [2, 4]], [[1, 2], [3, 4]]]))
    assert np.isinf(y.bound[0]).all()
    assert (y.bound[1] < 1e-4).all()


def every_path(row, column):
    if not (row or column):
        return [[(0, 0)]]
    before = [
        cell
        for cell in ((row - 1, column), (row, column - 1), (row - 1, column - 1))
        if min(cell) >= 0
    ]
    return [[*path, (row, column)] for cell in before for path in every_path(*cell)]


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 2), (4, 4)])
def test_the_paths_allowed_are_just_the_cheapest(shape):
    rng, paths = (
        np.random.default_rng(0),
        [np.array(p).T for p in every_path(shape[0] - 1, shape[1] - 1)],
    )
    for x in map(floats, (*rng.integers(-1, 3, (6, *shape)), *rng.normal(size=(6, *shape)))):
        costs = np.array([x[*path].sum(dtype=float) for path in paths])
        cheapest = [paths[n].tolist() for n in np.flatnonzero(costs == costs.min())]
        (y,) = results_of(WARPING, x)
        assert sorted(path.value.tolist() for path in y.accepted) == sorted(cheapest)


def test_crop_and_resize_is_resize_on_each_box():
    def form(x, rois, chosen, size, *, mode, extrapolation_value):
        how = {"coordinate_transformation_mode": "tf_crop_and_resize"}
        how |= {"mode": mode.removeprefix("bi"), "extrapolation_value": extrapolation_value}
        sizes = [x.shape[1], *size.tolist()]
        boxes = np.insert(rois, [0, 2], [0, 1], axis=1)
        crops = (
            op.Resize(x[n], box, None, sizes, **how) for n, box in zip(chosen, boxes, strict=True)
        )
        return np.stack(list(crops))

    assert_allowed(CROPS, form, count=25, dtypes=SINGLE)


def cropped(x, *, border, scale=None):
    left, top, right, bottom = border
    if scale:
        return op.Slice(x, [top, left], [top + scale[0], left + scale[1]], [2, 3])
    return op.Slice(x, [top, left], [x.shape[2] - bottom, x.shape[3] - right], [2, 3])


RETIRED = {
    "Affine": lambda x, alpha, beta: op.Add(op.Mul(x, alpha), beta),
    "Scale": lambda x, scale: op.Mul(x, scale),
    "ScaledTanh": lambda x, alpha, beta: op.Mul(op.Tanh(op.Mul(x, beta)), alpha),
    "ParametricSoftplus": lambda x, alpha, beta: op.Mul(op.Softplus(op.Mul(x, beta)), alpha),
    "ImageScaler": lambda x, scale, bias=0.0: op.Add(
        op.Mul(x, scale), np.reshape(bias, (-1, 1, 1))
    ),
    "Crop": cropped,
    "DynamicSlice": op.Slice,
}


@pytest.mark.parametrize("name", RETIRED)
def test_a_retired_operator_is_what_took_its_place(name):
    assert_allowed(name, RETIRED[name], dtypes=SINGLE)


IMAGE, BOX = np.zeros((1, 2, 3, 3), np.float32), floats([[0, 0, 1, 1]])


@pytest.mark.parametrize(
    ("name", "inputs", "given", "problem"),
    [
        (DISTANCES, [BOX, BOX[:, :3]], {}, "one length"),
        (DISTANCES, [BOX, BOX], {"metric": "crow"}, "no metric"),
        (INVERSE, [BOX], {}, "square"),
        (WARPING, [IMAGE[0]], {}, "one matrix"),
        (CROPS, [IMAGE, BOX, np.int32([1]), np.int32([2, 2])], {}, "no such image"),
        (CROPS, [IMAGE, BOX, np.int32([0]), np.int32([2, 0])], {}, "positive"),
        ("ImageScaler", [IMAGE], {"bias": [1.0]}, "each channel"),
        ("Crop", [IMAGE], {"border": [2, 0, 0, 0], "scale": [1, 2]}, "does not fit"),
    ],
)
def test_a_mistake_is_invalid(name, inputs, given, problem):
    with pytest.raises(InvalidCase, match=problem):
        results_of(name, *inputs, **given)
