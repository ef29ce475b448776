"""What Ctrl-C and SIGTERM do: they end the work in hand, and never the writing of its report."""

import contextlib
import signal
from collections.abc import Iterator


class Interrupted(BaseException):
    """Not a KeyboardInterrupt, which typer would turn into an exit status of its own."""


class Signals:
    """While it is installed, a signal is only noted, except in work that is `interruptible`."""

    def __init__(self) -> None:
        self.came = self._raises = False

    @contextlib.contextmanager
    def installed(self) -> Iterator["Signals"]:
        numbers = (signal.SIGINT, signal.SIGTERM)
        before = {number: signal.signal(number, self._receive) for number in numbers}
        try:
            yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    @contextlib.contextmanager
    def interruptible(self) -> Iterator[None]:
        self._raises = True
        try:
            if self.came:
                raise Interrupted
            yield
        finally:
            self._raises = False

    def _receive(self, *_: object) -> None:
        self.came = True
        if self._raises:
            self._raises = False  # a second signal must not cut the cleaning up short
            raise Interrupted
