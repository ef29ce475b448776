"""`opdiff scoreboard`."""

import re
import subprocess
import sys
import time
from pathlib import Path

from opdiff.cli.conclusion import warn
from opdiff.core.errors import OpdiffError
from opdiff.findings.gate import NOT_DONE, PASSED
from opdiff.reports.scoreboard import summary_table, write_scoreboard
from opdiff.reports.store import REPORT_FILE, read_record

_USUAL = ("onnxruntime", "onnxruntime-web", "openvino", "tract", "reference")


def run(backends: list[str], chosen: dict[str, list[str]], out: Path) -> int:
    """`chosen` has the options of `fuzz` that all of them get."""
    words = [word for key, values in chosen.items() for own in values for word in (f"--{key}", own)]
    reports, backends = [], backends or list(_USUAL)
    for number, backend in enumerate(backends, 1):
        folder = out / f"{number}-{re.sub(r'[^A-Za-z0-9.]+', '-', backend)[:40]}"
        print(f"fuzzing {backend} into {folder}", file=sys.stderr, flush=True)
        # Only onnxruntime has known findings, so none are used.
        command = ["fuzz", "--backend", backend, "--no-known", "--out", str(folder), *words]
        began = time.time()
        subprocess.run([sys.executable, "-m", "opdiff", *command], stdout=subprocess.DEVNULL)
        # Its status says nothing here, since an operator that it lacks is a result too.
        is_new = (file := folder / REPORT_FILE).exists() and file.stat().st_mtime > began
        if is_new and (report := read_record(folder)).finished:
            reports.append((folder, report))
        else:
            warn(f"{backend} is left out, since its run was not done in full")
    if not reports:
        raise OpdiffError("no backend could be fuzzed")
    print(summary_table([report for _, report in reports]))
    print(f"by operator: {write_scoreboard(reports, out)}")
    return PASSED if len(reports) == len(backends) else NOT_DONE
