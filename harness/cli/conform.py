"""`opdiff conform`."""

from typing import Any

from opdiff.backends.messages import Breach
from opdiff.findings.gate import PASSED, WRONG
from opdiff.judge.conformance import Conformance
from opdiff.judge.transformed import start_worker
from opdiff.settings import load_settings


def run(options: dict[str, Any]) -> int:
    settings, failed = load_settings(options), 0
    try:
        with start_worker(settings.backend_spec) as worker:
            print(f"ok      greets as {worker.record()}")
            for part, problem, is_optional in Conformance(worker, settings.timeout).outcomes():
                mark = "skipped" if is_optional else "FAILED" if problem else "ok"
                print(f"{mark:8}{part}{f': {problem}' * bool(problem)}", flush=True)
                failed += mark == "FAILED"
    except Breach as error:
        print(f"FAILED  {error}")
        return WRONG
    print(f"{failed} failed; docs/protocol.md has the rules" if failed else "it keeps the protocol")
    return WRONG if failed else PASSED
