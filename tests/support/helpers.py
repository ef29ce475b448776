"""What many tests share."""

import json
import os
import random
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
from onnx import helper, parser

from opdiff import Case
from opdiff.core._expectation import PrecisionProfile
from opdiff.judge._compare import compare
from opdiff.oracles._evaluate import evaluate
from opdiff.strategies._scope import scopes

SUPPORT = Path(__file__).parent
OPS = ["AveragePool", "BatchNormalization", "GatherND", "Reshape", "ScatterND"]


def floats(values, dtype=np.float32):
    return np.array(values, dtype)


def node_case(node, opset, *inputs, outputs=1):
    """A case from one node in ONNX's text syntax, whose inputs are called a, b, c and so on."""
    parsed = parser.parse_node(node)
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in zip("abcde", inputs, strict=False)
    ]
    code, rank = declared[0].type.tensor_type.elem_type, inputs[0].ndim
    results = [
        helper.make_tensor_value_info(name, code, [None] * (1 if slot else rank))
        for slot, name in enumerate(parsed.output[:outputs])
    ]
    graph = helper.make_graph([parsed], "test", declared, results)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)
    return Case(model, (inputs,))


def expectations(case, run=0):
    return evaluate(case.model, case.inputs[run], PrecisionProfile()).outputs


def verdict_on(case, got, output=0):
    """The verdict that a runtime would get for returning these values."""
    got = got if isinstance(got, np.ndarray) else np.array(got, case.inputs[0][0].dtype)
    return compare(expectations(case)[output], got).verdict


@cache
def sample(op, count, dtypes=(), opsets=(), **fixed):
    (scope,) = scopes([op], dtypes, opsets)
    fixed = {name.replace("_", " "): value for name, value in fixed.items()}
    return [scope.build(fixed, random.Random(seed).randrange) for seed in range(count)]


def command(*arguments):
    return [sys.executable, "-m", "opdiff", *map(str, arguments)]


def run(words, cwd, **environment):
    return subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=600,
    )


def read_json(folder):
    return json.loads(Path(folder, "report.json").read_text())


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return bool(state.stdout.strip()) and not state.stdout.strip().startswith("Z")
