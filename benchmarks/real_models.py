"""`opdiff check` on real models: what it says, how long it takes, and how much memory it needs.

It downloads them from huggingface.co, for which it needs huggingface_hub and safetensors.
"""

import argparse
import copy
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, compose, helper, numpy_helper
from running import POOL, TRANSPOSED, long_model, save
from safetensors.numpy import load_file

MINILM = "Xenova/all-MiniLM-L6-v2"
VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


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


def minilms(count, folder):
    """MiniLMs side by side, each with weights of its own. Past 2 GB they are external data."""
    one = onnx.load(hf_hub_download(MINILM, "onnx/model.onnx"))
    model = copy.deepcopy(one)
    for number in range(1, count):
        other = compose.add_prefix(one, f"copy{number}/", rename_inputs=False).graph
        for tensor in (t for t in other.initializer if t.data_type == TensorProto.FLOAT):
            scaled = numpy_helper.to_array(tensor) * np.float32(1 - number / 100)
            tensor.CopyFrom(numpy_helper.from_array(scaled, tensor.name))
        for field in ("node", "initializer", "output"):
            getattr(model.graph, field).extend(getattr(other, field))
    onnx.save(model, folder / "many.onnx", save_as_external_data=count > 20, location="many.data")
    return folder / "many.onnx"


MODELS = {
    "minilm": lambda _: hf_hub_download(MINILM, "onnx/model.onnx"),
    "minilm-quantized": lambda _: hf_hub_download(MINILM, "onnx/model_quantized.onnx"),
    "piper": lambda _: hf_hub_download("rhasspy/piper-voices", VOICE),
    "resnet18": resnet,
    "minilm-times-10": partial(minilms, 10),
    "minilm-times-25": partial(minilms, 25),
    "wrong-node-of-120": lambda folder: save(long_model(POOL), folder / "model.onnx"),
    "wrong-fusion-of-120": lambda folder: save(long_model(TRANSPOSED), folder / "model.onnx"),
}


def peak_megabytes(process):
    """Of opdiff's own process, mapped files included. The runtime has another."""
    peak = 0
    while process.poll() is None:
        lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
        peak = max([peak, *(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))])
        time.sleep(0.05)
    return peak * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(MODELS)}; default all")
    for name in parser.parse_args().names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            path, out = MODELS[name](Path(folder)), Path(folder, "report")
            size = sum(map(os.path.getsize, (path, *Path(folder).glob("*.data")))) / 1e6
            command = [sys.executable, "-m", "opdiff", "check", path, "--no-known", "--out", out]
            started = time.monotonic()
            with subprocess.Popen(command) as run:
                peak = peak_megabytes(run)
            seconds = time.monotonic() - started
            totals = json.loads((out / "report.json").read_text())["totals"] if out.exists() else {}
        print(
            f"=> {name}: exit {run.returncode}, {totals.get('verdicts')}, {seconds:.1f} s, "
            f"{peak:.0f} MB or {peak / size:.1f} times its {size:.0f} MB\n",
            flush=True,
        )


if __name__ == "__main__":
    main()
