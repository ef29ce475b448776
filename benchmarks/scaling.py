"""How the whole command starts, and how it grows with cores, cases and known findings."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from baselines import floor
from many_known import write_known
from running import CORES, FIRST_FIVE, fuzz, start_fuzz, table

_FIVE = ("--op", ",".join(FIRST_FIVE), "--seed", 1)
_PRINT_PEAK = """
import resource, subprocess, sys
assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in (0, 1)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def _seconds(work):
    started = time.monotonic()
    work()
    return time.monotonic() - started


def start():
    def ask_for_help():
        subprocess.run([sys.executable, "-m", "opdiff", "--help"], capture_output=True, check=True)

    def first_case():
        with tempfile.TemporaryDirectory() as out:
            started = time.monotonic()
            with start_fuzz(out, "--op", "Reshape", "--examples", 1, "--seed", 1) as process:
                lines = [(time.monotonic() - started, line) for line in process.stdout]
        return next(seconds for seconds, line in lines if "1 agree" in line)

    def import_ml_dtypes():
        timed = "import numpy, timeit; print(timeit.timeit('import ml_dtypes', number=1))"
        return float(subprocess.check_output([sys.executable, "-c", timed]))

    row = table("Seconds, in nine tries", "Median", "Least", "Most")
    for title, work in (
        ("`opdiff --help`", lambda: _seconds(ask_for_help)),
        ("`opdiff fuzz --op Reshape`, until one case is judged and reported", first_case),
        ("of which importing ml_dtypes, as onnx does", import_ml_dtypes),
    ):
        times = [work() for _ in range(9)]
        row(title, *(f"{pick(times):.2f}" for pick in (statistics.median, min, max)))


def _floor_on(core, count):
    os.sched_setaffinity(0, [core])
    floor(count)


def cores(cases=2000, seconds=20, rounds=3):
    """The floor's own gain says what the machine's second core is worth."""
    if len(CORES) < 2:
        print("There is only one core.")
        return

    def floors(jobs):
        with multiprocessing.Pool(jobs) as pool:
            return _seconds(
                lambda: pool.starmap(_floor_on, [(c, 8000 // jobs) for c in CORES[:jobs]])
            )

    def on_one_and_two(*budget):
        return [fuzz(*_FIVE, *budget, "--jobs", jobs, cores=CORES[:jobs]) for jobs in (1, 2)]

    row = table(
        "Round",
        f"Cases in {seconds} s, one core",
        "Two cores",
        "Gain",
        f"Seconds for {5 * cases:,} cases, one core",
        "Two cores",
        "Gain",
        "The floor's gain",
    )
    for number in range(1, rounds + 1):
        few, many = (run.report["totals"]["cases"] for run in on_one_and_two("--time", seconds))
        long, short = (run.seconds for run in on_one_and_two("--examples", cases))
        counts = f"{few:,}", f"{many:,}", f"{many / few:.2f}"
        times = f"{long:.1f}", f"{short:.1f}", f"{long / short:.2f}"
        row(number, *counts, *times, f"{floors(1) / floors(2):.2f}")


def length(cases=1000):
    def measured(count):
        # A process inherits its parent's peak, so it is started by a small one.
        with tempfile.TemporaryDirectory() as out:
            command = ["-m", "opdiff", "fuzz", *_FIVE, "--examples", count, "--out", out]
            launch = [sys.executable, "-c", _PRINT_PEAK, sys.executable, *map(str, command)]
            started, kib = time.monotonic(), int(subprocess.check_output(launch))
        return time.monotonic() - started, kib / 1024

    row = table("Cases", "Seconds beyond start-up", "Largest process, MiB")
    start_up, _ = measured(1)
    for count in (cases, 10 * cases):
        seconds, mib = measured(count)
        row(f"{5 * count:,}", f"{seconds - start_up:.1f}", f"{mib:.0f}")


def known(count=1000):
    """Side by side, with two jobs each, since the machine drifts by more than is to be measured."""
    row = table("", "Those shipped", f"And {count:,} more", "Ratio")
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(2) as pool:
        write_known(folder := Path(scratch, "known"), count, FIRST_FIVE)
        for cases in (1, 8000):  # the second is about what two cores do in the default minute
            options = (*_FIVE, "--examples", cases, "--jobs", 2)
            runs = [pool.submit(fuzz, *options, *more) for more in ((), ("--known", folder))]
            few, many = (run.result().cpu_seconds for run in runs)
            row(
                f"CPU seconds for {5 * cases:,} cases",
                f"{few:.1f}",
                f"{many:.1f}",
                f"{many / few:.2f}",
            )
