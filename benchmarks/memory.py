"""Fuzzes onnxruntime for an hour, and compares opdiff's memory then with that at five minutes."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def resident_mib(pid):
    """Of opdiff's own processes: the campaign and its jobs, but not the runtime's workers."""
    if b"start.py" in Path(f"/proc/{pid}/cmdline").read_bytes():
        return 0
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return int(status["VmRSS"].split()[0]) / 1024 + sum(map(resident_mib, children))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=60)
    parser.add_argument("--out")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        budget = ["--time", str(options.minutes * 60 + 10), "--out", options.out or scratch]
        with subprocess.Popen([sys.executable, "-m", "opdiff", "fuzz", *budget]) as run:
            readings = []
            for minute in range(5, options.minutes + 1, 5):
                time.sleep(300)
                readings.append(resident_mib(run.pid))
                print(f"memory after {minute} min: {readings[-1]:.1f} MiB", flush=True)
    print(f"memory grew by {readings[-1] / readings[0] - 1:.1%}")


if __name__ == "__main__":
    main()
