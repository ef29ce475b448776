"""opdiff's end of the worker process."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, Self

from onnx import ModelProto, parser

from opdiff.backends.junk import junk_for
from opdiff.backends.past import Past, Recorder
from opdiff.backends.spec import BackendSpec
from opdiff.backends.supervisor import Supervisor
from opdiff.backends.worker import values, wire
from opdiff.backends.worker.adapter import ALL, OFF, Optimization
from opdiff.core.case import Case, FiledCase, fed_inputs
from opdiff.core.dtypes import dtype_name, parse_dtype
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.expectation import PrecisionProfile
from opdiff.core.values import Value
from opdiff.findings.report import BackendRecord

_IMPORT_SECONDS = 120
_TICK_SECONDS = 0.05
_LEAK_CHECK_RUNS = 8
_LONG_QUEUE, _QUICKEST_SECONDS = 2, 0.0003
# Dirtying a session's heap costs as much as a small model does. Between the cases of a batch that
# get it, the heap holds what they have left, which shows unwritten memory nearly as well.
_DIRTY_EVERY = 8
_LOG_BYTES = 1 << 20
_OVER_MEMORY = "over the memory limit"
_ANY_MODEL = (
    '<ir_version: 7, opset_import: ["" : 13]> g (float[1] x) => (float[1] y) { y = Relu(x) }'
)


class Stopped(Exception):
    """The run is over, so the work in hand is dropped."""


@dataclass(frozen=True)
class BackendFacts:
    name: str
    version: str
    provider: str
    levels: tuple[str, ...]  # of optimization, lowest first; none if it cannot be turned off
    profile: PrecisionProfile = field(default_factory=PrecisionProfile)


@dataclass(frozen=True)
class Reply:
    status: Literal["ran", "unsupported", "error", "crash", "timeout"]
    cause: str = ""  # the limit, the error, or how the process died
    detail: str = ""  # the error behind a limit, or the last words before a crash
    outputs: list[list[Value]] = field(default_factory=list)
    overwritten_inputs: list[str] = field(default_factory=list)
    overwrote_output: bool = False
    past: Past | None = None

    @property
    def is_over_memory(self) -> bool:
        return self.status == "crash" and self.cause == _OVER_MEMORY


class Worker:
    """Runs cases in a child process, which is replaced whenever it dies or hangs."""

    def __init__(self, spec: BackendSpec, started: Supervisor | None = None) -> None:
        """`started` may have been started ahead, and is used if it is of this backend."""
        self.spec = spec
        self.should_stop: Callable[[], bool] = lambda: False
        self._child: socket.socket | None = None
        self._pid = self._runs = self._sent = 0
        self._recorder = Recorder()
        self._dirty_heap = True  # so that memory which a kernel leaves unwritten shows
        self._start(started if started and started.spec == spec else Supervisor(spec))

    @cached_property
    def notes(self) -> list[str]:
        """What its user may not expect. Raises OpdiffError if the backend refuses an option."""
        notes = []
        if (release := self.spec.cached_release) and not self.spec.release:
            notes.append(
                f"no onnxruntime is installed here, so this is release {release} from opdiff's "
                "cache; install a build of your own to test that"
            )
        if self.spec.options or self.spec.transform:
            model = parser.parse_model(_ANY_MODEL)
            answer = self._ask("check_options", model, OFF, _IMPORT_SECONDS)
            self.refresh()
            refusal, unchecked = answer or ("the backend dies of it", [])
            if refusal:
                raise OpdiffError(f"bad --option: {one_line(refusal)}")
            notes += (
                f"--option {key} was passed on unchecked: {self.facts.name} would not say if it "
                "were misspelt"
                for key in unchecked
            )
        return notes

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, supervisor: Supervisor) -> None:
        self.supervisor, self._log, self._control = supervisor, supervisor.log, supervisor.control
        try:
            hello = self._greeting(self._control)
            if "error" in hello:
                raise OpdiffError(one_line(hello["error"]))
        except BaseException:
            self.close()
            raise
        self._forks = hello.pop("forks")
        self._cpu, self._versions = hello.pop("cpu"), hello.pop("versions")
        if (computes_in := hello.pop("computes_in")) is not None:
            names = (tuple(dtype_name(parse_dtype(name)) for name in pair) for pair in computes_in)
            hello["profile"] = PrecisionProfile(tuple((given, used) for given, used in names))
        self.facts = BackendFacts(**hello | {"version": one_line(hello["version"], limit=100)})

    def _greeting(self, channel: socket.socket, settings: object = None) -> Any:
        channel.settimeout(_IMPORT_SECONDS)
        try:
            if settings:
                wire.send(channel, settings)
            return wire.receive(channel)
        except TimeoutError:
            cause = f"no answer in {_IMPORT_SECONDS} s"
        except (EOFError, ConnectionError):
            cause = self._last_words() or "the process ended"
        python = self.spec.interpreter()
        raise OpdiffError(f"cannot load backend {self.spec.name!r} in {python}: {cause}")

    def close(self) -> None:
        if self._child:
            self._child.close()
            self._child = None
        self.supervisor.close()

    @property
    def is_fresh(self) -> bool:
        """Whether the next case will be the first of its process."""
        return self._child is None

    @property
    def shows_rewrites(self) -> bool:
        return bool(self.facts.levels or self.spec.transform)

    def record(self) -> BackendRecord:
        return BackendRecord(
            name=self.facts.name,
            version=self.facts.version,
            provider=self.facts.provider,
            arguments=self.spec.arguments(),
            options=dict(self.spec.options),
            cpu=self._cpu,
            versions=self._versions,
            notes=self.notes,
        )

    def refresh(self, *, dirty_heap: bool = True) -> None:
        """Has the next case run in a process that has run nothing."""
        if self._child:
            self._reap()
        self._dirty_heap = dirty_heap

    def run(self, case: Case, optimization: Optimization, timeout: float) -> Reply:
        return self.run_many([(case, (optimization,))], timeout)[0][0]

    def run_many(
        self, cases: Sequence[tuple[Case, Sequence[Optimization]]], timeout: float
    ) -> list[list[Reply]]:
        """Each case's replies, one for each of its configurations up to the first that did not run.

        It ends early, with the case at fault, if the worker crashes or hangs. A batch runs much
        faster than its cases would alone, as the two processes do not keep evicting each other.
        """
        requests = [
            (_request(case), each, _junk(case, place)) for place, (case, each) in enumerate(cases)
        ]
        answers = self._exchange(requests, timeout)
        pasts = self._recorder.record([request for request, _, _ in requests], self._sent)
        return list(map(_replies, answers, pasts))

    def rewritten(
        self, model: ModelProto, optimization: Optimization, timeout: float
    ) -> ModelProto | None:
        """The model as the runtime would run it, if it says."""
        saved = self._ask("rewritten", model, optimization, timeout)
        return ModelProto.FromString(saved) if saved else None

    @cached_property
    def optimizers(self) -> list[str]:
        """Those that can be turned off by name, the most specific first."""
        model = parser.parse_model(_ANY_MODEL)
        return self._ask("optimizers", model, ALL, _IMPORT_SECONDS) or []

    def _ask(self, what: str, model: ModelProto, optimization: Optimization, timeout: float) -> Any:
        request = {"ask": what, "model": model.SerializeToString()}
        ((answer,),) = self._exchange([(request, [optimization], junk_for(model))], timeout)
        return answer[1] if isinstance(answer, tuple) and answer[0] == "told" else None

    def _exchange(
        self, cases: list[tuple[dict[str, Any], Sequence[Optimization], int]], timeout: float
    ) -> list[list[Any]]:
        child = self._child or self._spawn()
        if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)
        answers: list[list[Any]] = [[]]
        inbox = wire.Inbox(child)
        try:
            self._sent = wire.send(
                child, [(request, list(map(tuple, each)), d) for request, each, d in cases]
            )
            while len(answers) <= len(cases):
                # Waking for each answer would cost more, and no case is quicker than this.
                if inbox.is_empty and (left := len(cases) - len(answers)) > _LONG_QUEUE:
                    _doze(child, left * _QUICKEST_SECONDS)
                if inbox.is_empty and (failure := self._wait(child, timeout)):
                    self._reap()
                    answers[-1].append(failure)
                    break
                answers[-1].append(answer := inbox.receive())
                if answer[0] != "ran" or len(answers[-1]) == len(cases[len(answers) - 1][1]):
                    answers.append([])
        except (EOFError, ConnectionError, TimeoutError):
            answers[-1].append(Reply("crash", _death(self._reap()), self._last_words()))
        except BaseException:
            self._reap()  # its answers would be taken for the next case's
            raise
        self._runs += len(cases)
        if self._child and self._runs >= _LEAK_CHECK_RUNS:
            self._runs = 0
            if self._resident_bytes() > self.spec.memory // 2:
                self._reap()  # a slow leak is not the next case's fault
        return list(filter(None, answers))

    def _wait(self, child: socket.socket, timeout: float) -> Reply | None:
        poll = select.poll()
        poll.register(child, select.POLLIN)
        # Time is counted in ticks, so that a machine that was suspended does not report a hang.
        now = time.monotonic()
        while timeout > 0:
            if poll.poll(min(timeout, _TICK_SECONDS) * 1000):
                return None
            before, now = now, time.monotonic()
            timeout -= min(now - before, 5 * _TICK_SECONDS)
            if self._resident_bytes() > self.spec.memory:
                return Reply("crash", _OVER_MEMORY, f"{self.spec.memory >> 20} MiB")
            if self.should_stop():
                raise Stopped
        return Reply("timeout")

    def _resident_bytes(self) -> int:
        try:
            with open(f"/proc/{self._pid}/statm", "rb", buffering=0) as file:
                return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        except (OSError, IndexError):
            return 0

    def _spawn(self) -> socket.socket:
        if self.supervisor.has_ended:  # something killed it too
            self.close()
            self._start(Supervisor(self.spec))
        self._log.truncate(0)
        self._recorder = Recorder()
        self._child, theirs = socket.socketpair()
        with theirs:
            command = wire.SPAWN_DIRTY if self._dirty_heap else wire.SPAWN
            socket.send_fds(self._control, [command], [theirs.fileno()])
        self._pid = self._greeting(self._child, None if self._forks else self.spec.settings())
        return self._child

    def _reap(self) -> int:
        child, self._child = self._child, None
        try:
            self._control.sendall(wire.REAP)
            return int(wire.receive(self._control))
        except (EOFError, OSError):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
            return self.supervisor.kill()
        finally:
            if child:
                child.close()

    def _last_words(self) -> str:
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - 2000, 0))
        lines = self._log.read().decode(errors="ignore").replace("\0", "").strip().splitlines()
        return one_line(lines[-1]) if lines else ""


def _doze(child: socket.socket, seconds: float) -> None:
    """Sleeps through its answers, but not through its death."""
    poll = select.poll()
    poll.register(child, select.POLLHUP)
    poll.poll(seconds * 1000)


def _junk(case: Case, place: int) -> int:
    return junk_for(case.model) if place % _DIRTY_EVERY == 0 or _is_graph(case) else 0


def _is_graph(case: Case) -> bool:
    nodes = case.model.graph.node
    return len(nodes) > 1 and sum(node.op_type != "Constant" for node in nodes) > 1


def _request(case: Case) -> dict[str, Any]:
    return {
        "model": case.model.SerializeToString(),
        "folder": str(case.folder or "") if isinstance(case, FiledCase) else "",
        "threads": case.threads,
        "names": [info.name for info in fed_inputs(case.model.graph)],
        "runs": [[values.encode(value) for value in run] for run in case.inputs],
    }


def _replies(answers: list[Any], past: Past) -> list[Reply]:
    """Equal answers give the very same reply, which then need be judged only once."""
    first = _reply(answers[0], past)
    return [first, *(first if a == answers[0] else _reply(a, past) for a in answers[1:])]


def _reply(answer: Any, past: Past) -> Reply:
    if isinstance(answer, Reply):
        return replace(answer, past=past)
    status, *rest = answer
    if status != "ran":
        return replace(Reply(status, *rest), past=past)
    runs, overwritten_inputs, overwrote_output = rest
    outputs = [[values.decode(output) for output in run] for run in runs]
    return Reply("ran", "", "", outputs, overwritten_inputs, overwrote_output, past)


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"killed by signal {-status}"
