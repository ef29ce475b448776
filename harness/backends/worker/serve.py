"""The child process: runs one request after another until it is killed."""

from __future__ import annotations

import os
import re
import sys
import tempfile
from typing import Any

from . import heap, machine, wire
from .adapter import Adapter, Optimization, Unusable
from .module_adapter import ModuleBackend
from .runtimes import Runtime
from .transform_adapter import Transform
from .values import Message, Unsupported, encode


def create(settings: dict[str, Any]) -> Adapter:
    name, options = settings["backend"], settings["options"]
    if settings["protocol"] != wire.PROTOCOL:
        raise Unusable(f"this worker speaks protocol {wire.PROTOCOL}, not {settings['protocol']}")
    if settings["transform"]:
        return Transform(settings["transform"], options)
    if name != "onnxruntime":
        return (ModuleBackend if ":" in name else Runtime)(name, options)
    from .onnxruntime.adapter import OnnxRuntime
    from .onnxruntime.providers import Provider

    libraries = settings["library"], settings.get("op_library")
    return OnnxRuntime(Provider(settings["provider"], *libraries, options))


def greeting(adapter: Adapter) -> Message:
    names = ("name", "version", "provider", "levels", "computes_in", "workarounds")
    facts = {name: getattr(adapter, name) for name in names}
    facts.update(cpu=machine.cpu(), versions=machine.versions(), external_data=True)
    facts["asks"] = ["rewritten", "passes", "optimizers", "check_options"]
    return {"protocol": wire.PROTOCOL, **facts}


def serve(adapter: Adapter, channel: wire.Channel, hello: Message, dirty_heap: bool) -> None:
    heap.keep_freed_memory()
    channel.send(hello)
    while True:
        try:
            requests = channel.receive()
        except (EOFError, ConnectionError):
            return
        for request in requests:
            if dirty_heap:
                heap.fill_with_junk(request.get("junk", 0))
            last = None
            # Each answer leaves at once, so that a crash or a hang is laid to the right case.
            for level, without in request["optimizations"]:
                answer = _answer(adapter, Optimization(level, tuple(without)), request)
                channel.send({"status": "same"} if answer == last else (last := answer))
                if answer["status"] != "ran" and not request.get("go_on"):
                    break


def _answer(adapter: Adapter, how: Optimization, request: Message) -> Message:
    model, folder, request["stage"] = request["model"], request.get("folder"), "load"
    try:
        if request["ask"] != "run":
            answer = getattr(adapter, request["ask"])(model, how)
            return {"status": "told", "answer": answer}
        if not folder:
            return _run(adapter, how, model, request)
        # A runtime looks for external data beside the model's file.
        with tempfile.NamedTemporaryFile(dir=folder, suffix=".onnx", buffering=0) as file:
            file.write(model)
            return _run(adapter, how, file.name, request)
    except Unsupported as error:
        return {"status": "unsupported", "cause": str(error)}
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        if adapter.is_spoilt_by(error):
            print(" ".join(text.split()), file=sys.stderr, flush=True)
            os._exit(os.EX_SOFTWARE)
        if folder:
            path = rf"{re.escape(folder)}/\w+\.onnx"
            text = re.sub(f"(Load model from )?{path}( failed:)?", "", text)
        if (limit := adapter.limit_behind(error)) is None:
            return {"status": "error", "cause": text, "stage": request["stage"]}
        return {"status": "unsupported", "cause": limit, "detail": text}


def _run(adapter: Adapter, how: Optimization, model: bytes | str, request: Message) -> Message:
    """The session is freed on return, so that a crash in freeing it is laid to this case."""
    names = request["names"]
    run = adapter.load(model, how, request["threads"], names)
    request["stage"] = "run"
    held: list[list[Any]] = []
    results: list[list[Message]] = []
    answer: dict[str, Any] = {"status": "ran", "outputs": results}
    for messages in request["runs"]:
        inputs = [adapter.take(message) for message in messages]
        held.append(run(inputs))
        results.append([encode(output) for output in held[-1]])
        for name, value, sent in zip(names, inputs, messages):
            if sent["type"] != "map" and encode(value) != sent:
                answer.setdefault("overwritten_inputs", []).append(name)
    if any(list(map(encode, now)) != then for now, then in zip(held[:-1], results)):
        answer["overwrote_output"] = True
    return answer
