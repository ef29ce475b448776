"""What a worker's process has run so far, which a failure that does not repeat may need."""

from typing import Any, NamedTuple

from onnx import ModelProto

from opdiff.backends.worker import values
from opdiff.core.case import Case

Request = dict[str, Any]
_MOST_BYTES, _LEAST_KEPT = 1 << 23, 2


class Past(NamedTuple):
    """The moment before one case. Taking it copies nothing."""

    requests: list[Request]
    length: int  # how many of them came before
    forgotten: int  # how many more came before those

    @property
    def total(self) -> int:
        return self.forgotten + self.length

    def cases(self) -> list[Case]:
        """Oldest first. Those with external data are left out, as no folder could hold them."""
        return [_case(each) for each in self.requests[: self.length] if "folder" not in each]


def _case(request: Request) -> Case:
    runs = tuple(tuple(map(values.decode, run)) for run in request["runs"])
    return Case(ModelProto.FromString(request["model"]), runs, request["threads"])


class Recorder:
    def __init__(self) -> None:
        self._requests: list[Request] = []
        self._forgotten = self._bytes = 0

    def record(self, requests: list[Request], size: int) -> list[Past]:
        """The past of each. Over a limit, the older half is forgotten."""
        start = len(self._requests)
        self._requests += requests
        pasts = [Past(self._requests, start + n, self._forgotten) for n in range(len(requests))]
        self._bytes += size
        if self._bytes > _MOST_BYTES:
            dropped = min(len(self._requests) // 2, max(len(self._requests) - _LEAST_KEPT, 0))
            self._requests, self._bytes = self._requests[dropped:], self._bytes // 2
            self._forgotten += dropped
        return pasts
