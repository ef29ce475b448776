"""Starts the worker's parent process. It imports little, so that it can be started early."""

import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from opdiff.backends.spec import BackendSpec
from opdiff.backends.worker import wire
from opdiff.core.errors import OpdiffError

_NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1", "OPENVINO_TELEMETRY_OPTOUT": "1"}
_START_SCRIPT = Path(__file__).parent / "worker" / "start.py"


class Supervisor:
    """Loads the backend while its caller goes on, and then greets it on `control`."""

    def __init__(self, spec: BackendSpec, original: "Supervisor | None" = None) -> None:
        """A copy of an `original`, which a forked job has inherited, need load nothing."""
        self.spec, self.program = spec, spec.program()
        self.log = tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115
        self.control, theirs = socket.socketpair()
        self._process: subprocess.Popen[bytes] | None = None
        with theirs:
            if not (original and original._clone(theirs.fileno(), self.log.fileno())):
                self._launch(theirs.fileno())

    def _clone(self, control: int, log: int) -> bool:
        try:
            return bool(socket.send_fds(self.control, [wire.CLONE], [control, log]))
        except OSError:
            return False

    def _launch(self, control: int) -> None:
        is_a_program = self.spec.is_a_program
        python = [sys.executable] if is_a_program else self.program
        try:
            self._process = subprocess.Popen(
                [*python, str(_START_SCRIPT), "supervisor", str(control)],
                stdin=subprocess.DEVNULL,
                stdout=self.log,
                stderr=self.log,
                pass_fds=[control],
                env={"OPENBLAS_NUM_THREADS": "1", **os.environ, **_NO_TELEMETRY},
                start_new_session=True,  # or Ctrl-C would look like a crash
            )
        except OSError as error:
            self.close()
            raise OpdiffError(f"cannot run {python[0]}: {error.strerror}") from None
        with contextlib.suppress(ConnectionError):  # which shows when its greeting is awaited
            own = {"program" if is_a_program else "python": self.program}
            wire.Channel(self.control).send(self.spec.settings() | own)

    @property
    def has_ended(self) -> bool:
        """After its greeting it speaks only when asked, so all there is to read is the end."""
        if self.control.fileno() < 0:
            return True
        poll = select.poll()
        poll.register(self.control, select.POLLIN)
        return bool(poll.poll(0))

    def kill(self) -> int:
        """Its exit status. A copy is not our child, and ends when its socket closes."""
        self.control.close()
        if not self._process:
            return -signal.SIGKILL
        self._process.kill()
        return self._process.wait()

    def close(self) -> None:
        self.control.close()  # on which it ends its child, and then itself
        try:
            if self._process:
                self._process.wait(2)
        except subprocess.TimeoutExpired:
            self.kill()
        self.log.close()
