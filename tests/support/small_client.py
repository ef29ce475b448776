"""The least that a client must do. Its argument names one way of getting that wrong."""

import json
import os
import struct
import sys
import time

import numpy as np
from onnx import ModelProto, numpy_helper

FAULT = "".join(sys.argv[1:])
KERNELS = {"Abs": np.abs, "Neg": np.negative, "Relu": lambda x: np.maximum(x, 0), "Add": np.add}


def receive():
    header = sys.stdin.buffer.read(16) or sys.exit()
    text, raw = map(sys.stdin.buffer.read, struct.unpack(">QQ", header))
    stretch = lambda o: raw[o["$bytes"][0] : sum(o["$bytes"])] if "$bytes" in o else o  # noqa: E731
    return json.loads(text, object_hook=stretch)


def send(message, cut=0):
    raw = bytearray()

    def put(data):
        raw.extend(data)
        return {"$bytes": [len(raw) - len(data), len(data)]}

    text = json.dumps(message, default=put).encode()
    frame = struct.pack(">QQ", len(text), len(raw)) + text + raw
    sys.stdout.buffer.write(frame[: len(frame) - cut])
    sys.stdout.buffer.flush()


def spoilt(op, y):
    if op == "Neg" and y.size > 2:
        {
            "crashes": os.abort,
            "hangs": lambda: time.sleep(600),
            "grows": lambda: [np.ones(2**28, np.uint8), time.sleep(600)],
            "prints late": lambda: print("negating", flush=True),
        }.get(FAULT, list)()
    return np.minimum(y, 6) if (op, FAULT) == ("Abs", "clips") else y


def answer(request):
    if FAULT == "echoes":
        return {"status": "ran", "outputs": [run[:1] for run in request["runs"]]}
    graph, outputs = ModelProto.FromString(request["model"]).graph, []
    kinds = {value["type"] for run in request["runs"] for value in run}
    if not graph.node or kinds - {"float32"} or any(n.op_type not in KERNELS for n in graph.node):
        return {"status": "error" if FAULT == "never unsupported" else "unsupported", "cause": "no"}
    for run in request["runs"]:
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        if any(value.dtype != np.float32 for value in values.values()):
            return {"status": "unsupported", "cause": "no"}
        for name, value in zip(request["names"], run, strict=True):
            values[name] = np.frombuffer(value["data"], np.float32).reshape(value["shape"])
        for node in graph.node:
            y = np.asarray(KERNELS[node.op_type](*map(values.get, node.input)))
            values[node.output[0]] = spoilt(node.op_type, y)
        results = [values[info.name] for info in graph.output]
        data = [y.tobytes()[: -1 if FAULT == "short data" else None] for y in results]
        shapes = [y.shape for y in results]
        pairs = zip(shapes, data, strict=True)
        outputs.append([{"type": "float32", "shape": s, "data": d} for s, d in pairs])
    return {"status": "ran", "outputs": outputs[0] if FAULT == "flat outputs" else outputs}


np.seterr(all="ignore")
receive()
if FAULT == "prints":
    print("loading", flush=True)
send({"protocol": 2 if FAULT == "newer" else 1, "name": "small", "version": "1.0"})
while requests := receive():
    for each in requests[: 1 if FAULT == "drops requests" else None]:
        if FAULT == "garbage":
            os.write(1, struct.pack(">QQ", 3, 0) + b"\xff{]")
        send(answer(each), cut=FAULT in ("short frame", "ends mid-frame"))
        if FAULT == "ends mid-frame":
            sys.exit()
    if FAULT == "ends early":
        break
