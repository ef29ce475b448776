"""opdiff's end of the worker process."""

import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from onnx import ModelProto, parser

from opdiff.backends.emulation import CPUS
from opdiff.backends.messages import Breach, Passes, garbled, greeting_in, passes_in
from opdiff.backends.past import Past, Recorder
from opdiff.backends.requests import junk_for, run_request
from opdiff.backends.spec import BackendSpec
from opdiff.backends.supervisor import Supervisor
from opdiff.backends.worker import machine, values, wire
from opdiff.backends.worker.adapter import ALL, ANY_MODEL, OFF, Optimization
from opdiff.backends.worker.values import Message
from opdiff.core.backend_record import BackendRecord, Cpu
from opdiff.core.case import Case
from opdiff.core.dtypes import PrecisionProfile, dtype_name, parse_dtype
from opdiff.core.errors import OpdiffError, one_line
from opdiff.core.values import Value

Batch = Sequence[tuple[Case, Sequence[Optimization]]]  # each case with its configurations
_IMPORT_SECONDS = 120
_TICK_SECONDS = 0.05
_LEAK_CHECK_RUNS = 8
_LONG_QUEUE, _LONGEST_DOZE, _QUICKEST_SECONDS = 2, 24, 0.0003  # a full socket would stall it
_LOG_BYTES = 1 << 20
_OVER_MEMORY = "over the memory limit"


class Stopped(Exception):
    """The run is over, so the work in hand is dropped."""


@dataclass(frozen=True)
class BackendFacts:
    name: str
    version: str
    provider: str
    levels: tuple[str, ...]  # of optimization, lowest first; none if it cannot be turned off
    profile: PrecisionProfile = field(default_factory=PrecisionProfile)


