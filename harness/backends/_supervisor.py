"""Starts the worker's parent process. It imports little, so that it can be started early."""

import contextlib
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from opdiff.backends._spec import BackendSpec
from opdiff.backends._worker import wire
from opdiff.core._errors import OpdiffError

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_START_SCRIPT = Path(__file__).parent / "_worker" / "start.py"


class Supervisor:
    """Loads the backend while its caller goes on, and then greets it on `control`."""

    def __init__(self, spec: BackendSpec) -> None:
        if os.name != "posix":
            raise OpdiffError("opdiff needs Linux or macOS; on Windows, run it in WSL")
        self.spec, python = spec, spec.interpreter()
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.control, theirs = socket.socketpair()
        try:
            with theirs:
                self.process = subprocess.Popen(
                    [python, str(_START_SCRIPT), "supervisor", str(theirs.fileno())],
                    stdin=subprocess.DEVNULL,
                    stdout=self.log,
                    stderr=self.log,
                    pass_fds=[theirs.fileno()],
                    env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **_NO_TELEMETRY},
                    start_new_session=True,  # or Ctrl-C would look like a crash
                )
        except OSError as error:
            self.control.close()
            self.log.close()
            raise OpdiffError(f"cannot run {python}: {error.strerror}") from None
        with contextlib.suppress(ConnectionError):  # which shows when its greeting is awaited
            wire.send(self.control, spec.settings())

    def close(self) -> None:
        self.control.close()  # on which it ends its child, and then itself
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()
        self.log.close()
