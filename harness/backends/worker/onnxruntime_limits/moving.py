"""Limits of the operators that move data."""

LIMITS = [
    # slice.cc checks the rank before anything else.
    (r"Cannot slice scalars", "slicing a scalar"),
]
