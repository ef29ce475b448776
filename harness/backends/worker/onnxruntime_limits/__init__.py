"""The errors by which onnxruntime declares a limit, rather than shows a bug.

An entry belongs here only if the source refuses the case on purpose, in words that say so.
Any other error on a valid model is a finding.
"""

import importlib
import pkgutil

# A pattern of the error's text, and the limit that it stands for.
DECLARED_LIMITS: list[tuple[str, str]] = [
    limit
    for module in pkgutil.iter_modules(__path__)
    for limit in importlib.import_module(f"{__name__}.{module.name}").LIMITS
]
