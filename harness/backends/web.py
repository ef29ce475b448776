"""onnxruntime's WebAssembly build, under Node.js."""

import shutil
from pathlib import Path

from opdiff.backends.cache import cached, set_up
from opdiff.core.errors import OpdiffError

WEB, _PINNED = "onnxruntime-web", "1.31.1"
_CLIENT = Path(__file__).parent / "clients" / "onnxruntime_web.cjs"


def web_command(release: str) -> list[str]:
    package = f"{WEB}@{release or _PINNED}"

    def install(home: Path) -> None:
        options = ("--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error")
        set_up(f"install {package}", "npm", "install", *options, "--prefix", home, package)

    if not (node := shutil.which("node")):
        raise OpdiffError(f"{WEB} needs Node.js 18 or later, with npm; install it")
    return [node, str(_CLIENT), str(cached(package, install) / "node_modules" / WEB)]
