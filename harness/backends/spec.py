"""Which backend to test, as a user names it."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from packaging.version import Version

from opdiff.backends.emulation import CPUS, SLOWDOWN, arm64_python, is_foreign, launcher
from opdiff.backends.releases import PINNED, parse_release, python_with
from opdiff.backends.web import WEB, web_command
from opdiff.backends.worker.runtimes import RUNTIMES
from opdiff.backends.worker.wire import PROTOCOL
from opdiff.core.backend_record import BackendRecord
from opdiff.core.errors import OpdiffError, require_posix, unknown_name

ONNXRUNTIME = "onnxruntime"
_NAMED, _COMMAND = (ONNXRUNTIME, WEB, *RUNTIMES), "cmd:"
_MODULE_AND_NAME = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


@dataclass(frozen=True)
class BackendSpec:
    name: str = ONNXRUNTIME
    python: str | None = None
    provider: str | None = None
    memory: int = 4 << 30  # bytes that the worker may hold
    options: tuple[tuple[str, str], ...] = ()
    provider_library: str | None = None
    transform: str | None = None  # a tool to test in place of a runtime
    plugins: tuple[str, ...] = ()  # modules with the operators that it has beyond opdiff's own
    op_library: str | None = None  # and their kernels, for onnxruntime
    cpu: str | None = None  # to emulate

    def __post_init__(self) -> None:
        require_posix()
        runtime, tested = self.runtime, self.transform or self.name
        if not (runtime in _NAMED or self.is_a_program or _MODULE_AND_NAME.fullmatch(runtime)):
            if re.fullmatch(rf"{ONNXRUNTIME}\W+[\d.]+", runtime):
                raise OpdiffError(f"unknown backend {runtime!r}; a release is {ONNXRUNTIME}==X.Y.Z")
            raise unknown_name("backend", runtime, [*_NAMED, "module:Name", "cmd:PROGRAM"])
        if self.name != runtime and runtime not in (ONNXRUNTIME, WEB):
            raise OpdiffError(f"only onnxruntime has releases by name; use --python for {runtime}")
        if self.release and self.python:
            raise OpdiffError(f"{self.name} has an interpreter of its own, so leave --python out")
        if self.transform and not _MODULE_AND_NAME.fullmatch(self.transform):
            raise OpdiffError(f"--transform {self.transform!r} is not module:function")
        if self.transform and self.name != ONNXRUNTIME:
            raise OpdiffError(f"--transform is judged by the oracles, not by {self.name!r}")
        provider = self.provider or self.provider_library
        if provider and (runtime != ONNXRUNTIME or self.transform):
            raise OpdiffError(f"provider {provider!r} is for onnxruntime, not {tested!r}")
        if self.op_library and (runtime != ONNXRUNTIME or self.transform):
            raise OpdiffError(f"--op-library is for onnxruntime, not {tested!r}")
        if self.python and self.is_a_program:
            raise OpdiffError(f"{tested!r} is no Python module, so leave --python out")
        if self.cpu is not None:
            self._check_cpu(self.cpu)

    def _check_cpu(self, cpu: str) -> None:
        if cpu not in CPUS:
            raise unknown_name("CPU", cpu, CPUS)
        if self.runtime == WEB or self.transform:
            raise OpdiffError(f"--cpu is for native runtimes, not {self.transform or WEB!r}")
        is_installable = self.runtime == ONNXRUNTIME or self.python or self.is_a_program
        if is_foreign(cpu) and not is_installable:
            raise OpdiffError(f"--cpu {cpu} sets up only onnxruntime; give a --python for {cpu}")

    @property
    def is_a_program(self) -> bool:
        """Whether it speaks the protocol itself, with no Python worker."""
        return self.name.startswith(_COMMAND) or self.runtime == WEB

    @property
    def slowdown(self) -> int:
        return SLOWDOWN if self.cpu else 1

    def program(self) -> list[str]:
        """The words that start it, or the interpreter of its worker. It is set up on first use."""
        before = launcher(self.cpu) if self.cpu else []
        if self.runtime == WEB:
            return web_command(self.name.partition("==")[2].strip())
        if self.is_a_program:
            return [*before, *_words_of(self.name.removeprefix(_COMMAND))]
        if self.cpu and is_foreign(self.cpu) and not self.python:
            return [*before, *arm64_python(self.release or _installed_release() or PINNED)]
        return [*before, self.interpreter()]

    @property
    def runtime(self) -> str:
        return self.name if self.name.startswith(_COMMAND) else self.name.partition("==")[0].strip()

    @property
    def release(self) -> Version | None:
        is_named = self.runtime == ONNXRUNTIME and "==" in self.name
        return parse_release(self.name.partition("==")[2].strip()) if is_named else None

    @property
    def cached_release(self) -> Version | None:
        """The release that runs in an environment of its own, if any does."""
        if self.release:
            return None if self.release == _installed_release() else self.release
        is_default = self.name == ONNXRUNTIME and not (self.python or self.transform)
        # Looked for as a module, since a user's own build may be in a package of any name.
        is_missing = is_default and not getattr(find_spec(ONNXRUNTIME), "origin", None)
        return PINNED if is_missing else None

    def interpreter(self) -> str:
        if release := self.cached_release:
            return python_with(release)
        if self.python is None:
            return sys.executable
        path = os.path.expanduser(self.python)
        # A virtual environment's folder will do. Links stay unresolved, or it would be left behind.
        found = shutil.which(os.path.join(path, "bin", "python") if os.path.isdir(path) else path)
        if found is None:
            raise OpdiffError(f"no Python interpreter at {self.python}")
        return os.path.abspath(found)

    def unstarted_record(self) -> BackendRecord:
        """What a report says of it until it has started."""
        name, options = self.transform or self.runtime, dict(self.options)
        return BackendRecord(name=name, version="", arguments=self.arguments(), options=options)

    def settings(self) -> dict[str, object]:
        """What the worker is told."""
        return {
            "protocol": PROTOCOL,
            "backend": self.runtime,
            "provider": self.provider,
            "library": self.provider_library,
            "op_library": self.op_library,
            "transform": self.transform,
            "options": dict(self.options),
        }

    def arguments(self) -> list[str]:
        """The command-line options that select this backend."""
        options = [
            ("--backend", None if self.name == ONNXRUNTIME else self.name),
            ("--transform", self.transform),
            ("--python", self.python),
            ("--provider", self.provider),
            ("--provider-library", self.provider_library),
            ("--op-library", self.op_library),
            ("--cpu", self.cpu),
            ("--plugin", ",".join(self.plugins)),
            *(("--option", f"{key}={value}") for key, value in self.options),
        ]
        return [word for flag, value in options if value for word in (flag, value)]


def parse_options(texts: Iterable[str]) -> tuple[tuple[str, str], ...]:
    options = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not equals or not key.strip():
            raise OpdiffError(f"--option {text!r} is not KEY=VALUE")
        options[key.strip()] = value.strip()
    return tuple(options.items())


def _words_of(command: str) -> list[str]:
    """Split as a shell would, but with nothing expanded save a leading ~."""
    try:
        program, *arguments = shlex.split(command) or [""]
    except ValueError as error:
        raise OpdiffError(f"cannot read the command {command!r}: {error}") from None
    if not (found := shutil.which(os.path.expanduser(program))):
        raise OpdiffError(f"no program {program!r}; it must be on PATH, or an executable file")
    return [os.path.abspath(found), *arguments]


def _installed_release() -> Version | None:
    return next((Version(d.version) for d in metadata.distributions(name=ONNXRUNTIME)), None)
