"""A worker that is someone else's program, so that nothing it sends can be taken on trust."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import parser

from opdiff.backends.client import Worker, resident_bytes
from opdiff.backends.messages import Breach, checked, garbled
from opdiff.backends.worker import wire
from opdiff.backends.worker.adapter import ALL, ANY_MODEL, OFF
from opdiff.backends.worker.onnxruntime.optimizers import with_families
from opdiff.backends.worker.values import Message
from opdiff.core.case import Case

_TRIAL_SECONDS = 10


class ProgramWorker(Worker):
    _greeting_seconds, _if_silent = 30, "; does it flush its greeting?"

    @property
    def _title(self) -> str:
        return repr(self.spec.name)

    def _runtimes_own(self, greeting: Any) -> Any:
        return self._greet_a_child()

    def _greet_a_child(self) -> Any:
        said = super()._greet_a_child()
        assert self._child
        # From here on this only bounds a frame that has begun.
        self._child.socket.settimeout(_TRIAL_SECONDS * self.spec.slowdown)
        return said

    def _try_out(self) -> list[str]:
        """A program that drops a request or ends early would look like one whose kernels do."""
        case = Case(parser.parse_model(ANY_MODEL), ((np.ones(1, np.float32),),))
        ways = (OFF, ALL) if self.facts.levels else (OFF,)
        for count, task in ((2, "two requests in one frame"), (1, "a second frame of requests")):
            replies = self.run_many([(case, ways)] * count, _TRIAL_SECONDS * self.spec.slowdown)
            if (last := replies[-1][-1]).status in ("crash", "timeout"):
                raise Breach(f"it does not answer {task}, each a Relu of one number: {last}")
        return super()._try_out()

    @cached_property
    def optimizers(self) -> dict[str, str]:
        """Of a wrapper of onnxruntime, opdiff knows more of them than its log names."""
        said = super().optimizers
        return dict(with_families(list(said))) if said and self._hello.wraps else said

    def _receive(self, child: wire.Channel, asked: Message, is_first: bool) -> Any:
        try:
            return checked(child.receive(), asked, is_first, self._hello)
        except wire.Garbled as error:
            raise garbled(*error.args) from None
        except (EOFError, TimeoutError):
            if child.has_unread:
                problem = "a frame is shorter than its lengths say, or was not flushed"
                raise Breach(problem) from None
            raise

    def _resident_bytes(self) -> int:
        return _with_children(self._pid)


def _with_children(pid: int) -> int:
    """A program may be a script that starts the runtime."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except OSError:
        children = []
    return resident_bytes(pid) + sum(_with_children(int(child)) for child in children)
