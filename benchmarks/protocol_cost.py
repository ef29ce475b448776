"""What the protocol adds to a small case: the time of a client in Python that does no work."""

import shlex
import sys
import time

from running import SUPPORT

from opdiff.backends.program import ProgramWorker
from opdiff.backends.spec import BackendSpec
from opdiff.backends.worker.adapter import OFF
from opdiff.strategies.scope import PLAIN, Scope

CASES = 5000


def main():
    case = Scope("Add").build(PLAIN)
    words = [sys.executable, str(SUPPORT / "small_client.py"), "echoes"]
    with ProgramWorker(BackendSpec(f"cmd:{shlex.join(words)}")) as worker:
        for size in (1, 50):
            started = time.perf_counter()
            for _ in range(CASES // size):
                replies = worker.run_many([(case, [OFF])] * size, 10)
            assert replies[-1][0].status == "ran"
            print(
                f"{size} to a frame: {(time.perf_counter() - started) / CASES * 1e3:.3f} ms a case"
            )


if __name__ == "__main__":
    main()
