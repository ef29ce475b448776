"""The errors by which onnxruntime declares a limit, rather than shows a bug.

An entry belongs here only if the source refuses the case on purpose, in words that say so.
Any other error on a valid model is a finding.
"""

from .defaults import series_of

# A pattern of the error's text, and the limit that it stands for.
DECLARED_LIMITS = {
    # Kernels are registered by operator, version and type; there is none for this node.
    r"Could not find an implementation for|Failed to find kernel for": "no kernel",
    # Each release says which opsets and IR versions it supports.
    r"official support for domain \S+ is till opset": "opset too new",
    r"Unsupported model IR version": "IR version too new",
    # ONNX has at times added to an opset after a release of onnxruntime had taken it in.
    r"No Op registered for": "newer than its ONNX",
    # It promises nothing below opset 7. The float16 casts that it inserts there are not valid,
    # and that error only comes before the one which says that there is no kernel.
    r"Mismatched attribute type in 'Inserted\w*Cast\w* : to'": "opset too old",
    # Complex numbers are left out of the build.
    r"MLDataType for: \S+ is not currently registered or supported": "type not built in",
    r"NOT_IMPLEMENTED :\s*$": "type not built in",  # all that it says of a complex constant
    # We turned the fall-back off, and the provider does not claim the node.
    r"fallback to CPU EP has been explicitly disabled": "the provider does not take the node",
    # OpenVINO's provider takes an If whole, and only then finds that it lacks what is inside.
    r"OpenVINO does not support the following ONNX": "the provider does not take the node",
    # pool_attributes.h enforces both before it looks at any data.
    r"Pad should be smaller than kernel": "pooling with a pad as long as the kernel",
    r"Only N can be zero": "pooling an input that is empty on another axis than the batch",
    # batch_norm.h enforces this when the kernel is made.
    r"Training mode (does not support non-|only supports )spatial BN": "training with spatial=0",
    # scatter_nd.cc has a kernel for each of these whose whole body is this refusal.
    r"CPU execution provider: (MLFloat16|BFloat16|bool|string) data type is not supported with": (
        "this reduction on float16, bfloat16, bool or string"
    ),
    # Attention-25 was added to opset 25 later, so some releases have the opset without it.
    r"Unrecognized attribute: (left|right)_window_size for operator Attention": "opset too new",
    # Release 1.24 lacks the routine that adds a float16 mask, and says so.
    r"Add_Fp16 is not supported": "a float16 mask",
    # It takes a sequence longer than the caches for a request to extend them.
    r"Updating cos_cache and sin_cache in RotaryEmbedding": "more tokens than cached positions",
    # It checks a local function against the schemas that it has, before it refuses opset 29.
    r"output count for op LinearAttention in function \w+: expected 2 to 2": "opset too new",
    # Conv, ConvInteger and QLinearConv refuse the two together, whatever the kernel.
    r"Dilation not supported for AutoPadType::SAME": "a dilated convolution with SAME padding",
    # The pools have a loop for each of one, two and three spatial axes.
    r"Unsupported (pooling size|kernel dimension)": "pooling over more than three spatial axes",
    # DeformConv's kernel is written for images alone, and checks that first.
    r"DeformConv\w* Input X must be 4D": "DeformConv over other than two spatial axes",
    # conv_integer.cc says so of a w_zero_point with more than one element.
    r"Non per-tensor quantization is not supported": "ConvInteger with zero points per channel",
    # constant_of_shape_base.h dispatches on a list of types, and refuses the others by name.
    r"Unsupported value attribute datatype": "ConstantOfShape of this type",
    # tensorprotoutils.cc makes sparse constants dense for numbers only.
    r"Unsupported sparse tensor data type": "a sparse Constant of strings",
    # slice.cc checks the rank before anything else.
    r"Cannot slice scalars": "slicing a scalar",
    # quantize_linear.cc enforces this when the kernel is made.
    r"QuantizeLinear only supports precision": "QuantizeLinear dividing in bfloat16 or float64",
    # Each kernel enforces this when it is made.
    r"Batchwise recurrent operations \(layout == 1\) are not supported": "layout=1",
    # The kernels are registered for double, and this refusal is all that they do with it.
    r"(GRU|LSTM) operator does not support double yet": "GRU and LSTM in float64",
    # upsamplebase.h lists the layouts that it has kernels for.
    r"'(Linear|Cubic)' mode only support": "interpolating other axes than an image's or a volume's",
    # It also lists the modes that take these two attributes, when the kernel is made.
    r"when anti-aliasing is set, Resize only supports mode": "antialias with nearest",
    r"exclude_outside can be set to 1 (only )?when": "exclude_outside with a filter of two cells",
    # grid_sample.cc enforces both.
    r"Only support GridSample Cubic mode in 4-D cases": "cubic sampling of a volume",
    r"Only 4-D (or 5-D )?tensor is supported": "sampling other than images and volumes",
    # dft.cc checks for this on purpose, though padding gives it a transform of zeros.
    r"DFT input signal dimension must be greater than zero": "padding an empty signal",
    # mean_variance_normalization.cc says so when it is left with no axis to reduce.
    r"No valid axes are specified. This is not handled now": "an empty list of axes",
    # It takes letter case from the system's locales, and asks for the missing one to be installed.
    r"Failed to construct locale with name": "locale not installed",
    # tree_ensemble_common.h checks each member when the kernel is made.
    r"MemberShip values is only implemented for integers": "a tree's sets of other than integers",
    # attention_base.cc checks for the two together.
    r"Attention cannot have both past and \w+_bias": "a past beside an attention bias",
    # matmul_nbits.cc enforces these when the kernel is made.
    r"does not support 8-bit weights with floating-point zero": "8 bits with unpacked zero points",
    r"MatMulNBits block_size must not exceed|[Oo]nly block size": "such a size of block",
    r"only 4 bits is supported|Only \db( and \db)? quantization is supp": "weights of so many bits",
    r"zero_points are not supported for uint8": "zero points of uint8 blocks",
    # A build may leave out this domain, and each release adds to it.
    r"com\.microsoft:\w+\S* is not a registered function/op": "no kernel",
    # A user's own operator, whose library was not loaded.
    r"\w\.[\w.]+:\w+\S* is not a registered function/op": "no kernel; does it need --op-library?",
    # It has a kernel for a range of ratios of the two scales, and checks for it.
    r"QLinearGlobalAveragePool parameter out of computation range": "scales so far apart",
    # The CPU kernels of the mixtures of experts name each of these as something that they lack.
    r"CPU Q?MoE only supports interleaved SwiGLU": "SwiGLU that is not interleaved",
    r"FC3 (gating )?is not (yet )?implemented": "experts with a third layer",
    r"Mixed-width QMoE execution is not yet implemented": "experts of mixed widths",
    r"CPU \w+ QMoE requires a shared layout": "bfloat16 experts in this layout",
    # It enforces this when the kernel is made.
    r"CPU CausalConvWithState does not support state_window": "a window of states",
    # The kernel is registered for all types, and refuses by name those that it has no loop for.
    r"UnfoldTensor.*Unsupported data type": "UnfoldTensor of this type",
    # The shape inference of the embeddings asks for a width that is a number.
    r"should have \d dimensions? and dimension size is known": "a table of symbolic width",
    # binarizer.cc looks for NaN, and says so.
    r"Input data with index: \d+ is NaN": "Binarizer of NaN",
}

# The schemas of com.microsoft grow without a new version. opdiff's are those of this release.
_CONTRIB_RELEASE = (1, 32)
# How an earlier one refuses a type, attribute, input or output that its schema still lacks.
OUTSIDE_THE_SCHEMA = (
    r"Type Error: Type '[^']*' of input parameter|Unrecognized attribute:|Required attribute"
    r"|has (in|out)put size \d+ not in range|Too many (in|out)puts for op|is marked single but"
    r"|Invalid (in|out)put count for op"
)
PREDATES = "newer than its schema of com.microsoft"


def may_predate(release: str, model: bytes) -> bool:
    """Whether the release may have older schemas than the model was written for."""
    return series_of(release) < _CONTRIB_RELEASE and b"com.microsoft" in model
