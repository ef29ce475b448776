"""Counts how many of a campaign's cases on onnxruntime differ in their model or inputs."""

import argparse
import hashlib

from opdiff.backends._client import Worker
from opdiff.backends._spec import BackendSpec
from opdiff.backends._worker.values import encode
from opdiff.search._sampling import Sampler
from opdiff.search._trials import Trials
from opdiff.strategies._scope import scopes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=int, default=1000)
    count = parser.parse_args().examples

    with Worker(BackendSpec()) as worker:
        sampler = Sampler(Trials(worker, timeout=10))
        for scope in scopes([], [], []):
            seen = set()
            for number in range(count):
                case = sampler.draw(scope, f"1/{scope.op}/{number}", {})
                inputs = repr([encode(value) for value in case.inputs[0]]).encode()
                seen.add(hashlib.sha256(case.model.SerializeToString() + inputs).digest())
            print(f"{scope.op}: {len(seen) / count:.1%} of {count:,} are distinct", flush=True)


if __name__ == "__main__":
    main()
