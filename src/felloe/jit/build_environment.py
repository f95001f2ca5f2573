"""The facts that a build depends on besides files: variables, programs, packages and hardware.

They are looked up afresh at each load. Part of the warm path.
"""

from __future__ import annotations

import os
import sys

import felloe
from felloe.jit.inputs import key_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.jit.cppimport.blocks import MainFile
    from felloe.jit.request import JitRequest
    from felloe.sdk import Sdk, VersionProbe

# Each kind of fact, and how a message names one. {} is its subject.
_LABELS = {
    "variable": "the variable {}",
    "program": "the program {}",
    "path": "the target of {}",
    "library": "the library {}",
    "package": "the location of {}",
    "python": "the Python installation",
    "cpu": "the processor",
    "felloe": "felloe's version",
    "block": "what the configuration block gives",
    "sdk": "the SDK's version",
    "gpus": "this machine's GPUs",
    # Stands for an input that cannot be checked. Its value differs in every call.
    "unknown": "{}",
}
# These run the user's code or a vendor's, so they are asked last, and once a call.
_SLOW = ("block", "sdk", "gpus")
# These do not concern a machine that only runs the code.
_FOR_BUILDING = ("library", "felloe", "unknown")

_CPU_FIELDS = (
    "vendor_id",
    "cpu family",
    "model",
    "model name",
    "flags",
    "Features",
    "CPU part",
    "cpu",
    "isa",
)


class Facts:
    """The facts as one call sees them. It remembers the answers that are slow to get."""

    def __init__(self, request: JitRequest) -> None:
        self.request = request
        self._call = os.urandom(8).hex()
        self.forget()

    def forget(self) -> None:
        """Drop the remembered answers, for a build that starts again."""
        self._main_file: MainFile | None = None
        self._gpus: list[str] | None = None
        self._sdk_versions: dict[str, tuple[VersionProbe, str] | None] = {}

    def is_slow(self, kind: str) -> bool:
        """Return whether facts of this kind are to be looked up last."""
        return kind in _SLOW

    def change(self, kind: str, subject: str, was: str | None, *, allow_missing: bool) -> str | None:
        """Describe how a fact differs from its recorded value, or return None if it does not."""
        if allow_missing and (kind in _FOR_BUILDING or subject.startswith("$")):
            return None
        now = self.look_up(kind, subject)
        if now == was or (allow_missing and now is None):
            return None
        label = _LABELS[kind].format(subject)
        if kind == "unknown":
            return label
        if kind in ("block", "library"):
            return f"{label} changed"
        return f"{label} changed from {was or 'nothing'} to {now or 'nothing'}"

    def look_up(self, kind: str, subject: str) -> str | None:
        """Return the present value of a fact. None means that the thing is absent."""
        match kind:
            case "variable" if subject.startswith("$"):
                # One that a wrapper reads could hold a secret, so only its digest is kept.
                value = os.environ.get(subject[1:])
                return key_of(value)[:12] if value else None
            case "variable":
                return os.environ.get(subject) or None
            case "program":
                return which(subject)
            case "path":
                path = os.path.expanduser(subject)
                return os.path.realpath(path) if os.path.exists(path) else None
            case "library":
                return _size_and_date(subject)
            case "package":
                return package_folder(subject)
            case "python":
                return f"{sys.implementation.cache_tag}{sys.abiflags} in {sys.base_prefix}"
            case "cpu":
                return _processor()
            case "felloe":
                return felloe.__version__
            case "unknown":
                return self._call
        from felloe.errors import Error

        try:
            return self._look_up_slowly(kind)
        except Error:
            # The build that follows meets the same error, and reports it.
            return None

    def main_file(self) -> MainFile:
        """Return the main source, after running its cppimport blocks."""
        if self._main_file is None:
            from felloe.jit.cppimport.blocks import read_main_file

            self._main_file = read_main_file(self.request.source, self.request.name)
        return self._main_file

    def gpus(self) -> list[str]:
        """Return the targets of this machine's GPUs."""
        if self._gpus is None:
            from felloe.hardware import detect

            targets: set[str] = set()
            for gpu in detect().gpus:
                targets.update(gpu.targets)
            self._gpus = sorted(targets)
        return self._gpus

    def sdk_version(self, sdk: Sdk) -> tuple[VersionProbe, str] | None:
        """Return the first of the profile's probes that gives this copy's version, and that version."""
        root = str(sdk.root)
        if root not in self._sdk_versions:
            from felloe.sdk import first_answer

            self._sdk_versions[root] = first_answer(sdk.profile.version, sdk.root)
        return self._sdk_versions[root]

    def _look_up_slowly(self, kind: str) -> str | None:
        if kind == "block":
            return self.main_file().digest
        if kind == "gpus":
            return " ".join(self.gpus()) or None
        if self.request.sdk is None:
            return None
        from felloe.sdk.building import find_build_sdk

        answer = self.sdk_version(find_build_sdk(self.request.sdk).sdk)
        return answer[1] if answer else None


def which(program: str) -> str | None:
    """Return the path of a program. Importing shutil would cost more than the rest of a hit."""
    folders = [""] if "/" in program else os.environ.get("PATH", os.defpath).split(":")
    for folder in folders:
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            # /bin is often /usr/bin. The name stays, since a compiler acts on the one it is called by.
            return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return None


def package_folder(name: str) -> str | None:
    """Return where `import name` would lead. Importing importlib.util would cost more than a hit."""
    origin = getattr(sys.modules.get(name), "__file__", None)
    for finder in sys.meta_path:
        if origin is None and hasattr(finder, "find_spec"):
            spec = finder.find_spec(name, None)
            origin = spec.origin if spec else None
    return os.path.dirname(origin) if origin else None


def _size_and_date(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    # A container image keeps whole seconds only.
    return f"{status.st_size} {int(status.st_mtime)}"


def _processor() -> str:
    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            lines = {line for line in file if line.partition(":")[0].strip() in _CPU_FIELDS}
    except OSError:
        lines = set()
    # A processor that cannot be identified is taken to be this machine's alone.
    return key_of(sorted(lines) or os.uname().nodename)[:16]
