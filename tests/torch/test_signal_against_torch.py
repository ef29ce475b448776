"""Transforms and windows, against PyTorch."""

import numpy as np
import pytest
import torch
from helpers import steps_and_results

from opdiff.core.dtypes import dtype_of
from opdiff.judge.compare import compare


def numbers(pairs):
    return pairs[..., 0] if pairs.shape[-1] == 1 else torch.view_as_complex(pairs)


def dft(op, x, dft_length=None, axis=None, *, inverse, onesided):
    n = None if dft_length is None else int(dft_length)
    dim = (-2 if axis is None else int(axis)) % x.ndim
    if not x.numel() or (inverse and onesided and n is None and x.shape[dim] == 1):
        return None
    y = getattr(torch.fft, "i" * inverse + "r" * onesided + "fft")(numbers(x), n, dim)
    return torch.view_as_real(y.resolve_conj()) if y.is_complex() else y[..., None]


def stft(op, signal, step, window=None, length=None, *, onesided):
    if window is None:
        window = torch.ones(signal.shape[1] if length is None else int(length), dtype=signal.dtype)
    if not signal.numel() or len(window) > signal.shape[1]:
        return None
    y = torch.stft(
        numbers(signal),
        len(window),
        min(int(step), signal.shape[1]),
        window=window,
        center=False,
        onesided=bool(onesided),
        return_complex=True,
    )
    return torch.view_as_real(y.transpose(1, 2).resolve_conj())


def cosine_window(op, size, periodic, output_datatype, alpha=25 / 46, beta=21 / 46):
    if size == 1:  # PyTorch makes every such window 1
        return None
    function = getattr(torch, op.lower().replace("window", "_window"))
    coefficients = (alpha, beta) if op == "HammingWindow" else ()
    y = function(int(size), bool(periodic), *coefficients)
    return y.numpy().astype(dtype_of(output_datatype))


@pytest.mark.parametrize(
    ("op", "compute"),
    [
        ("DFT", dft),
        ("STFT", stft),
        *((f"{name}Window", cosine_window) for name in ("Hann", "Hamming", "Blackman")),
    ],
)
def test_generated_cases(op, compute):
    agreed = 0
    for case, step, results in steps_and_results(op, 400, ("float32", "float64", "int64")):
        inputs = [None if value is None else torch.tensor(value) for value in step.inputs]
        if (y := compute(op, *inputs, **step.attributes)) is not None:
            verdict = compare(results[0], np.asarray(y)).verdict
            assert verdict in ("agree", "unspecified", "imprecise"), case
            agreed += verdict == "agree"
    assert agreed > 330
