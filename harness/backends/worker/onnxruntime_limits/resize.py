"""Limits of Resize, Upsample and GridSample."""

LIMITS = [
    # upsamplebase.h lists the layouts that it has kernels for.
    (
        r"'(Linear|Cubic)' mode only support",
        "interpolating other axes than an image's or a volume's",
    ),
    # It also lists the modes that take these two attributes, when the kernel is made.
    (r"when anti-aliasing is set, Resize only supports mode", "antialias with nearest"),
    (r"exclude_outside can be set to 1 (only )?when", "exclude_outside with a filter of two cells"),
    # grid_sample.cc enforces both.
    (r"Only support GridSample Cubic mode in 4-D cases", "cubic sampling of a volume"),
    (r"Only 4-D (or 5-D )?tensor is supported", "sampling other than images and volumes"),
]
