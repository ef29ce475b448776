"""Whether fuzzing finds each real bug again, told only its operators and a release that has it.

A bug is found if a reproducer has its signs and, where a later release has fixed the bug, does
not fail there in the same way. That of a graph must also be blamed on the same optimizer, and be
refused just if the bug's own case is.
"""

import argparse
import contextlib
import tempfile
from dataclasses import replace
from pathlib import Path

from packaging.version import Version
from running import FOLDER, GRAPHS, on_release, real_bugs, start_fuzz

from opdiff import OpdiffError
from opdiff.backends._client import Worker
from opdiff.core._expectation import PrecisionProfile
from opdiff.core._files import write_atomically
from opdiff.core._folder import read_case
from opdiff.core._verdict import family_of
from opdiff.judge._blame import blame
from opdiff.judge._judge import judge
from opdiff.judge._question import ask
from opdiff.reports._store import read_report


def outline(symptom):
    return symptom.verdict == "rejected", symptom.optimized, family_of(symptom.optimizer)


def own_outline(bug, backend):
    with Worker(backend) as worker:
        failure = judge(ask(bug.case, PrecisionProfile()), worker, 10)
        names = "+".join(blame(failure, worker, 10).optimizers)
        return outline(replace(failure.symptom, optimizer=names))


def is_this_bug(bug, variant):
    with tempfile.TemporaryDirectory() as folder:
        for name, content in variant.files.items():
            write_atomically(Path(folder, name), content)
        question = ask(read_case(Path(folder)), PrecisionProfile())
    if not set(bug.signs) <= question.traits or bug.verdict not in ("", variant.symptom.verdict):
        return False
    fixed_in = [r for r in bug.passes_on if Version(r) > Version(bug.fails_on[-1])]
    if not fixed_in:
        return True
    with Worker(on_release(fixed_in[-1])) as worker:
        return judge(question, worker, 10).symptom != replace(variant.symptom, optimizer="")


def variants_in(folder):
    while True:
        with contextlib.suppress(OpdiffError):  # the run may move a reproducer as it is read
            return [v for finding in read_report(folder).findings for v in finding.variants]


def hunt(bug, arguments):
    """The first variant that shows the bug, on the last release that has it."""
    backend = on_release(bug.fails_on[-1])
    backend.interpreter()  # installing it is not part of the time
    seconds = "40" if arguments.graphs else "20"
    budget = ["--examples", arguments.examples] if arguments.examples else ["--time", seconds]
    options = ["--op", ",".join(bug.ops), *backend.arguments(), "--seed", arguments.seed, *budget]
    options += ["--graphs"] if arguments.graphs else []
    wanted = own_outline(bug, backend) if arguments.graphs else None
    with (
        tempfile.TemporaryDirectory() as out,
        start_fuzz(out, *options, "--no-known", "--jobs", "1", one_core=True) as process,
    ):
        read = set()
        # A variant is on disk by the time that its line is printed.
        for _ in (line for line in process.stdout if "] found " in line):
            for variant in variants_in(Path(out)):
                is_alike = variant.key not in read and wanted in (None, outline(variant.symptom))
                if is_alike and is_this_bug(bug, variant):
                    process.terminate()
                    return variant
                read.add(variant.key)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="files in tests/real_bugs; default all")
    parser.add_argument("--graphs", action="store_true", help="those in tests/real_bugs/graphs")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--examples", help="a budget of cases, in place of time on one core")
    arguments = parser.parse_args()
    bugs = real_bugs(GRAPHS if arguments.graphs else FOLDER)
    bugs = [bug for bug in bugs if bug.name in arguments.names or not arguments.names]
    found = 0
    for bug in bugs:
        variant = hunt(bug, arguments)
        found += variant is not None
        how = variant and f"{variant.found_after:.1f} s {variant.symptom.verdict} {variant.trigger}"
        print(f"{bug.name:42} {bug.fails_on[-1]:7} {how or 'MISSED'}", flush=True)
    print(f"found {found} of {len(bugs)}")


if __name__ == "__main__":
    main()
