"""Limits of Resize, Upsample and GridSample."""

LIMITS = [
    # upsamplebase.h lists the layouts that it has kernels for.
    (
        r"'(Linear|Cubic)' mode only support",
        "interpolating other axes than an image's or a volume's",
    ),
    # grid_sample.cc enforces both.
    (r"Only support GridSample Cubic mode in 4-D cases", "cubic sampling of a volume"),
    (r"Only 4-D (or 5-D )?tensor is supported", "sampling other than images and volumes"),
]
