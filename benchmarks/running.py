"""What the benchmarks share: they run the real command, and read what it writes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SUPPORT = Path(__file__).parent.parent / "tests" / "support"
sys.path.insert(0, str(SUPPORT))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(SUPPORT), os.getenv("PYTHONPATH")]))

from faults import FAULTS  # noqa: E402
from models import POOL, TRANSPOSED, long_model, save  # noqa: E402
from real_bugs import FOLDER, GRAPHS, MISTAKEN, real_bugs  # noqa: E402
from tuned_faults import TUNED  # noqa: E402

from opdiff.backends.spec import BackendSpec  # noqa: E402

__all__ = [
    "FAULTS",
    "FOLDER",
    "GRAPHS",
    "MISTAKEN",
    "POOL",
    "TRANSPOSED",
    "TUNED",
    "long_model",
    "real_bugs",
    "save",
]

CORES = sorted(os.sched_getaffinity(0))
FIRST_FIVE = ["AveragePool", "BatchNormalization", "GatherND", "Reshape", "ScatterND"]


def on_release(release):
    """The backend of that release, which is installed on first use."""
    return BackendSpec(f"onnxruntime=={release}")


def start_fuzz(out, *options, cores=CORES):
    on_cores = ["taskset", "--cpu-list", ",".join(map(str, cores))]
    command = [*on_cores, sys.executable, "-m", "opdiff", "fuzz", "--out", out, *options]
    return subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)


@dataclass
class Run:
    report: dict
    seconds: float
    cpu_seconds: float  # of all its processes


def fuzz(*options, out=None, cores=CORES):
    with tempfile.TemporaryDirectory() as scratch:
        started = time.monotonic()
        with start_fuzz(out or scratch, *options, cores=cores) as process:
            process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
        seconds = time.monotonic() - started
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            sys.exit(f"opdiff fuzz {' '.join(map(str, options))} failed")
        report = json.loads(Path(out or scratch, "report.json").read_text())
    return Run(report, seconds, usage.ru_utime + usage.ru_stime)


def table(*headings):
    """Prints the head of a Markdown table, and returns a function that prints a row."""

    def row(*cells):
        print("|", " | ".join(map(str, cells)), "|", flush=True)

    print()
    row(*headings)
    print("|---" + "|--:" * (len(headings) - 1) + "|")
    return row
