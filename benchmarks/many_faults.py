"""Plants several faults in every operator at once, and counts the findings that each one gets."""

import argparse
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from running import FAULTS, fuzz

from opdiff.backends.client import Worker
from opdiff.backends.spec import BackendSpec
from opdiff.core.folder import read_case
from opdiff.judge.expected import Expected
from opdiff.judge.runner import Runner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="3m")
    parser.add_argument("--seed", type=int, default=1, help="also picks the faults")
    parser.add_argument("--each", type=int, default=6, help="faults in each operator")
    parser.add_argument("--out")
    options = parser.parse_args()

    by_op, rng = defaultdict(list), random.Random(options.seed)
    for name, fault in FAULTS.items():
        by_op[fault.op].append(name)
    planted = [name for names in by_op.values() for name in rng.sample(names, options.each)]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(options.out or scratch)
        backend = "planted:" + "__".join(planted)
        budget = ["--time", options.time, "--seed", options.seed, "--op", ",".join(by_op)]
        report = fuzz("--backend", backend, *budget, out=out).report
        causes = blame(out, report["findings"], planted)

    for finding in report["findings"]:
        names = ", ".join(causes[finding["id"]]) or "-"
        print(f"{names:40} {finding['verdict']}: {', '.join(finding['trigger'])}")
    alone = {names[0] for names in causes.values() if len(names) == 1}
    counted = sum(bool(names) for names in causes.values())
    print("without a finding of their own:", ", ".join(sorted(set(planted) - alone)) or "none")
    print(f"{len(alone)} of {len(planted)} faults have a finding of their own")
    print(
        f"{counted} findings, {counted / len(planted):.2f} a fault, {len(causes) - counted} others"
    )


def blame(out, findings, planted):
    """The faults each of which, alone, makes a finding's reproducer fail with its verdict."""
    causes = {finding["id"]: [] for finding in findings}

    def shown_by(name, op=None):
        with Worker(BackendSpec(f"planted:{name}")) as worker:
            for finding in (f for f in findings if op in (None, *f["ops"])):
                expected = Expected(read_case(out / finding["path"]), worker.facts.profile)
                if Runner(worker, 1).judge(expected, wait=1).verdict == finding["verdict"]:
                    yield finding["id"]

    anyway = set(shown_by("sound"))  # the plain runtime's own overflows
    for name in planted:
        for identity in set(shown_by(name, FAULTS[name].op)) - anyway:
            causes[identity].append(name)
    return causes


if __name__ == "__main__":
    main()
