"""What onnxruntime's own tools make of a model, and one way of getting it wrong."""

import logging
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

logging.getLogger().setLevel(logging.ERROR)  # the quantizers have set it to tell of every node


def _copy(model):
    return onnx.ModelProto.FromString(model.SerializeToString())


def _through_files(convert, model, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, before := Path(folder, "before.onnx"))
        convert(before, after := Path(folder, "after.onnx"), *arguments, **options)
        return onnx.load(after)


def optimized(model):
    return optimizer.optimize_model(_copy(model), "bert", opt_level=0).model


def in_float16(model):
    return float16.convert_float_to_float16(_copy(model), keep_io_types=True)


def in_int8(model):
    """With unsigned weights, whose products no x86 processor saturates."""
    unsigned = quantization.QuantType.QUInt8
    return _through_files(quantization.quantize_dynamic, model, weight_type=unsigned)


def in_static_int8(model, samples, **options):
    class Reader(quantization.CalibrationDataReader):
        left = iter(samples)

        def get_next(self):
            return next(self.left, None)

    unsigned = dict.fromkeys(("weight_type", "activation_type"), quantization.QuantType.QUInt8)
    return _through_files(quantization.quantize_static, model, Reader(), **unsigned | options)


def in_4_bits(model):
    quantizer = MatMulNBitsQuantizer(_copy(model), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


def with_wrong_scale(model, name, factor):
    spoilt = _copy(model)
    (tensor,) = (tensor for tensor in spoilt.graph.initializer if tensor.name == name)
    scale = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(scale * factor, scale.dtype), name))
    return spoilt
