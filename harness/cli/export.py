"""`opdiff export`."""

import json
import secrets
from importlib import metadata
from pathlib import Path
from typing import Any

from opdiff.campaign.campaign import scopes_of
from opdiff.core.errors import OpdiffError
from opdiff.core.files import write_atomically
from opdiff.export.cases import exported
from opdiff.settings import load_settings

_FORMAT = 1
_INDEX = "export.json"
_EXAMPLES, _GRAPHS = 20, 200


def run(out: Path, options: dict[str, Any]) -> int:
    settings = load_settings(options)
    filters = {"dtypes": settings.dtype, "opsets": settings.opset, "without": settings.without}
    chosen = scopes_of(settings.plan(ops=settings.operators, graphs=settings.graphs, **filters))
    # Cases of two exports would be mixed up, and deleting is not ours to do.
    if out.is_file() or any(not path.name.startswith(".") for path in out.glob("*")):
        raise OpdiffError(f"{out} is not empty; remove it, or choose another --out")
    seed = secrets.randbelow(2**31) if settings.seed is None else settings.seed
    count = settings.examples or (_GRAPHS if settings.graphs else _EXAMPLES)
    written: dict[str, list[str]] = {}
    for scope in chosen:
        names = written[scope.op] = []
        for number, files in enumerate(exported(scope, seed, count)):
            names.append(f"test_{scope.op.lower().replace('.', '_')}_{number:0{len(str(count))}}")
            for name, content in files.items():
                write_atomically(out / names[-1] / name, content)
    if short := [f"{op} ({len(names)})" for op, names in written.items() if len(names) < count]:
        listed = ", ".join(short)
        print(f"fewer than {count} cases have a sharp tolerance and one right result: {listed}")
    if not (total := sum(map(len, written.values()))):
        raise OpdiffError("no case has a sharp tolerance around one right result")
    release = metadata.version("opdiff")
    index = {"format": _FORMAT, "opdiff": release, "seed": seed, "cases": written}
    write_atomically(out / _INDEX, json.dumps(index, indent=1).encode() + b"\n")
    print(f"wrote {total:,} cases to {out}, seed {seed}")
    return 0
