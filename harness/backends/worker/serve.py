"""The child process: runs one request after another until it is killed."""

from __future__ import annotations

import os
import re
import socket
import tempfile
from typing import Any

from . import heap, wire
from .adapter import Adapter, Optimization
from .values import Unsupported, encode


def serve(adapter: Adapter, channel: socket.socket, dirty_heap: bool) -> None:
    heap.keep_freed_memory()
    wire.send(channel, os.getpid())
    while True:
        try:
            requests = wire.receive(channel)
        except (EOFError, ConnectionError):
            return
        for request, configurations, junk in requests:
            if dirty_heap:
                heap.fill_with_junk(junk)
            # Each answer leaves at once, so that a crash or a hang is laid to the right case.
            for optimization in configurations:
                answer = _answer(adapter, Optimization(*optimization), **request)
                wire.send(channel, answer)
                if answer[0] != "ran":
                    break


def _answer(
    adapter: Adapter, optimization: Optimization, ask: str = "", folder: str = "", **request: Any
) -> tuple[Any, ...]:
    try:
        if ask:
            return "told", getattr(adapter, ask)(request["model"], optimization)
        if not folder:
            return _run(adapter, optimization, **request)
        # A runtime looks for external data beside the model's file.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx", buffering=0) as file:
            file.write(request.pop("model"))
            return _run(adapter, optimization, file.name, **request)
    except Unsupported as error:
        return "unsupported", str(error)
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        if folder:
            text = re.sub(
                f"(Load model from )?{re.escape(folder)}/\\w+\\.onnx( failed:)?", "", text
            )
        limit = adapter.limit_behind(error)
        return ("error", text) if limit is None else ("unsupported", limit, text)


def _run(
    adapter: Adapter,
    optimization: Optimization,
    model: bytes | str,
    threads: int,
    names: list[str],
    runs: list[Any],
) -> tuple[Any, ...]:
    """The session is freed on return, so that a crash in freeing it is laid to this case."""
    run = adapter.load(model, optimization, threads, names)
    held, results = [], []
    overwritten_inputs: list[str] = []
    for messages in runs:
        inputs = [adapter.take(message) for message in messages]
        outputs = run(inputs)
        held.append(outputs)
        results.append([encode(output) for output in outputs])
        after = zip(names, inputs, messages)
        overwritten_inputs += [name for name, value, sent in after if encode(value) != sent]
    earlier = zip(held[:-1], results)
    overwrote_output = any([encode(value) for value in now] != then for now, then in earlier)
    return "ran", results, overwritten_inputs, overwrote_output
