"""A wheel on disk."""

import os
import re
from pathlib import Path
from typing import Self

from packaging.utils import canonicalize_name

from felloe.archive import Archive, Member
from felloe.errors import FormatError
from felloe.wheel.name import WheelName

LARGEST_METADATA = 128 << 20
DEEPEST_PATH = 200
# Looked for in a name with a slash at each end.
_IRREGULAR = ("//", "/./", "/../", "\\", "\0", ":")


class Wheel:
    """A read-only view of a wheel. Close it, or use it in a `with` block."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)
        self.archive = Archive(self.path)
        try:
            self.name = WheelName.parse(self.path.name)
            self.members = self._files()
            self.dist_info = self._find_dist_info()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.archive.close()

    def read(self, name: str) -> bytes:
        """The content of a member that is small enough to be metadata."""
        member = self.members.get(name)
        if member is None:
            raise self._invalid(f"it has no {name}")
        if member.size > LARGEST_METADATA:
            raise self._invalid(f"{name} takes {member.size} bytes, and the limit is {LARGEST_METADATA}")
        return member.reader().read(0, member.size)

    def _files(self) -> dict[str, Member]:
        files: dict[str, Member] = {}
        all_names = "/".join(["", *(member.name.removesuffix("/") for member in self.archive.members), ""])
        are_regular = not any(mark in all_names for mark in _IRREGULAR)
        for member in self.archive.members:
            name = member.name if are_regular else self._regular_name(member.name)
            if name.count("/") > DEEPEST_PATH:
                raise self._invalid(f"{name[:60]}... is nested more than {DEEPEST_PATH} folders deep")
            if name in files:
                raise self._invalid(f"it holds {name} twice")
            if name and not name.endswith("/"):
                files[name] = member
        return files

    def _regular_name(self, name: str) -> str:
        """Mend the spellings of archivers on Windows and of `zip ./x`; refuse any way out of the folder."""
        path = name.replace("\\", "/")
        parts = [part for part in path.split("/") if part not in ("", ".")]
        if path.startswith("/") or ".." in parts or "\0" in path or re.match(r"[A-Za-z]:", "/".join(parts)):
            raise self._invalid(f"its member {name!r} would be installed outside its folder")
        return "/".join(parts) + ("/" if path.endswith("/") else "")

    def _find_dist_info(self) -> str:
        tops = {name.partition("/")[0] for name in self.members if ".dist-info/" in name}
        found = sorted(top for top in tops if top.endswith(".dist-info"))
        if len(found) > 1:
            ours = [top for top in found if canonicalize_name(top).startswith(f"{self.name.project}-")]
            found = ours if len(ours) == 1 else found
        if len(found) != 1:
            raise self._invalid(f"it needs one .dist-info folder, and has {', '.join(found) or 'none'}")
        for required in ("METADATA", "WHEEL"):
            member = self.members.get(f"{found[0]}/{required}")
            if member is None or member.size > LARGEST_METADATA:
                self.read(f"{found[0]}/{required}")
            elif member.is_link:
                raise self._invalid(f"its {required} is a link")
        return found[0]

    def _invalid(self, why: str) -> FormatError:
        return FormatError(f"{self.path} is not a valid wheel: {why}", "download or build it again")
