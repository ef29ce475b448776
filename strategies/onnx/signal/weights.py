"""Weights that are made from a few numbers: the cosine windows and the mel filter bank."""

from collections.abc import Iterable

import numpy as np

from opdiff.core.choice import Role
from opdiff.core.dtypes import DTYPES, DType, onnx_code
from opdiff.operators import generator
from opdiff.strategies.choices import odds
from opdiff.strategies.draft import Draft
from opdiff.strategies.shapes import TILES

_SIZES = tuple(sorted((*range(2, 21), *range(2, 21), 1, 1, *TILES[::2], 400, 512, 1024, 4099)))


def _mostly_float32(d: Draft, name: str, dtypes: Iterable[DType], percent: int) -> DType:
    other = d.choices.flag(f"other {name} type", percent)
    return d.any_dtype(name, dtypes) if other else DTYPES["float32"]


def _output_dtype(d: Draft) -> DType:
    # Integers hold next to nothing of a weight between 0 and 1.
    dtype = _mostly_float32(d, "output", d.schema.outputs[0].dtypes, 55)
    d.set("output_datatype", onnx_code(dtype))
    return dtype


@generator("HannWindow", "HammingWindow", "BlackmanWindow")
def cosine_window(d: Draft) -> None:
    size = d.choices.integer("size", 1, 8192, _SIZES, role=Role.SIZE)
    d.fixed("size", size, d.dtype)
    d.option("periodic", {1: 1, 0: 1})
    if d.has("alpha"):
        d.number("alpha", 1.0, 0.5, 25 / 46, 0.0, 10.25)
        d.number("beta", 1.0, 0.5, 21 / 46, 0.0, -3.5)
    d.output("y", 1, _output_dtype(d))


@generator("MelWeightMatrix")
def mel_weight_matrix(d: Draft) -> None:
    choose = d.choices
    bands = d.length("bands", 128, odds({1: 3, 2: 3, 3: 3, 5: 2, 8: 2, 40: 1, 80: 1}))
    d.fixed("num_mel_bins", bands, d.dtype)
    # Counted from 2, the shortest transform that has two rows.
    dft_length = 1 + choose.integer("dft_length", 1, 1024, _SIZES, role=Role.SIZE)
    dft_length = choose.pick("usual dft_length", {None: 30, 1: 1, 400: 2, 512: 2}) or dft_length
    d.fixed("dft_length", dft_length, d.dtype)
    rate = choose.pick("sample_rate", {8192: 3, 16_000: 3, 1000: 1, 11_025: 1, 44_100: 2})
    d.fixed("sample_rate", rate, d.dtype)

    edges = _mostly_float32(d, "edges", d.schema.inputs[3].dtypes, 20)
    lower = choose.pick("lower edge", {0.0: 4, 0.01: 2, 0.1234: 2, 0.3: 1})
    upper = choose.pick("upper edge", {0.75: 3, 1.0: 3, 0.95: 3, 0.3456: 1})
    for name, share in (("lower_edge_hertz", lower), ("upper_edge_hertz", upper)):
        hertz = np.array(share * rate / 2).astype(edges)
        # A coarse type may round it past half the sample rate.
        d.fixed(name, hertz if float(hertz) <= rate / 2 else 0.99 * rate / 2, edges)
    d.output("y", 2, _output_dtype(d))
