"""How onnxruntime is told which execution provider to use, and with which options."""

from __future__ import annotations

import copy
import importlib
import os
from typing import Any

import onnxruntime as ort

from ..adapter import Checked, Unusable, error_of
from .defaults import CUDA, default_options

CPU = "CPUExecutionProvider"
# opdiff sets these itself, for each case.
_OURS = ("graph_optimization_level", "intra_op_num_threads", "session.disable_cpu_ep_fallback")


class Provider:
    def __init__(
        self,
        wanted: str | None,
        library: str | None,
        op_library: str | None,
        options: dict[str, str],
    ) -> None:
        ort.set_default_logger_severity(4)
        self._op_library = op_library and _file_of(op_library)
        added = _register(library) if library else []
        self.name = _find(wanted or (added[0] if added else CPU), added)
        self._is_plugin = self.name in added
        if self.name == CUDA and hasattr(ort, "preload_dlls"):
            ort.preload_dlls()  # pip puts NVIDIA's libraries where the loader does not look
        # A key is a field of SessionOptions, a dotted entry of its config, or the provider's.
        self.fields: dict[str, Any] = {}
        # With the fall-back on, a run would pass without testing the provider.
        self.entries = {"session.disable_cpu_ep_fallback": "1"} if self.name != CPU else {}
        self.own: dict[str, str] = {}
        options = {**default_options(self.name, ort.__version__), **options}
        for key, text in options.items():
            if key in _OURS:
                raise Unusable(f"--option {key}: opdiff sets this itself")
            if "." in key:
                self.entries[key] = text
            elif isinstance(getattr(ort.SessionOptions, key, None), property):
                self.fields[key] = _as_field(key, text)
            elif self.name == CPU:
                raise Unusable(f"--option {key}: neither SessionOptions nor {CPU} has that")
            else:
                self.own[key] = text
        if op_library and (error := error_of(self.options)):
            raise Unusable(f"cannot load the operators in {op_library}: {error}")

    def options(self) -> Any:
        options = ort.SessionOptions()
        for key, value in self.fields.items():
            setattr(options, key, value)
        for key, text in self.entries.items():
            options.add_session_config_entry(key, text)
        if self._op_library:
            options.register_custom_ops_library(self._op_library)
        if self._is_plugin:
            devices = [device for device in ort.get_ep_devices() if device.ep_name == self.name]
            options.add_provider_for_devices(devices[:1], self.own)
        return options

    def session(self, model: bytes | str, options: Any, without: tuple[str, ...]) -> Any:
        listed = () if self._is_plugin else ([self.name], [self.own] if self.own else None)
        return ort.InferenceSession(
            model, options, *listed, enable_fallback=False, disabled_optimizers=set(without)
        )

    def check(self, model: bytes) -> Checked:
        """A session takes any entry. A provider checks its keys if it refuses a made-up one."""
        entries = {key: text for key, text in self.entries.items() if key not in _OURS}

        def refusal(entries: dict[str, str], own: dict[str, str]) -> str:
            trial = copy.copy(self)  # with the fall-back on, so no missing kernel is in the way
            trial.entries, trial.own = entries, own
            return error_of(lambda: trial._start(model))

        if error := refusal(entries, self.own):
            return error, []
        is_strict = self.own and refusal(entries, {**self.own, "opdiff_made_up": "1"})
        return "", [*entries, *(() if is_strict else self.own)]

    def _start(self, model: bytes) -> None:
        if self.name not in self.session(model, self.options(), ()).get_providers():
            raise Unusable(f"{self.name} does not start with {', '.join(self.own)}")


def _file_of(library: str) -> str:
    """A library is a file, or a module that says where its file is."""
    if not os.path.isfile(library):
        try:
            library = importlib.import_module(library).get_library_path()
        except (ImportError, AttributeError, TypeError):
            problem = "no such file, and no module with get_library_path()"
            raise Unusable(f"{library}: {problem}") from None
    return os.path.abspath(library)


def _register(library: str) -> list[str]:
    """The providers that a plugin adds."""
    if not hasattr(ort, "register_execution_provider_library"):
        raise Unusable(f"onnxruntime {ort.__version__} cannot load plugin providers")
    before = {device.ep_name for device in ort.get_ep_devices()}
    ort.register_execution_provider_library("plugin", _file_of(library))
    names = dict.fromkeys(device.ep_name for device in ort.get_ep_devices())
    if not (added := [name for name in names if name not in before]):
        raise Unusable(f"{library}: the plugin finds no device on this machine")
    return added


def _find(wanted: str, added: list[str]) -> str:
    available: list[str] = list(dict.fromkeys([*added, *ort.get_available_providers()]))
    for provider in available:
        if wanted.lower() in (provider.lower(), provider.lower().removesuffix("executionprovider")):
            return provider
    others = ", ".join(available)
    raise Unusable(f"onnxruntime {ort.__version__} has no provider {wanted!r}; it has {others}")


def _as_field(key: str, text: str) -> Any:
    default = getattr(ort.SessionOptions(), key)
    values = getattr(type(default), "__members__", None)
    if isinstance(default, bool):
        values = {"true": True, "1": True, "false": False, "0": False}
        text = text.lower()
    try:
        return values[text] if values else type(default)(text)
    except (KeyError, ValueError):
        wanted = f"one of {', '.join(values)}" if values else "a number"
        raise Unusable(f"--option {key}: {text!r} is not {wanted}") from None
