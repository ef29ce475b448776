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

__all__ = ["FAULTS", "fuzz", "largest_tensor"]


def fuzz(out, *options, one_core=False):
    core = {min(os.sched_getaffinity(0))}
    done = subprocess.run(
        [sys.executable, "-m", "opdiff", "fuzz", "--out", str(out), *options],
        capture_output=True,
        text=True,
        preexec_fn=(lambda: os.sched_setaffinity(0, core)) if one_core else None,
    )
    if done.returncode > 1:
        sys.exit(done.stderr)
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
