"""Limits of the normalizations."""

LIMITS = [
    # mean_variance_normalization.cc says so when it is left with no axis to reduce.
    (r"No valid axes are specified. This is not handled now", "an empty list of axes"),
]
