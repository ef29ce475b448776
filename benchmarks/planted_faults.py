"""Plants one fault at a time, and measures how soon it is found and how small it is shrunk."""

import argparse
import statistics
import tempfile
from pathlib import Path

from running import FAULTS, fuzz, largest_tensor


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faults", nargs="*", default=list(FAULTS))
    parser.add_argument("--time", default="15")
    parser.add_argument("--seed", default="1")
    parser.add_argument("--all-ops", action="store_true", help="do not name the operator")
    options = parser.parse_args()

    times, sizes, counts = [], [], []
    for name in options.faults:
        with tempfile.TemporaryDirectory() as out:
            hint = [] if options.all_ops else ["--op", FAULTS[name].op]
            budget = ["--time", options.time, "--seed", options.seed, "--jobs", "1"]
            report = fuzz(out, "--backend", f"planted:{name}", *hint, *budget, one_core=True)
            findings = [
                f for f in report["findings"] if f["verdict"] not in ("imprecise", "disputed")
            ]
            if not findings:
                print(f"{name:36} NOT FOUND in {report['totals']['cases']} cases")
                continue
            times.append(min(v["found_after"] for f in findings for v in f["variants"]))
            sizes.append(max(largest_tensor(Path(out, f["path"])) for f in findings))
            counts.append(len(findings))
            triggers = " | ".join(f"{f['verdict']}: {', '.join(f['trigger'])}" for f in findings)
            print(f"{name:36} {times[-1]:5.1f} s {sizes[-1]:4} elements  {triggers}", flush=True)
    print(f"found {len(times)} of {len(options.faults)}, as {sum(counts)} findings")
    print(f"seconds to the first finding: median {statistics.median(times)}, most {max(times)}")
    print(f"largest tensor: median {statistics.median(sizes)}, most {max(sizes)}")


if __name__ == "__main__":
    main()
