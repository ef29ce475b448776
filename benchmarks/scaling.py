"""How the whole command starts, and how it grows with cores, cases and known findings."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from baselines import floor
from many_known import write_known
from running import CORES, FIRST_FIVE, fuzz, start_fuzz, table

_FIVE = ("--op", ",".join(FIRST_FIVE), "--seed", 1)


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


def cores(cases=3000, rounds=3):
    """The floor's own gain says what the machine's second core is worth."""
    if len(CORES) < 2:
        print("There is only one core.")
        return

    def floors(jobs):
        with multiprocessing.Pool(jobs) as pool:
            return _seconds(
                lambda: pool.starmap(_floor_on, [(c, 8000 // jobs) for c in CORES[:jobs]])
            )

    row = table("Round", "One core, s", "Two cores, s", "Gain", "The floor's gain")
    for number in range(1, rounds + 1):
        one, two = (
            fuzz(*_FIVE, "--examples", cases, "--jobs", jobs, cores=CORES[:jobs]).seconds
            for jobs in (1, 2)
        )
        row(number, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}", f"{floors(1) / floors(2):.2f}")


def length(cases=1000):
    row = table("Cases", "Seconds beyond start-up", "Largest process, MiB")
    runs = [fuzz(*_FIVE, "--examples", count) for count in (1, cases, 10 * cases)]
    for run in runs[1:]:
        seconds = run.seconds - runs[0].seconds
        row(f"{run.report['totals']['cases']:,}", f"{seconds:.1f}", f"{run.peak_mib:.0f}")


def known(count=1000):
    row = table("Known findings", "Seconds for one case each", "Cases in the default minute")
    with tempfile.TemporaryDirectory() as scratch:
        write_known(folder := Path(scratch, "known"), count, FIRST_FIVE)
        for title, options in (("those shipped", ()), (f"and {count:,} more", ("--known", folder))):
            least, usual = fuzz(*_FIVE, *options, "--examples", 1), fuzz(*_FIVE, *options)
            row(title, f"{least.seconds:.1f}", f"{usual.report['totals']['cases']:,}")
