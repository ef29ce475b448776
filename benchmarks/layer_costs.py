"""What judging a real layer costs, in multiples of the runtime's own time."""

import os
import random
import resource
import statistics
import time
from collections import Counter
from itertools import pairwise

import onnxruntime as ort
from running import CORES, fuzz, table

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.cli.head_start import tune_memory
from opdiff.judge.runner import Runner
from opdiff.strategies.layers.drawing import layer_case
from opdiff.strategies.layers.families import FAMILIES
from opdiff.strategies.scope import PLAIN, Scope

_OPS = "MatMul Gemm Conv ConvTranspose Attention MatMulInteger QLinearConv Gather Softmax "
_OPS += "LayerNormalization MaxPool Resize Add"
_LAYERS = 20


def own_seconds(case):
    """One load and one run, as a user has them but on one thread."""
    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    model = case.model.SerializeToString()
    feeds = {info.name: x for info, x in zip(case.model.graph.input, case.inputs[0], strict=False)}
    started = time.perf_counter()
    ort.InferenceSession(model, options).run(None, feeds)
    return time.perf_counter() - started


def costs(op, runner):
    """The seconds of each stage, and the runtime's own, for each layer that it gets right."""
    scope = Scope(op)
    given = {**scope.signature_near(23), **PLAIN, "second run": None, "threads": 1}
    for seed in range(_LAYERS):
        marks = [time.perf_counter()]
        case = layer_case(scope, FAMILIES[op], given, random.Random(seed))
        marks.append(time.perf_counter())
        expected = runner.expect(case, quick=True)
        marks.append(time.perf_counter())
        verdict = runner.judge(expected, wait=10).verdict
        marks.append(time.perf_counter())
        if verdict == "agree":
            yield *(b - a for a, b in pairwise(marks)), own_seconds(case)


def main():
    os.sched_setaffinity(0, CORES[-1:])
    tune_memory()
    stages = ("generate", "oracle", "two runs and comparing")
    row = table("", "ms a layer", "The runtime's own", "Times that", "Median layer", *stages)
    with Worker(BackendSpec()) as worker:
        runner = Runner(worker, 10)
        layers = {op: list(costs(op, runner)) for op in _OPS.split()}
        layers["all"] = [layer for each in layers.values() for layer in each]
        for op, each in layers.items():
            *ours, own = map(statistics.mean, zip(*each, strict=True))
            median = statistics.median(sum(layer[:-1]) / layer[-1] for layer in each)
            times = (f"{x:.1f}" for x in (1e3 * sum(ours), 1e3 * own, sum(ours) / own, median))
            row(op, *times, *(f"{seconds / sum(ours):.0%}" for seconds in ours))
    os.sched_setaffinity(0, CORES)

    report, seconds = fuzz("--seed", 1).report, Counter()
    for name, progress in report["progress"].items():
        seconds[name.endswith("layers")] += progress["seconds"]
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss >> 10
    print(f"\nLayers take {seconds[True] / seconds.total():.0%} of a default run.", end=" ")
    print(f"Its largest process has {peak} MiB.")
