"""`opdiff check` on real models: what it says, how long it takes, and how much memory it needs.

Both costs are given beside those of a process that only loads the model and runs it once. It needs
the packages of the tox environment `downloads`.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from running import POOL, TRANSPOSED, long_model, save
from safetensors.numpy import load_file

from opdiff.check.model import Model
from opdiff.check.samples import completed

# isort: split
import downloaded

BARE = """
import sys, numpy, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
session.run(None, dict(numpy.load(sys.argv[2])))
"""


def resnet(folder):
    """ResNet-18 with timm's trained weights, written as an exporter would but for its folding."""
    weights, nodes = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")), []

    def add(op, *inputs, **attributes):
        nodes.append(helper.make_node(op, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def layer(x, conv, norm, stride=1):
        pad = weights[f"{conv}.weight"].shape[-1] // 2
        x = add("Conv", x, f"{conv}.weight", pads=[pad] * 4, strides=[stride] * 2)
        parts = ("weight", "bias", "running_mean", "running_var")
        return add("BatchNormalization", x, *(f"{norm}.{part}" for part in parts))

    x = add("Relu", layer("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], pads=[1] * 4, strides=[2, 2])
    for block in (f"layer{stage}.{number}" for stage in range(1, 5) for number in range(2)):
        stride = 1 + (f"{block}.downsample.0.weight" in weights)
        y = add("Relu", layer(x, f"{block}.conv1", f"{block}.bn1", stride))
        y = layer(y, f"{block}.conv2", f"{block}.bn2")
        x = layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2) if stride > 1 else x
        x = add("Relu", add("Add", y, x))
    y = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    graph = helper.make_graph(
        nodes,
        "resnet",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 3, 224, 224])],
        [helper.make_tensor_value_info(y, TensorProto.FLOAT, ["batch", 1000])],
        [numpy_helper.from_array(w, name) for name, w in weights.items() if w.ndim],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    onnx.save(model, folder / "resnet18.onnx")
    return folder / "resnet18.onnx"


def wide(folder):
    """Sixty-four matrices of 64 MiB, as external data."""
    nodes, weights, rng = [], [], np.random.default_rng(0)
    with open(folder / "wide.data", "wb") as file:
        for n in range(64):
            weight = TensorProto(name=f"w{n}", data_type=TensorProto.FLOAT, dims=[4096, 4096])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (
                ("location", "wide.data"),
                ("offset", file.tell()),
                ("length", 2**26),
            ):
                weight.external_data.add(key=key, value=str(value))
            file.write(rng.standard_normal(2**24, np.float32) / 48)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [f"x{n}", weight.name], [f"y{n}"]))
            nodes.append(helper.make_node("Tanh", [f"y{n}"], [f"x{n + 1}"]))
    ends = [[helper.make_tensor_value_info(x, TensorProto.FLOAT, [1, 4096])] for x in ("x0", "x64")]
    graph = helper.make_graph(nodes, "wide", *ends, weights)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return save(model, folder / "wide.onnx")


def real(name, folder):
    return save(downloaded.MODELS[name](), folder / "model.onnx")


MODELS = {
    **{name: partial(real, name) for name in downloaded.MODELS},
    "resnet18": resnet,
    "wide-4-gb": wide,
    "wrong-node-of-120": lambda folder: save(long_model(POOL), folder / "model.onnx"),
    "wrong-fusion-of-120": lambda folder: save(long_model(TRANSPOSED), folder / "model.onnx"),
}


def resident(pid):
    """In bytes, with its children. A page that two of them share counts once."""
    try:
        pss = re.search(r"Pss: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())
        lists = Path(f"/proc/{pid}/task").glob("*/children")
        children = [child for each in lists for child in each.read_text().split()]
    except OSError:  # it has just ended
        return 0
    return 1024 * int(pss[1] if pss else 0) + sum(map(resident, children))


def cost(*arguments):
    """The exit status, the seconds, and the peak of megabytes."""
    started, peak = time.monotonic(), 0
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, resident(run.pid))
            time.sleep(max(0.01, (time.monotonic() - started) / 200))
    return run.returncode, time.monotonic() - started, peak / 1e6


def measure(name, folder):
    path, inputs, out = MODELS[name](folder), folder / "inputs.npz", folder / "report"
    size = sum(map(os.path.getsize, (path, *folder.glob("*.data")))) / 1e6
    model = Model(path, Path(tempfile.mkdtemp(dir=folder)))
    np.savez(inputs, **completed(model, [], {}, 1, 0)[0].feeds)
    bare = min(cost("-c", BARE, path, inputs) for _ in range(3))
    status, seconds, peak = cost("-m", "opdiff", "check", path, "--inputs", inputs, "--out", out)
    verdicts = json.loads((out / "report.json").read_text())["totals"]["verdicts"]
    print(
        f"{name}, {size:.0f} MB: exit {status}, {verdicts}; {seconds:.1f} s, or "
        f"{seconds / bare[1]:.1f} times; {peak:.0f} MB, or {peak / bare[2]:.1f} times",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; default all")
    for name in parser.parse_args().names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            measure(name, Path(folder))


if __name__ == "__main__":
    main()
