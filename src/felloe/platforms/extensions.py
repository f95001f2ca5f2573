"""The file names by which Python finds extension modules, and which Pythons look for each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from felloe.binary import HostBinary, System, Target

_UNIX_NAME = re.compile(
    r"(?P<module>[^.]+)"
    r"(?:\.(?:cpython-3(?P<cp>\d{1,2})(?P<flags>[a-z]*)|pypy3(?P<pp>\d{1,2})-pp\d+|(?P<stable>abi3t?))"
    r"(?:-(?P<platform>[\w-]+))?)?\.so"
)
_WINDOWS_NAME = re.compile(
    r"(?P<module>[^.]+)"
    r"(?:\.(?:cp3(?P<cp>\d{1,2})(?P<flags>t?)|pypy3(?P<pp>\d{1,2})-pp\d+)-(?P<platform>\w+))?\.pyd"
)
_PYTHON_DLL = re.compile(r"python3(\d{1,2})(t?)\.dll", re.IGNORECASE)
# Where a file name spells a machine otherwise than a platform tag does.
_MACHINES = {
    "i686": ("i386", "x86"),
    "armv6l": ("arm",),
    "armv7l": ("arm",),
    "ppc64le": ("powerpc64le", "ppc_64"),
    "ppc64": ("powerpc64",),
}
# Earlier Pythons for musl used glibc's suffix.
_FIRST_MUSL_MINOR = 12


class Python(NamedTuple):
    """One kind of Python 3 that a wheel may be installed for."""

    # "cp" for CPython, or "pp" for PyPy.
    implementation: str
    minor: int
    is_free_threaded: bool = False

    def __str__(self) -> str:
        name = "PyPy" if self.implementation == "pp" else "Python"
        return f"{name} 3.{self.minor}{'t' if self.is_free_threaded else ''}"


class ExtensionName(NamedTuple):
    """What an extension module's file name says."""

    module: str
    # It is more than `NAME.so`, which any library may be called.
    is_marked: bool
    # The only Python that looks for it, if there is only one.
    python: Python | None = None
    # "abi3" or "abi3t", if the name claims a stable ABI.
    stable_abi: str = ""
    platform: str = ""

    def suits(self, python: Python) -> bool:
        """Return whether `python` looks for this name, on the right machine."""
        if self.stable_abi == "abi3":
            return python.implementation == "cp" and not python.is_free_threaded
        return self.python in (None, python)

    def suits_machine(self, target: Target, platform_tags: Sequence[str]) -> bool:
        """Return whether the Pythons of `target` have this platform in their suffix."""
        if not self.platform:
            return True
        if target.system is System.WINDOWS:
            return self.platform.removeprefix("win_") in target.architectures
        if target.system is not System.LINUX:
            return "linux" not in self.platform
        machine, _, rest = self.platform.partition("-")
        is_listed = machine in (target.architecture, *_MACHINES.get(target.architecture, ()))
        # How Python spells a machine is known only for the usual ones.
        if not is_listed and target.is_named:
            return False
        if "musl" in rest:
            return not all(tag.startswith("manylinux") for tag in platform_tags)
        if self.python and self.python.minor >= _FIRST_MUSL_MINOR:
            return not all(tag.startswith("musllinux") for tag in platform_tags)
        return True


def parse_extension_name(file_name: str, target: Target) -> ExtensionName | None:
    """Return what the name says, or None if no Python on the target's system takes it for a module."""
    on_windows = target.system is System.WINDOWS
    if on_windows:
        # Python heeds the case of the module's name there, and not that of the suffix.
        module, dot, suffix = file_name.partition(".")
        file_name = module + dot + suffix.lower()
    match = (_WINDOWS_NAME if on_windows else _UNIX_NAME).fullmatch(file_name)
    if match is None:
        return None
    python = None
    if match["cp"]:
        python = Python("cp", int(match["cp"]), "t" in match["flags"])
    elif match["pp"]:
        python = Python("pp", int(match["pp"]))
    stable_abi = match.groupdict().get("stable") or ""
    is_marked = on_windows or python is not None or bool(stable_abi)
    return ExtensionName(match["module"], is_marked, python, stable_abi, match["platform"] or "")


def stale_builds(paths: Sequence[str], target: Target, python: Python) -> list[str]:
    """Return those of `paths` that are builds for other Pythons of a module which has one for `python`."""
    modules: dict[tuple[str, str], dict[str, bool]] = {}
    for path in paths:
        folder, _, file_name = path.rpartition("/")
        name = parse_extension_name(file_name, target)
        if name:
            modules.setdefault((folder, name.module), {})[path] = name.suits(python)
    stale = []
    for builds in modules.values():
        if any(builds.values()):
            stale += [path for path, suits in builds.items() if not suits]
    return stale


def linked_python(binary: HostBinary) -> tuple[str, Python] | None:
    """Return the DLL of one Python release that the binary cannot load without, and that release."""
    for name in binary.needed:
        match = _PYTHON_DLL.fullmatch(name)
        if match and name not in binary.deferred_needs:
            return name, Python("cp", int(match[1]), bool(match[2]))
    return None


def init_functions(module: str) -> tuple[str, str]:
    """Return the names of the two functions of which a module must export one."""
    suffix = f"_{module}" if module.isascii() else f"U_{module.encode('punycode').decode()}"
    suffix = suffix.replace("-", "_")
    return f"PyInit{suffix}", f"PyModExport{suffix}"


def is_python_api(symbol: str) -> bool:
    """Return whether a symbol is named as one that the interpreter defines."""
    return symbol.startswith(("Py", "_Py", "PY_", "HPy", "GraalPy"))
