"""The options that stand for settings, which several commands share."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

Command = Callable[..., int]


def option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, show_default=False)


def _setting(metavar: str, text: str, kind: Any = str | None) -> Any:
    return Annotated[kind, option(metavar, text)]


def switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text, show_default=False)


_Many, _Flag = list[str] | None, bool | None
_BACKENDS = (
    "onnxruntime (default), onnxruntime==X, onnxruntime-web, reference, openvino, tract, "
    'module:Name, or "cmd:PROGRAM ARG...".'
)
_SETTINGS = {
    "backend": _setting("SPEC", _BACKENDS),
    "python": _setting("PATH", "Run the backend in this interpreter."),
    "cpu": _setting("NAME", "Run it under qemu, as on sse4, avx2 or arm64."),
    "provider": _setting("NAME", "onnxruntime's execution provider."),
    "provider_library": _setting("PATH", "Load this plugin provider: a file or a module."),
    "op_library": _setting("PATH", "Load these custom operators: a file or a module."),
    "option": _setting("KEY=VALUE", "A session's or a provider's option.", _Many),
    "transform": _setting("SPEC", "Test module:function in place of a runtime."),
    "plugin": _setting("MODULE", "Add the operators that this module registers.", _Many),
    "op": _setting("NAME", "Only these operators (default all).", _Many),
    "domain": _setting("NAME", "Only this domain's operators, such as ai.onnx.", _Many),
    "invalid": Annotated[_Flag, switch("--invalid", "Cases with a mistake, to be refused.")],
    "graphs": Annotated[_Flag, switch("--graphs", "Graphs of several nodes, with those of --op.")],
    "like": _setting("MODEL", "Draw cases around this model's nodes.", Path | None),
    "dim": _setting("NAME=N", "The length of a symbolic dimension of that model.", _Many),
    "dtype": _setting("NAME", "Only these types of data.", _Many),
    "opset": _setting("N", "Only models of these opsets.", _Many),
    "without": _setting(
        "FEATURE", "Leave out functions, subgraphs, reruns, empty or the like.", _Many
    ),
    "time": _setting("T", "Wall time: 90, 90s, 10m, 8h (default 60s)."),
    "examples": _setting("N", "Cases for each operator, or graphs."),
    "seed": _setting("N", "Repeat a run's cases, or make up other inputs for `check`."),
    "jobs": _setting("N", "Cores to use (default all)."),
    "shard": _setting("I/N", "Do part I of a run split N ways."),
    "dask": _setting("ADDRESS", "Run on this dask scheduler."),
    "timeout": _setting("T", "Time limit for one case (default 10s)."),
    "memory": _setting("SIZE", "Memory limit for the runtime (default 4G)."),
    "known": _setting("DIR", "Add these known findings (default opdiff-known).", list[Path] | None),
    "no_known": Annotated[_Flag, switch("--no-known", "Ignore all known findings.")],
    "strict": Annotated[_Flag, switch("--strict", "Also fail on imprecise, disputed and fixed.")],
    "out": _setting("DIR", "Where the report goes (default opdiff-report).", Path | None),
}
BACKEND = "backend python cpu provider provider_library op_library option transform plugin"
CASES, JUDGING = (
    "op domain graphs dtype opset without examples seed",
    "timeout memory known no_known strict",
)


def with_settings(*groups: str) -> Callable[[Command], Command]:
    """Gives a command the options of these names. Their values reach it as `options`."""
    names, kind = " ".join(groups).split(), Parameter.KEYWORD_ONLY

    def decorate(command: Command) -> Command:
        @wraps(command)
        def whole(**given: Any) -> int:
            options = {name: given.pop(name) for name in names}
            return command(options=options, **given)

        own = [each for each in signature(command).parameters.values() if each.name != "options"]
        own += (Parameter(name, kind, default=None, annotation=_SETTINGS[name]) for name in names)
        vars(whole)["__signature__"] = Signature(own)
        whole.__annotations__ = {each.name: each.annotation for each in own}
        return whole

    return decorate
