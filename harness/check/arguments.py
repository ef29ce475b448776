"""How a user names a model, and the lengths of its inputs."""

import re
from pathlib import Path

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
