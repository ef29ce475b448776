"""Reproduces a finding of opdiff (imprecise).

Exits with 1 while the bug is there, 0 once it is gone, and 2 if it cannot tell.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import copy
import ctypes
import subprocess
import sys
import traceback
from math import inf, nan

import numpy as np
import onnx
import onnx.parser


def tensor(kind, shape, values):
    dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    return np.array(values, dtype).reshape(shape)


MODEL = onnx.parser.parse_model('''
<
   ir_version: 9,
   opset_import: ["" : 19]
>
AveragePool (float[1,1,2] x) => (float[?,?,?] y) {
   y = AveragePool <kernel_shape: ints = [2]> (x)
}
''')

# For each run on one session: its inputs, and for each output the results that the
# specification allows, each with the error that rounding could cause in each element.
RUNS = [
    (
        [
            tensor("FLOAT", [1, 1, 2], [1.7014118e+38, 1.7014118e+38]),
        ],
        [
            [(tensor("FLOAT", [1, 1, 1], [1.7014118e+38]), [6.084722881095501e+31])],
        ],
    ),
]


def import_runtime():
    import onnxruntime

    return onnxruntime


def load(ort, model):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(model.SerializeToString(), options, ['CPUExecutionProvider'])
    names = [info.name for info in session.get_inputs()]
    return lambda inputs: session.run(None, dict(zip(names, inputs)))


def agrees(got, expected, bound=0, *others):
    if isinstance(expected, dict):
        return set(got) == set(expected) and all(agrees(got[k], expected[k]) for k in expected)
    if isinstance(expected, list):
        return len(got) == len(expected) and all(map(agrees, got, expected))
    if expected is None or got is None:
        return got is expected
    got = np.asarray(got)
    got = got.astype(object) if got.dtype.kind == "U" else got
    if (got.dtype, got.shape) != (expected.dtype, expected.shape):
        return False
    near = [is_near(got.ravel(), value.ravel(), np.asarray(bound)) for value in (expected, *others)]
    return bool(np.all(np.any(near, axis=0)))


def is_near(got, expected, bound):
    if got.dtype.kind == "c":
        return is_near(got.real, expected.real, bound) & is_near(got.imag, expected.imag, bound)
    if "int" in got.dtype.name:
        return np.array([abs(int(a) - int(b)) for a, b in zip(got, expected)]) <= bound
    if "float" not in got.dtype.name:
        return (got == expected) | (bound == inf)
    got, expected = got.astype(float), expected.astype(float)
    same = (got == expected) & ((bound > 0) | (np.signbit(got) == np.signbit(expected)))
    close = (np.abs(got - expected) <= bound) & (bound > 0)
    return same | close | (np.isnan(got) & np.isnan(expected)) | (bound == inf)


def problems(runtime):
    run, earlier = load(runtime, MODEL), []
    for given, allowed in RUNS:
        inputs = copy.deepcopy(given)
        outputs = run(inputs)
        earlier.append((outputs, copy.deepcopy(outputs)))
        if len(outputs) != len(allowed):
            yield f"expected {len(allowed)} outputs, got {len(outputs)}"
        for info, got, readings in zip(MODEL.graph.output, outputs, allowed):
            if readings and not any(agrees(got, *reading) for reading in readings):
                yield f"{info.name}: expected {readings[0][0]!r}\n{info.name}: got      {got!r}"


def child():
    np.seterr(all="ignore")
    found = None
    try:
        runtime = import_runtime()
        print("started", flush=True)
        if mallopt := getattr(ctypes.CDLL(None) if os.name == "posix" else None, "mallopt", None):
            mallopt(-6, 0x100)  # M_PERTURB: memory that is left unwritten holds junk
        found = list(problems(runtime))
    except Exception:
        traceback.print_exc()
    print("\n".join(found or []), file=sys.stderr)
    return CANNOT_TELL if found is None else WRONG if found else RIGHT


def main():
    """Runs the model in a child process, which may crash or hang."""
    command = [sys.executable, __file__, "--child"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        started = any(line.strip().endswith(b"started") for line in process.stdout)
        try:
            process.communicate(timeout=10)
        except subprocess.TimeoutExpired:
            process.kill()
            print("BUG: no answer in 10 s")
            return 1
    if not started or process.returncode == CANNOT_TELL:
        print("The model could not be run.")
        return 2
    if process.returncode not in (RIGHT, WRONG):
        print(f"BUG: the process died with status {process.returncode}")
        return 1
    print("The results are right." if process.returncode == RIGHT else "BUG: see above")
    return 0 if process.returncode == RIGHT else 1


# Unusual numbers, since the runtime may itself end the process with 0 or 1.
RIGHT, WRONG, CANNOT_TELL = 90, 91, 92

if __name__ == "__main__":
    sys.exit(child() if "--child" in sys.argv else main())
