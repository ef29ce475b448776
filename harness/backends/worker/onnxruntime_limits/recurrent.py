"""Limits of RNN, GRU and LSTM."""

LIMITS = [
    # Each kernel enforces this when it is made.
    (r"Batchwise recurrent operations \(layout == 1\) are not supported", "layout=1"),
    # The kernels are registered for double, and this refusal is all that they do with it.
    (r"(GRU|LSTM) operator does not support double yet", "GRU and LSTM in float64"),
]
