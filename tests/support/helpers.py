"""What many tests share."""

import contextlib
import json
import os
import random
import subprocess
import sys
import time
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase
from xml.etree import ElementTree

import numpy as np
from onnx import checker, helper, parser

from opdiff import Case
from opdiff.core.dtypes import PrecisionProfile, onnx_code
from opdiff.core.errors import InvalidCase
from opdiff.core.expectation import example_of
from opdiff.core.files import write_atomically
from opdiff.core.folder import folder_files
from opdiff.findings.format1 import trait_in
from opdiff.judge.compare import compare
from opdiff.judge.expected import Expected
from opdiff.oracles.trace import traces_of
from opdiff.reports.wording import trait_words
from opdiff.strategies.scope import scopes

SUPPORT = Path(__file__).parent
# The operators that the plain runtime has, and so the ones that faults are planted in.
OPS = ["AveragePool", "BatchNormalization", "GatherND", "Reshape", "ScatterND"]


def floats(values, dtype=np.float32):
    return np.array(values, dtype)


def node_case(node, opset, *inputs, outputs=1, declared=True):
    """A case from one node in ONNX's text syntax, whose inputs are called a, b, c and so on."""
    parsed = parser.parse_node(node)
    infos = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(v.dtype), v.shape)
        for name, v in zip(ascii_lowercase, inputs, strict=False)
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in parsed.output[:outputs]]
    graph = helper.make_graph([parsed], "test", infos, results)
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
    case = Case(model, (inputs,))
    if not declared:
        return case
    with contextlib.suppress(InvalidCase):  # which a test may be about to ask for
        for info, value in zip(
            model.graph.output, map(example_of, expectations(case)), strict=True
        ):
            like = inputs[0] if value is None else value
            code = helper.np_dtype_to_tensor_dtype(like.dtype)
            info.type.CopyFrom(helper.make_tensor_type_proto(code, [None] * like.ndim))
    return case


def graph_case(graph, opset, *inputs):
    """A case from a graph in ONNX's text syntax, less its name."""
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : {opset}]> graph {graph}')
    return Case(model, (inputs,))


def steps_and_results(op, count=6000, dtypes=("float32", "float64")):
    """Generated cases, each with its node as the oracle met it and its expectations by slot."""
    for case in sample(op, count, dtypes, inside=None):
        own = expected(case)
        yield case, own.steps[0], dict(zip(own.slots, own.outputs[0], strict=True))


def expected(case, **options):
    return Expected(case, PrecisionProfile(), **options)


def expectations(case, run=0):
    """Of each output's last node alone."""
    trace = traces_of(case, PrecisionProfile())[run]
    return [trace.values[info.name] for info in case.model.graph.output]


def words(traits):
    return set(map(trait_words, traits))


def typed(*texts):
    return list(map(trait_in, texts))


def assert_valid(case):
    """By ONNX's checker and the oracle, with outputs as the model declares them."""
    checker.check_model(case.model, full_check=True)
    for run in range(len(case.inputs)):
        for info, result in zip(case.model.graph.output, expectations(case, run), strict=True):
            value, declared = example_of(result), info.type.tensor_type
            if isinstance(value, np.ndarray) and info.type.HasField("tensor_type"):
                assert value.ndim == len(declared.shape.dim), (info.name, value.shape, case)
                assert onnx_code(value.dtype) == declared.elem_type, (info.name, value.dtype, case)


def verdict_on(case, got, output=0):
    """The verdict that a runtime would get for returning these values."""
    expected = expectations(case)[output]
    dtype = getattr(example_of(expected), "dtype", None)
    got = got if isinstance(got, np.ndarray) else np.array(got, dtype)
    return compare(expected, got, {output: got}).verdict


@lru_cache(maxsize=8)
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


def start(folder, *arguments):
    return subprocess.Popen(
        command(*arguments),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        process_group=0,
    )


def save_case(case, folder):
    for name, content in folder_files(case, [[None] * len(case.model.graph.output)]).items():
        write_atomically(Path(folder, name), content)
    return Path(folder)


def on(mock, ops="Abs", examples=100, seed=1):
    """The options of a small, seeded run on one of `mocks`."""
    budget = ("--examples", examples, "--seed", seed, "--jobs", 1)
    return ("--backend", f"mocks:{mock}", "--op", ops, *budget)


def junit_outcomes(folder):
    suite = ElementTree.parse(Path(folder, "junit.xml")).getroot()
    return int(suite.get("failures")), int(suite.get("errors"))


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
