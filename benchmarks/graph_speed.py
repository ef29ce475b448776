"""What a graph costs, beside a bare loop that builds, loads and runs one small model.

Both are CPU time, of all processes. They take turns, since a shared machine's speed drifts.
"""

import argparse
import resource
import statistics
import tempfile
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper
from running import fuzz


def bare_loop(count=3000):
    """Seconds for one small AveragePool, on one thread and with optimizations on."""
    x, started = np.ones((1, 2, 4, 4), np.float32), time.process_time()
    for _ in range(count):
        node = helper.make_node("AveragePool", ["x"], ["y"], kernel_shape=[2, 2])
        inputs, outputs = (
            [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)]
            for name, shape in (("x", x.shape), ("y", [None] * 4))
        )
        graph, opsets = (
            helper.make_graph([node], "g", inputs, outputs),
            [helper.make_opsetid("", 19)],
        )
        model = helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"]).run(None, {"x": x})
    return (time.process_time() - started) / count


def campaign(examples, seed):
    """Seconds and nodes for one graph of a whole run: start-up, probes and failures included."""

    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    before = spent()
    with tempfile.TemporaryDirectory() as out:
        options = ("--graphs", "--examples", str(examples), "--seed", str(seed), "--jobs", "1")
        graphs = fuzz(out, *options, one_core=True)["graphs"]
    return (spent() - before) / graphs["cases"], graphs["nodes"] / graphs["cases"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=10_000, help="graphs in each round")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, ratios, floors = parser.parse_args(), [], [bare_loop()]
    for seed in range(1, arguments.rounds + 1):
        seconds, nodes = campaign(arguments.examples, seed)
        floors.append(bare_loop())
        floor = statistics.fmean(floors[-2:])
        ratios.append(seconds / floor)
        print(
            f"bare loop {floor * 1e6:.0f} µs; a graph of {nodes:.1f} nodes {seconds * 1e3:.1f} ms, "
            f"or {ratios[-1]:.1f} times as much",
            flush=True,
        )
    print(f"median: {statistics.median(ratios):.1f} times the bare loop")


if __name__ == "__main__":
    main()
