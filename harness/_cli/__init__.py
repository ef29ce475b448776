"""The command line. Each command's work is in a module of its own, imported only when it runs."""

import os
import sys
import traceback


def main() -> None:
    import typer

    from opdiff._cli._commands import app
    from opdiff.core._errors import OpdiffError, one_line

    # Cores are for jobs, not for NumPy's idle threads.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(errors="backslashreplace", line_buffering=True)
    try:
        status = app(prog_name="opdiff", standalone_mode=False)
    except (OpdiffError, typer.TyperException, OSError) as error:
        message = error.format_message() if isinstance(error, typer.TyperException) else error
        print(f"opdiff: {one_line(message, limit=1000)}", file=sys.stderr)
        status = 2
    except Exception:
        traceback.print_exc()
        print("opdiff: this is a fault in opdiff, not in the runtime", file=sys.stderr)
        status = 2
    sys.exit(status)
