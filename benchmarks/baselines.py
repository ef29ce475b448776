"""What opdiff's speed is held against: the floor, and the plain way to do its job."""

import time

import numpy as np
import onnxruntime
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator


def _model(shape, **attributes):
    node = helper.make_node("AveragePool", ["x"], ["y"], **attributes)
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, [None] * len(shape))
    graph, opsets = helper.make_graph([node], "g", [x], [y]), [helper.make_opsetid("", 19)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def _run(model, x):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    return session.run(None, {"x": x})[0]


def floor(count, clock=time.process_time):
    """CPU seconds to build, load and run one small model, on one thread, optimizations off."""
    x = np.ones((1, 2, 4, 4), np.float32)
    _run(_model(x.shape, kernel_shape=[2, 2]), x)
    started = clock()
    for _ in range(count):
        _run(_model(x.shape, kernel_shape=[2, 2]), x)
    return (clock() - started) / count


def plain_way(count=500):
    """CPU seconds for a distinct AveragePool by `arrays()`, onnx.reference and assert_allclose."""
    models = set()

    @settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def test(data):
        def draw(least, most):
            return data.draw(st.integers(least, most))

        shape = [draw(1, 2), draw(1, 3), *(draw(1, 8) for _ in range(draw(1, 3)))]
        kernel, strides = [draw(1, n) for n in shape[2:]], [draw(1, 3) for _ in shape[2:]]
        x = data.draw(arrays(np.float32, shape, elements=st.floats(-100, 100, width=32)))
        model = _model(shape, kernel_shape=kernel, strides=strides)
        (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
        np.testing.assert_allclose(_run(model, x), expected, rtol=1e-3, atol=1e-3)
        models.add(model.SerializeToString())

    started = time.process_time()
    test()
    return (time.process_time() - started) / len(models)