@dataclass(slots=True)
class Reply:
    status: Literal["ran", "unsupported", "error", "crash", "timeout"]
    cause: str = ""  # the limit, the error, or how the process died
    detail: str = ""  # the error behind a limit, or the last words before a crash
    stage: str = ""  # of an error: "load" or "run"
    outputs: list[list[Value]] = field(default_factory=list)
    overwritten_inputs: list[str] = field(default_factory=list)
    overwrote_output: bool = False
    past: Past | None = None

    @property
    def is_over_memory(self) -> bool:
        return self.status == "crash" and self.cause == _OVER_MEMORY

    def __str__(self) -> str:
        return ": ".join(filter(None, (self.status, self.cause, self.detail)))


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Runs cases in a child process, which is replaced whenever it dies or hangs."""

    _greeting_seconds, _if_silent = _IMPORT_SECONDS, ""

    def __init__(self, spec: BackendSpec, started: Supervisor | None = None) -> None:
        """`started` may have been started ahead, and is used if it is of this backend."""
        self.spec = spec
        self.should_stop: Callable[[], bool] = lambda: False
        self._child: wire.Channel | None = None
        self._pid = self._runs = self._sent = 0
        self._recorder = Recorder()
        self._dirty_heap = True  # so that memory which a kernel leaves unwritten shows
        self._start(started if started and started.spec == spec else Supervisor(spec))

    @cached_property
    def notes(self) -> list[str]:
        """What its user may not expect. Raises OpdiffError if the backend proves unusable."""
        return self._try_out()

    def _try_out(self) -> list[str]:
        notes = []
        if (release := self.spec.cached_release) and not self.spec.release:
            notes.append(
                f"no onnxruntime is installed here, so this is release {release} from opdiff's "
                "cache; install a build of your own to test that"
            )
        if self.spec.options or self.spec.transform:
            model = parser.parse_model(ANY_MODEL)
            answer = self._ask("check_options", model, OFF, _IMPORT_SECONDS)
            if "check_options" not in self._hello.asks:
                answer = "", [key for key, _ in self.spec.options]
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

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start(self, supervisor: Supervisor) -> None:
        self.supervisor, self._log = supervisor, supervisor.log
        self._control = wire.Channel(supervisor.control)
        try:
            said = self._greeting(self._control)
            self.forks = said.get("forks")  # then a fresh process costs next to nothing
            hello = greeting_in(self._runtimes_own(said))
        except BaseException:
            self.close()
            raise
        self._hello, profile = hello, PrecisionProfile()
        if (computes_in := hello.computes_in) is not None:
            names = (tuple(dtype_name(parse_dtype(name)) for name in pair) for pair in computes_in)
            profile = PrecisionProfile(tuple((given, used) for given, used in names))
        name, version = (one_line(text, limit=100) for text in (hello.name, hello.version))
        self.facts = BackendFacts(name, version, hello.provider, tuple(hello.levels), profile)

    def _runtimes_own(self, greeting: Any) -> Any:
        """The runtime's greeting, given the supervisor's."""
        return greeting

    def _greeting(self, channel: wire.Channel, settings: object = None) -> Any:
        seconds = self._greeting_seconds * self.spec.slowdown
        channel.socket.settimeout(seconds)
        try:
            if settings:
                channel.send(settings)
            return channel.receive()
        except wire.Garbled as error:
            raise garbled(*error.args) from None
        except TimeoutError:
            cause = f"no answer in {seconds} s{self._if_silent}"
        except (EOFError, ConnectionError):
            cause = self._last_words() or "the process ended"
        raise OpdiffError(f"cannot load backend {self._title}: {cause}")

    @property
    def _title(self) -> str:
        return f"{self.spec.name!r} in {self.supervisor.program[-1]}"

    def close(self) -> None:
        if self._child:
            self._child.socket.close()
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
            wraps=self._hello.wraps,
            cpu=self._cpu(),
            versions=self._hello.versions,
            notes=self.notes,
        )

    def _cpu(self) -> Cpu | None:
        if not (name := self.spec.cpu):
            return self._hello.cpu or Cpu.model_validate(machine.cpu())
        _, _, features, marks = CPUS[name]
        return Cpu(name=f"{name} under qemu", features=list(features), marks=list(marks))

    def refresh(self, *, dirty_heap: bool = True) -> None:
        """Has the next case run in a process that has run nothing."""
        if self._child:
            self._reap()
        self._dirty_heap = dirty_heap

    def run(self, case: Case, optimization: Optimization, timeout: float) -> Reply:
        return self.run_many([(case, (optimization,))], timeout)[0][0]

    def run_many(self, cases: Batch, timeout: float) -> list[list[Reply]]:
        """Each case's replies, one for each of its configurations up to the first that did not run.

        It ends early, with the case at fault, if the worker crashes or hangs, or lets a mistake
        through, which may have spoilt its memory. A batch runs much faster than its cases would
        alone, as the two processes do not keep evicting each other.
        """
        reads_files = self._hello.external_data
        requests = [run_request(*each, place, reads_files) for place, each in enumerate(cases)]
        answers = self._exchange(requests, timeout)
        pasts = self._recorder.record(requests, self._sent)
        for count, ((case, _), own) in enumerate(zip(cases, answers, strict=False), 1):
            if case.mistake and any(answer["status"] == "ran" for answer in own):
                self.refresh(dirty_heap=self._dirty_heap)
                del answers[count:]
        return list(map(_replies, answers, pasts))

    def rewritten(self, model: ModelProto, how: Optimization, timeout: float) -> ModelProto | None:
        """The model as the runtime would run it, if it says."""
        saved = self._ask("rewritten", model, how, timeout)
        return ModelProto.FromString(saved) if saved else None

    def passes(self, model: ModelProto, timeout: float) -> Passes | None:
        """None if it cannot load the model. A backend that does not say gives an empty answer."""
        if "passes" not in self._hello.asks:
            return Passes()
        answer = self._ask("passes", model, ALL, timeout)
        return answer and passes_in(answer)

    @cached_property
    def optimizers(self) -> dict[str, str]:
        """The family of each that can be turned off by name, the most specific first."""
        model = parser.parse_model(ANY_MODEL)
        return dict(self._ask("optimizers", model, ALL, _IMPORT_SECONDS) or [])

    def optimizers_of(self, families: str) -> tuple[str, ...]:
        """The optimizers of the families that a symptom names."""
        return tuple(name for name, own in self.optimizers.items() if own in families.split("+"))

    def workaround(self, optimizers: Sequence[str], safe_level: str) -> str:
        """The code that turns these optimizers off, or else that stays at this level."""
        code = self._hello.workarounds.get("without" if optimizers else safe_level, "")
        return one_line(code.replace("{names}", repr(list(optimizers))))

    def _ask(self, what: str, model: ModelProto, optimization: Optimization, timeout: float) -> Any:
        if what not in self._hello.asks:
            return None
        request = {"ask": what, "model": model.SerializeToString(), "junk": junk_for(model)}
        ((answer,),) = self._exchange([request | {"optimizations": [optimization]}], timeout)
        return answer.get("answer")

    def _exchange(self, cases: list[Message], timeout: float) -> list[list[Message]]:
        child = self._child or self._spawn()
        if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)
        answers: list[list[Message]] = [[]]
        try:
            self._sent = child.send(cases)
            while len(answers) <= len(cases):
                # Waking for each answer would cost more, and no case is quicker than this.
                if not child.has_unread and (left := len(cases) - len(answers)) > _LONG_QUEUE:
                    _doze(child.socket, min(left, _LONGEST_DOZE) * _QUICKEST_SECONDS)
                if not child.has_unread and (failure := self._wait(child.socket, timeout)):
                    self._reap()
                    answers[-1].append(failure)
                    break
                asked = cases[len(answers) - 1]
                answer = self._receive(child, asked, not answers[-1])
                answers[-1].append(
                    answer := answers[-1][-1] if answer["status"] == "same" else answer
                )
                has_stopped = answer["status"] != "ran" and not asked.get("go_on")
                if has_stopped or len(answers[-1]) == len(asked["optimizations"]):
                    answers.append([])
            if self._child and child.has_unread:
                self._receive(child, cases[-1], False)  # which tells if it is a stray print
                raise Breach("it sent more answers than it was asked for")
        except (EOFError, ConnectionError, TimeoutError):
            cause = _death(self._reap())
            answers[-1].append({"status": "crash", "cause": cause, "detail": self._last_words()})
        except BaseException:
            self._reap()  # its answers would be taken for the next case's
            raise
        self._runs += len(cases)
        if self._child and self._runs >= _LEAK_CHECK_RUNS:
            self._runs = 0
            if self._resident_bytes() > self.spec.memory // 2:
                self._reap()  # a slow leak is not the next case's fault
        return list(filter(None, answers))

    def _receive(self, child: wire.Channel, asked: Message, is_first: bool) -> Any:
        return child.receive()

    def _wait(self, child: socket.socket, timeout: float) -> Message | None:
        """None once there is an answer to read."""
        poll = select.poll()
        poll.register(child, select.POLLIN)
        # Time is counted in ticks, so that a machine that was suspended does not report a hang.
        now, left = time.monotonic(), timeout
        while left > 0:
            if poll.poll(min(left, _TICK_SECONDS) * 1000):
                return None
            before, now = now, time.monotonic()
            left -= min(now - before, 5 * _TICK_SECONDS)
            if self._resident_bytes() > self.spec.memory:
                limit = f"{self.spec.memory >> 20} MiB"
                return {"status": "crash", "cause": _OVER_MEMORY, "detail": limit}
            if self.should_stop():
                raise Stopped
        return {"status": "timeout", "cause": f"no answer in {round(timeout, 1):g} s"}

    def _resident_bytes(self) -> int:
        return resident_bytes(self._pid)

    def _spawn(self) -> wire.Channel:
        if self.supervisor.has_ended:  # something killed it too
            self.close()
            self._start(Supervisor(self.spec))
        if not self._child:
            self._greet_a_child()
        assert self._child
        return self._child

    def _greet_a_child(self) -> Any:
        self._log.truncate(0)
        self._recorder = Recorder()
        ours, theirs = socket.socketpair()
        self._child = wire.Channel(ours)
        with theirs:
            command = wire.SPAWN_DIRTY if self._dirty_heap else wire.SPAWN
            socket.send_fds(self._control.socket, [command], [theirs.fileno()])
        self._pid = self._greeting(self._control)
        return self._greeting(self._child, None if self.forks else self.spec.settings())

    def _reap(self) -> int:
        child, self._child = self._child, None
        try:
            self._control.socket.sendall(wire.REAP)
            return int(self._control.receive())
        except (EOFError, OSError):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._pid, signal.SIGKILL)
            return self.supervisor.kill()
        finally:
            if child:
                child.socket.close()

    def _last_words(self) -> str:
        self._log.seek(max(os.fstat(self._log.fileno()).st_size - 2000, 0))
        lines = self._log.read().decode(errors="ignore").replace("\0", "").strip().splitlines()
        return one_line(lines[-1]) if lines else ""


def resident_bytes(pid: int) -> int:
    try:
        with open(f"/proc/{pid}/statm", "rb", buffering=0) as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except (OSError, IndexError):
        return 0


def _doze(child: socket.socket, seconds: float) -> None:
    """Sleeps through its answers, but not through its death."""
    poll = select.poll()
    poll.register(child, select.POLLHUP)
    poll.poll(seconds * 1000)


def _replies(answers: list[Message], past: Past) -> list[Reply]:
    """Equal answers give the very same reply, which then need be judged only once."""
    first = _reply(answers[0], past)
    return [first, *(first if a is answers[0] else _reply(a, past) for a in answers[1:])]


def _reply(answer: Message, past: Past) -> Reply:
    outputs = [[values.decode(output) for output in run] for run in answer.get("outputs", ())]
    return Reply(**dict[str, Any](answer, outputs=outputs), past=past)


def _death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    with contextlib.suppress(ValueError):
        return f"killed by {signal.Signals(-status).name}"
    return f"killed by signal {-status}"
