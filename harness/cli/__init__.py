"""The command line. Each command's work is in a module of its own, imported only when it runs."""

import os
import sys
import traceback

from opdiff.cli.signals import Interrupted, Signals
from opdiff.core.errors import OpdiffError, one_line, require_posix


def main() -> None:
    # Cores are for jobs, not for NumPy's idle threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace", line_buffering=True)
    status = 2
    try:
        require_posix()
        with Signals().installed() as signals:
            status = _run(signals)
    except Interrupted:
        print("opdiff: interrupted", file=sys.stderr)
    except (OpdiffError, OSError) as error:
        print(f"opdiff: {one_line(error, limit=1000)}", file=sys.stderr)
    except Exception:
        traceback.print_exc()
        print("opdiff: this is a fault in opdiff, not in the runtime", file=sys.stderr)
    sys.exit(status)


def _run(signals: Signals) -> int:
    import typer

    from opdiff.cli.commands import app

    try:
        return app(prog_name="opdiff", standalone_mode=False, obj=signals) or 0
    except typer.TyperException as error:
        raise OpdiffError(error.format_message()) from None
