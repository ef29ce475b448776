"""Limits of the signal operators."""

LIMITS = [
    # dft.cc checks for this on purpose, though padding gives it a transform of zeros.
    (r"DFT input signal dimension must be greater than zero", "padding an empty signal"),
]
