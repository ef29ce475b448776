"""What the benchmarks share: they run the real command, and read what it writes."""

import json
import math
import os
import subprocess
import sys
from pathlib import Path

import onnx

SUPPORT = Path(__file__).parent.parent / "tests" / "support"
sys.path.insert(0, str(SUPPORT))
os.environ["PYTHONPATH"] = str(SUPPORT)

from faults import FAULTS  # noqa: E402
from real_bugs import FOLDER, GRAPHS, real_bugs  # noqa: E402

from opdiff.backends._spec import BackendSpec  # noqa: E402

__all__ = ["FAULTS", "FOLDER", "GRAPHS", "real_bugs"]


def on_release(release):
    """The backend of that release, which is installed on first use."""
    return BackendSpec(f"onnxruntime=={release}")


def start_fuzz(out, *options, one_core=False):
    core = {min(os.sched_getaffinity(0))}
    return subprocess.Popen(
        [sys.executable, "-m", "opdiff", "fuzz", "--out", str(out), *options],
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
    )


def fuzz(out, *options, one_core=False):
    process = start_fuzz(out, *options, one_core=one_core)
    process.communicate()
    if process.returncode > 1:
        sys.exit(process.returncode)
    return json.loads(Path(out, "report.json").read_text())


def largest_tensor(folder):
    """Elements in the largest input, constant or output of a reproducer."""
    graph = onnx.load(folder / "model.onnx").graph
    tensors = [onnx.load_tensor(path) for path in folder.glob("test_data_set_*/*.pb")]
    tensors += [
        *graph.initializer,
        *(a.t for n in graph.node for a in n.attribute if a.t.data_type),
    ]
    return max(math.prod(tensor.dims) for tensor in tensors)
