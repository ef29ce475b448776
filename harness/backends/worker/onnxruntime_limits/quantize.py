"""Limits of the quantizing operators."""

LIMITS = [
    # quantize_linear.cc enforces this when the kernel is made.
    (r"QuantizeLinear only supports precision", "QuantizeLinear dividing in bfloat16 or float64"),
]
