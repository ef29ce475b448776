"""How a user names a model, the lengths of its inputs, and what to compare it with."""

import re
import shutil
from dataclasses import replace
from pathlib import Path

from opdiff.backends.spec import BackendSpec
from opdiff.core.errors import OpdiffError
from opdiff.core.files import existing
from opdiff.core.folder import model_in


def parse_dims(dims: list[str]) -> dict[str, int]:
    lengths = {}
    for text in (part for option in dims for part in option.split(",")):
        if not (match := re.fullmatch(r"\s*(.+?)\s*=\s*([0-9]{1,18})\s*", text)):
            raise OpdiffError(f"--dim {text!r} is not a name and a length, such as batch=2")
        lengths[match[1]] = int(match[2])
    return lengths


def model_file(path: Path) -> Path:
    if not (file := model_in(path) if existing(path).is_dir() else path):
        raise OpdiffError(f"{path}: has no model.onnx; name the model's file")
    return file


def other_side(text: str, model: Path, spec: BackendSpec) -> tuple[Path, BackendSpec]:
    """Another model on the very same backend, or the same model on another."""
    path = Path(text).expanduser()
    if text.startswith("cmd:"):
        return model, BackendSpec(text, memory=spec.memory, plugins=spec.plugins)
    is_interpreter = re.fullmatch(r"(python|pypy)[\d.]*t?", path.name) and shutil.which(path)
    if is_interpreter or (path / "bin" / "python").exists():
        return model, replace(spec, name=spec.runtime, python=text)
    # A backend's name is never taken for a folder that happens to have it.
    if (path.is_dir() and model_in(path)) or path.is_file() or re.search(r"/|^[^:=]+\.\w+$", text):
        return model_file(path), spec
    other = BackendSpec(text.strip(), memory=spec.memory, plugins=spec.plugins)
    if other.runtime == spec.runtime and not spec.transform:  # with the same provider and options
        other = replace(spec, name=other.name, python=None)
    return model, other
