"""What a build depends on besides files, looked up afresh at each load. Part of the warm path."""

from __future__ import annotations

import os
import sys

import felloe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.jit.request import Request

# These run the user's code or a vendor's, so they are asked last, and once a call.
SLOW = ("block", "sdk", "gpus")

LABELS = {
    "variable": "the variable {}",
    "program": "the program {}",
    "path": "the target of {}",
    "package": "the location of {}",
    "python": "the Python installation",
    "cpu": "the processor",
    "felloe": "felloe's version",
    "block": "what the configuration block gives",
    "sdk": "the SDK's version",
    "gpus": "this machine's GPUs",
}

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


def look_up(kind: str, subject: str, request: Request) -> str | None:
    """The present value of a fact. None means that the thing is absent."""
    match kind:
        case "variable":
            return os.environ.get(subject) or None
        case "program":
            return which(subject)
        case "path":
            path = os.path.expanduser(subject)
            return os.path.realpath(path) if os.path.exists(path) else None
        case "package":
            return package_folder(subject)
        case "python":
            return f"{sys.implementation.cache_tag}{sys.abiflags} in {sys.base_prefix}"
        case "cpu":
            return _processor()
        case "felloe":
            return felloe.__version__
    from felloe.errors import Error

    try:
        return _look_up_slowly(kind, request)
    except Error:
        # The build that follows meets the same error, and reports it.
        return None


def which(program: str) -> str | None:
    folders = [""] if "/" in program else os.environ.get("PATH", os.defpath).split(":")
    for folder in folders:
        path = os.path.join(folder, program)
        if os.access(path, os.X_OK) and os.path.isfile(path):
            # /bin is often /usr/bin. The name stays, since a compiler acts on the one it is called by.
            return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
    return None


def package_folder(name: str) -> str | None:
    """Where `import name` would lead. Asking importlib.util would cost more than the rest of a hit."""
    origin = getattr(sys.modules.get(name), "__file__", None)
    for finder in sys.meta_path:
        if origin is None and hasattr(finder, "find_spec") and (spec := finder.find_spec(name, None)):
            origin = spec.origin
    return os.path.dirname(origin) if origin else None


def _look_up_slowly(kind: str, request: Request) -> str | None:
    if kind == "block":
        from felloe.jit.block import read_main_file

        return read_main_file(request).digest
    from felloe.jit import sdk_setup

    return sdk_setup.version_of(request) if kind == "sdk" else " ".join(sdk_setup.present_gpus(request))


def _processor() -> str:
    from felloe.jit.inputs import key_of

    try:
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as file:
            lines = {line for line in file if line.partition(":")[0].strip() in _CPU_FIELDS}
    except OSError:
        lines = set()
    # A processor that cannot be identified is taken to be this machine's alone.
    return key_of(sorted(lines) or os.uname().nodename)[:16]
