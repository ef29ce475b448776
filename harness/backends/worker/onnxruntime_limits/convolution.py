"""Limits of the convolutions and pools."""

LIMITS = [
    # Conv, ConvInteger and QLinearConv refuse the two together, whatever the kernel.
    (r"Dilation not supported for AutoPadType::SAME", "a dilated convolution with SAME padding"),
    # The pools have a loop for each of one, two and three spatial axes.
    (r"Unsupported (pooling size|kernel dimension)", "pooling over more than three spatial axes"),
    # DeformConv's kernel is written for images alone, and checks that first.
    (r"DeformConv\w* Input X must be 4D", "DeformConv over other than two spatial axes"),
    # conv_integer.cc says so of a w_zero_point with more than one element.
    (r"Non per-tensor quantization is not supported", "ConvInteger with zero points per channel"),
]
