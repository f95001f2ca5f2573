"""One call's arguments, checked and put in one spelling. Part of the warm path."""

from __future__ import annotations

import os
import sys

from felloe.jit.inputs import key_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any, TypeAlias, TypedDict

    from felloe.errors import Error
    from felloe.sdk import Sdk

    StrPath: TypeAlias = str | os.PathLike[str]
    Paths: TypeAlias = StrPath | Iterable[StrPath]

    class BuildKeywords(TypedDict, total=False):
        """The keyword options of every function that builds."""

        sources: Paths
        dependencies: Paths
        include_dirs: Paths
        library_dirs: Paths
        libraries: Iterable[str]
        extra_compile_args: Iterable[str]
        extra_device_args: Iterable[str]
        extra_link_args: Iterable[str]
        gpu: Iterable[str]
        torch: bool | None
        name: str | None
        pch: bool
        force: bool


PATH_LISTS = ("sources", "dependencies", "include_dirs", "library_dirs")
WORD_LISTS = ("libraries", "extra_compile_args", "extra_device_args", "extra_link_args", "gpu")
_SWITCHES = {"torch": None, "pch": True, "force": False}
# What torch's `load` and cppimport call them.
_OTHER_NAMES = {
    "extra_cflags": "extra_compile_args",
    "extra_cuda_cflags": "extra_device_args",
    "extra_ldflags": "extra_link_args",
    "extra_include_paths": "include_dirs",
    "compiler_args": "extra_compile_args",
    "linker_args": "extra_link_args",
}


class JitRequest:
    """What one call asks for."""

    def __init__(
        self, filepath: StrPath, timeout: float | None, sdk: StrPath | Sdk | None, options: Mapping[str, Any]
    ) -> None:
        require_linux()
        _check_timeout(timeout)
        _check_options(options)
        self.source = absolute(_text("filepath", filepath))
        self.require_source()
        self.timeout = timeout
        self.sdk = _text("sdk", sdk) if isinstance(sdk, str | os.PathLike) else sdk
        self.name: str = options.get("name") or os.path.splitext(os.path.basename(self.source))[0]
        self.torch: bool | None = options.get("torch")
        self.pch: bool = options.get("pch", True)
        self.force: bool = options.get("force", False)
        self.lists = {key: words_of(key, options.get(key)) for key in WORD_LISTS}
        for key in PATH_LISTS:
            self.lists[key] = [absolute(path) for path in words_of(key, options.get(key))]
        self.lists["gpu"] = sorted(set(self.lists["gpu"]))
        # The builds of one subject are kept together, and are each other's earlier versions.
        self.subject = self.source
        # The arguments that decide what is built.
        self.settings = {**self.lists, "name": self.name, "torch": self.torch, "sdk": _name_sdk(self.sdk)}
        # The project's folders, if a build of the same files in other folders will do.
        self.movable_folders: list[str] = []

    @property
    def key(self) -> str:
        """The name that the records of calls with these arguments begin with."""
        return key_of(self.settings)

    def require_source(self) -> None:
        """Raise an error if the main source is not a file."""
        if not os.path.isfile(self.source):
            from felloe.jit.errors import missing_file

            raise missing_file(self.source)


def require_linux() -> None:
    """Raise an error on a system where the JIT does not work."""
    if sys.platform != "linux":
        raise _refusal(
            f"felloe.jit compiles with GCC or Clang on Linux, and this is {sys.platform}",
            "run it on Linux, or ship the op in a wheel",
        )


def _check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise _refusal(f"timeout is {timeout!r}", "give a number of seconds, or None to wait without limit")


def _check_options(options: Mapping[str, Any]) -> None:
    known = (*PATH_LISTS, *WORD_LISTS, *_SWITCHES, "name")
    for key, value in options.items():
        if key not in known:
            from felloe.spelling import did_you_mean

            hint = did_you_mean(key, known)
            if key in _OTHER_NAMES:
                hint = f"did you mean {_OTHER_NAMES[key]!r}?"
            raise _refusal(f"there is no option {key!r}", hint)
        if key.endswith("_args") and isinstance(value, str) and " -" in value:
            raise _refusal(f"{key} is {value!r}, which would be one word", "give a list, one word an item")
        if key in _SWITCHES and value is not _SWITCHES[key] and not isinstance(value, bool):
            raise _refusal(f"{key} is {value!r}", "give True or False")
    name = options.get("name")
    if name is not None and not (isinstance(name, str) and all(map(str.isidentifier, name.split(".")))):
        raise _refusal(f"name is {name!r}", "give a module name, such as 'ops' or 'package.ops'")


def _name_sdk(sdk: str | Sdk | None) -> str | None:
    if sdk is None or isinstance(sdk, str):
        return sdk
    from felloe.sdk import Sdk

    if not isinstance(sdk, Sdk):
        raise _refusal(f"sdk is {sdk!r}", "give a profile's name or file, or the result of felloe.find_sdk")
    return f"{sdk.name}={sdk.root} (profile {key_of(sdk.profile)[:12]})"


def absolute(path: str) -> str:
    """Return an absolute path. Any ".." stays, since only the file system knows where it leads."""
    if ".." in path.split("/"):
        return os.path.join(os.getcwd(), path)
    return os.path.abspath(path)


def words_of(key: str, value: Any) -> list[str]:
    """Return the option `key` as a list of text. It may be None, one item or any iterable."""
    if value is None:
        return []
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, str | bytes) or not hasattr(value, "__iter__"):
        value = [value]
    return [_text(key, item) for item in value]


def _text(key: str, value: object) -> str:
    text = os.fsdecode(value) if isinstance(value, str | bytes | os.PathLike) else ""
    if not text or "\0" in text:
        raise _refusal(f"{key} holds {value!r}", "give text or a path, not empty")
    return str(text)


def _refusal(message: str, hint: str) -> Error:
    from felloe.errors import SettingsError

    return SettingsError(message, hint)
