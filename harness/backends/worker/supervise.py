"""The worker's parent process: imports the runtime once, and replaces children that die.

It runs no case, so it is always free to notice that opdiff has gone and end its child.
"""

from __future__ import annotations

import contextlib
import gc
import os
import signal
import socket
import sys
import threading
import traceback
from typing import Any, NoReturn

from . import wire
from .adapter import Adapter, Unusable


def main(role: str, descriptor: int) -> None:
    os.set_inheritable(descriptor, False)
    channel = _channel(descriptor)
    with contextlib.suppress(EOFError, ConnectionError):
        _start(channel, channel.receive(), role)
    os._exit(0)  # the runtime's threads must not keep us alive


def _channel(descriptor: int) -> wire.Channel:
    return wire.Channel(socket.socket(fileno=descriptor))


def _start(control: wire.Channel, settings: dict[str, Any], role: str) -> None:
    if "program" in settings:
        _supervise(control, None, {"forks": False, "program": settings["program"]})
        return
    try:
        from .serve import create, greeting, serve  # with NumPy, whose threads do survive a fork

        threads = _thread_count()
        adapter = create(settings)
    except BaseException as error:
        name = settings.get("transform") or settings.get("backend")
        cause = f"cannot load backend {name!r} in {sys.executable}: {type(error).__name__}: {error}"
        control.send({"error": str(error) if isinstance(error, Unusable) else cause})
        return
    if role != "supervisor":
        serve(adapter, control, greeting(adapter), role == "dirty child")
        return
    # A forked child would lack any thread that the import started, and might wait on it for ever.
    forks = _thread_count() <= threads
    hello = {**greeting(adapter), "forks": forks, "python": settings["python"]}
    gc.freeze()  # or each child would copy every page that the collector walks
    _supervise(control, adapter if forks else None, hello)


def _thread_count() -> int:
    with contextlib.suppress(OSError):
        return len(os.listdir("/proc/self/task"))
    return threading.active_count()


def _supervise(control: wire.Channel, adapter: Adapter | None, hello: dict[str, Any]) -> None:
    control.send(hello)
    child, clones = None, []
    try:
        while True:
            command, descriptors, _, _ = socket.recv_fds(control.socket, 1, 2)
            if not command:
                return
            if command == wire.REAP:
                status, child = _end(child), None
                control.send(status)
                continue
            if (pid := os.fork()) == 0:
                control.socket.close()
                if command == wire.CLONE:
                    _become_clone(adapter, hello, *descriptors)
                _become_child(adapter, hello, descriptors[0], command == wire.SPAWN_DIRTY)
            if command == wire.CLONE:
                clones.append(pid)
            else:
                child = pid
                control.send(pid)
            for descriptor in descriptors:
                os.close(descriptor)
    finally:
        _end(child)
        for pid in clones:
            os.waitpid(pid, 0)


def _become_clone(adapter: Adapter | None, hello: Any, descriptor: int, log: int) -> NoReturn:
    try:
        os.setsid()
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        os.set_inheritable(descriptor, False)
        _supervise(_channel(descriptor), adapter, hello)
    finally:
        os._exit(0)


def _become_child(adapter: Adapter | None, hello: Any, descriptor: int, dirty: bool) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)  # so that whatever the runtime starts ends with it
        if "program" in hello:
            for stream in (0, 1):
                os.dup2(descriptor, stream)
            os.close(descriptor)
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python has turned off
            os.execv(hello["program"][0], hello["program"])
        if adapter is None:
            os.set_inheritable(descriptor, True)
            role = "dirty child" if dirty else "child"
            os.execv(hello["python"][0], [*hello["python"], sys.argv[0], role, str(descriptor)])
        from .serve import serve

        os.set_inheritable(descriptor, False)
        serve(adapter, _channel(descriptor), hello, dirty)
        status = 0
    except SystemExit as request:
        status = request.code if isinstance(request.code, int) else 1
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


def _end(child: int | None) -> int:
    """The child's exit code, or minus the signal that ended it."""
    if child is None:
        return 0
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
