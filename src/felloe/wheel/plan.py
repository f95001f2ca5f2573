"""What a wheel is to hold. Every change is a step from one plan to another."""

import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from felloe.binary import Binary, Elf, HostBinary, Pe
from felloe.blob import Blob, BytesBlob
from felloe.errors import Error
from felloe.findings import Finding
from felloe.wheel.name import WheelName

FILE, PROGRAM = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755


class Entry(NamedTuple):
    blob: Blob
    mode: int = FILE
    binary: Binary | None = None
    # The path in the input wheel, or "" for a file that is new.
    origin: str = ""
    # Why the file was added, or what was changed in it.
    reason: str = ""
    timestamp: int | None = None

    def read(self) -> bytes:
        return self.blob.reader().read(0, self.blob.size)


@dataclass(frozen=True, kw_only=True)
class Plan:
    name: WheelName
    dist_info: str
    # RECORD is not among them: the writer makes it from the final bytes.
    entries: Mapping[str, Entry]
    findings: tuple[Finding, ...] = ()

    @property
    def data_folder(self) -> str:
        return self.dist_info.removesuffix(".dist-info") + ".data"

    @cached_property
    def _dynamic_files(self) -> dict[str, HostBinary]:
        binaries = ((path, entry.binary) for path, entry in self.entries.items() if entry.binary)
        return {
            path: binary for path, binary in binaries if isinstance(binary, Elf | Pe) and binary.is_dynamic
        }

    @cached_property
    def target(self) -> tuple[str, str]:
        """The system and architecture that it is for; the binaries decide if the tag cannot be right."""
        targets = {(binary.system, binary.architecture) for binary in self._dynamic_files.values()}
        if self.name.system == "any":
            return targets.pop() if len(targets) == 1 else ("any", "")
        tagged = self.name.system, self.name.architecture
        if len(targets) != 1 or tagged in targets:
            return tagged
        # A cross build often keeps the build machine's tag. Cross tools, unlike it, run on that machine.
        machines = {
            entry.binary.architecture for entry in self.entries.values() if isinstance(entry.binary, Elf | Pe)
        }
        has_extension = any(path.endswith((".so", ".pyd")) for path in self._dynamic_files)
        other = targets.pop()
        return other if has_extension and other[0] == tagged[0] and tagged[1] not in machines else tagged

    def host_binaries(self) -> dict[str, HostBinary]:
        """The files that the target's loader will handle."""
        return {
            path: b for path, b in self._dynamic_files.items() if (b.system, b.architecture) == self.target
        }

    def host_elf_files(self) -> dict[str, Elf]:
        return {path: binary for path, binary in self.host_binaries().items() if isinstance(binary, Elf)}

    def changing(self, entries: Mapping[str, Entry], removed: Iterable[str] = ()) -> Self:
        gone = set(removed)
        kept = (
            {path: entry for path, entry in self.entries.items() if path not in gone}
            if gone
            else self.entries
        )
        return replace(self, entries={**kept, **entries})

    def adding(self, entries: Mapping[str, Entry]) -> Self:
        """Like `changing`, but a path that holds other bytes already is an error."""
        new = {}
        for path, entry in entries.items():
            present = self.entries.get(path)
            if present is None:
                new[path] = entry
            elif present.blob.size != entry.blob.size or present.blob.sha256() != entry.blob.sha256():
                raise Error(
                    f"{self.name} already holds a different {path}",
                    "remove that file from the wheel, or start from the wheel as it was built",
                )
        return self.changing(new)

    def rewriting(self, path: str, content: bytes, reason: str) -> Self:
        present = self.entries.get(path)
        if present is None:
            return self.changing({path: Entry(BytesBlob(content), reason=reason)})
        if present.read() == content:
            return self
        reason = "; ".join(filter(None, (present.reason, reason)))
        return self.changing({path: present._replace(blob=BytesBlob(content), reason=reason)})

    def noting(self, findings: Iterable[Finding]) -> Self:
        return replace(self, findings=tuple(dict.fromkeys((*self.findings, *findings))))
