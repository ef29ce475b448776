"""Runs a backend as on another CPU, under qemu-user."""

import platform
import shutil
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

from opdiff.backends.cache import cached, set_up
from opdiff.backends.releases import install_for_arm64
from opdiff.core.errors import OpdiffError


class Emulated(NamedTuple):
    architecture: str
    model: str  # qemu's name, less what it would warn that it cannot emulate
    features: tuple[str, ...]  # as Linux names them
    marks: tuple[str, ...]  # what a bug that is found on it is taken to need


_SSE4, _NO_VNNI = ("sse4_1", "sse4_2"), ("no avx512_vnni", "no avx_vnni")
_HASWELL = "Haswell-noTSX,-pcid,-x2apic,-tsc-deadline,-invpcid"
CPUS = {
    "sse4": Emulated("x86_64", "Nehalem", _SSE4, ("sse4_2", "no avx")),
    "avx2": Emulated(
        "x86_64", _HASWELL, ("avx", "avx2", "f16c", "fma", *_SSE4), ("avx2", *_NO_VNNI)
    ),
    "arm64": Emulated(
        "aarch64", "neoverse-n1", ("asimd", "asimddp", "asimdhp", "fphp"), ("asimd",)
    ),
}
SLOWDOWN = 10  # what time limits are multiplied by
# onnxruntime picks its kernels by this file, and crashes on the host's. It is a Neoverse N1's.
_CPUINFO = """processor\t: {}
Features\t: fp asimd evtstrm aes pmull sha1 sha2 crc32 atomics fphp asimdhp cpuid asimdrdm asimddp
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x3
CPU part\t: 0xd0c
CPU revision\t: 1

"""


def is_foreign(cpu: str) -> bool:
    """Whether this machine's programs do not run on it."""
    return CPUS[cpu].architecture != platform.machine()


def launcher(cpu: str) -> list[str]:
    """The words to put before a program."""
    architecture, model, *_ = CPUS[cpu]
    names = (f"qemu-{architecture}{suffix}" for suffix in ("", "-static"))
    if not (qemu := next(filter(None, map(shutil.which, names)), None)):
        raise OpdiffError(f"--cpu {cpu} needs qemu-user: `sudo apt-get install qemu-user`")
    if is_foreign(cpu) and architecture != "aarch64":
        raise OpdiffError(f"--cpu {cpu} needs an x86-64 machine")
    return [qemu, "-cpu", model, *(["-L", str(_arm64_root())] if is_foreign(cpu) else [])]


def arm64_python(release: Version) -> list[str]:
    """What follows the launcher to run a Python that has this release of onnxruntime."""
    python = (_arm64_root() / "usr/bin/python3").resolve()
    install = partial(install_for_arm64, release, python.name.removeprefix("python"))
    return ["-E", f"PYTHONPATH={cached(f'arm64-onnxruntime-{release}', install)}", str(python)]


def _arm64_root() -> Path:
    return cached("arm64-root", _unpack_python)


def _unpack_python(root: Path) -> None:
    """From this machine's own sources of packages, with no need to be root."""
    task, apt = "fetch Python for arm64", root / "apt"
    for folder in ("lists/partial", "archives/partial"):
        (apt / folder).mkdir(parents=True)
    (apt / "status").touch()
    settings = {"Dir::State": apt, "Dir::State::status": apt / "status", "Dir::Cache": apt}
    options = [f"-o{key}={value}" for key, value in settings.items()]
    options += ("-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oDebug::NoLocking=1")
    set_up(task, "apt-get", "-qq", *options, "update")
    packages = ("--download-only", "--no-install-recommends", "python3", "libstdc++6", "libc-bin")
    set_up(task, "apt-get", "-qq", *options, "install", *packages)
    for package in apt.glob("archives/*.deb"):
        set_up(task, "dpkg-deb", "--extract", package, root)
    shutil.rmtree(apt)
    if not (root / "lib").exists():  # newer releases keep everything under /usr
        (root / "lib").symlink_to("usr/lib")
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(map(_CPUINFO.format, range(256))))
