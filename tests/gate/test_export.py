"""ONNX's own runner, given only data.json, passes right results and fails wrong ones."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.numpy_helper import to_array


def tensors(folder, role):
    paths = folder.glob(f"test_data_set_0/{role}_*.pb")
    return {t.name: to_array(t) for t in map(onnx.load_tensor, paths)}


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", ["--op Exp,MatMul,Conv,Softmax,ReduceSum,LayerNormalization", "--graphs"]
)
def test_the_tolerance_holds_every_bound_and_little_more(opdiff, options):
    filters = ("--dtype", "float32", "--examples", 20, "--seed", 1)
    ran = opdiff("export", "--out", "cases", *options.split(), *filters)
    assert (ran.status, "fewer than" in ran.out) == (0, False)
    for folder in Path("cases").glob("test_*"):
        tolerance, bounds = json.loads((folder / "data.json").read_text()), tensors(folder, "bound")
        assert tolerance["atol"] < 0.02
        for name, stored in tensors(folder, "output").items():
            is_finite = np.isfinite(value := stored.astype(np.float64))
            size, bound = abs(value[is_finite]), bounds.get(name, np.zeros(value.shape))[is_finite]
            allowed = tolerance["atol"] + tolerance["rtol"] * size
            assert (bound <= allowed + 1e-300).all(), folder
            harmless = 0.99 if stored.dtype.kind in "biu" else 1e-300
            assert (allowed <= 16 * np.maximum(bound, size * 2**-10) + harmless).all(), folder
            assert not size.any() or (size > allowed).any(), folder  # zeros do not pass
