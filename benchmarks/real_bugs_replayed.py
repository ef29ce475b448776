"""Whether `opdiff replay --strict` fails each real bug on just the releases that have it."""

import subprocess
import sys
import tempfile
from pathlib import Path

from running import GRAPHS, MISTAKEN, on_release, real_bugs

from opdiff.core.files import write_atomically
from opdiff.core.folder import folder_files
from opdiff.core.verdict import Verdict


def verdicts(folder, release):
    options = ["--strict", "--no-known", *on_release(release).arguments()]
    command = [sys.executable, "-m", "opdiff", "replay", folder, *options]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    pairs = (line.removeprefix(folder + "/").split(": ", 1) for line in lines)
    return {name: Verdict(outcome.split()[0].rstrip(":")) for name, outcome in pairs}


def main():
    bugs, right, total = real_bugs() + real_bugs(GRAPHS) + real_bugs(MISTAKEN), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for bug in bugs:
            outputs = bug.expected or [None] * len(bug.case.model.graph.output)
            for name, content in folder_files(bug.case, [outputs]).items():
                write_atomically(Path(folder, bug.name, name), content)
        for release in sorted({release for bug in bugs for release in bug.fails_on}):
            got = verdicts(folder, release)
            for bug in (bug for bug in bugs if release in bug.fails_on + bug.passes_on):
                verdict = got[bug.name]
                as_recorded = verdict.is_finding if release in bug.fails_on else verdict == "agree"
                right, total = right + as_recorded, total + 1
                if not as_recorded:
                    print(f"{bug.name} on {release}: {verdict}")
    print(f"{right} of {total} as recorded")


if __name__ == "__main__":
    main()
