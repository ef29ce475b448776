"""opdiff's speed, as Markdown tables. It needs Linux, and a machine with nothing else to do."""

import argparse
import os

# Before NumPy and onnxruntime are imported.
os.environ.update(OPENBLAS_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")

import case_costs
import layer_costs
import scaling
import time_to_finding


def main():
    parts = {
        "first-five": case_costs.first_five,
        "operators": case_costs.every_operator,
        "layers": layer_costs.main,
        "graphs": case_costs.graphs,
        "shrinking": case_costs.shrinking,
        "start": scaling.start,
        "cores": scaling.cores,
        "length": scaling.length,
        "known": scaling.known,
        "finding": lambda: time_to_finding.main(arguments.bug, arguments.seeds),
        "race": lambda: time_to_finding.race(arguments.seeds),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default all")
    parser.add_argument("--bug", nargs="+", default=[], help="only these bugs, or all `tuned`")
    parser.add_argument("--seeds", type=int, default=5, help="for each of them")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or parts:
        print(f"\n## {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
