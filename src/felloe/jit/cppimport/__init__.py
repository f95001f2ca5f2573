"""Sources that were written for cppimport: finding those that carry its mark. Part of the warm path."""

from __future__ import annotations

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from felloe.jit.request import StrPath
    from felloe.sdk import Sdk

LANGUAGES = {".c": "c", ".cpp": "c++", ".cc": "c++", ".cxx": "c++", ".c++": "c++", ".C": "c++"}


def is_marked(path: str) -> bool:
    """Return whether the file has `cppimport` in its first line."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            # Without its zero bytes, UTF-16 reads the same.
            return b"cppimport" in file.readline(4096).replace(b"\0", b"")
    except OSError:
        return True  # Building it will say why it cannot be read.


def marked_sources(folder: str, sdk: StrPath | Sdk | None) -> list[str]:
    """Return the marked sources under a folder in a fixed order, leaving out hidden files and folders."""
    found: list[str] = []
    for parent, folders, names in os.walk(os.path.abspath(folder)):
        folders[:] = [name for name in folders if not name.startswith(".")]
        # `import cppimport` is a likely first line, and would cost a look at the profiles.
        paths = (os.path.join(parent, name) for name in names if name[0] != "." and not name.endswith(".py"))
        found += (path for path in paths if is_marked(path) and _is_source(path, sdk))
    if found:
        return sorted(found)
    from felloe.errors import Error
    from felloe.jit.errors import MissingFileError

    if not os.path.isdir(folder):
        raise MissingFileError(f"{folder} is not a folder", "check the path")
    raise Error(
        f"no source under {folder} is marked", "put `// cppimport` on the first line of each one to build"
    )


def _is_source(path: str, sdk: StrPath | Sdk | None) -> bool:
    suffix = os.path.splitext(path)[1]
    if suffix in LANGUAGES:
        return True
    from felloe.sdk import Sdk, built_in_profiles, parse_sdk_spec

    # Another SDK's source counts too, so that it is refused with a reason and not passed over.
    profiles = built_in_profiles()
    if isinstance(sdk, Sdk):
        profiles.append(sdk.profile)
    elif isinstance(sdk, str | os.PathLike):
        profiles.append(parse_sdk_spec(os.fspath(sdk))[0])
    return any(suffix in profile.toolchain.device.suffixes for profile in profiles)
