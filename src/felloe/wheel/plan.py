"""What a wheel is to hold. Every change is a step from one plan to another."""

import re
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from felloe.binary import Binary, HostBinary, System, Target
from felloe.blob import Blob, BytesBlob
from felloe.errors import Error
from felloe.findings import Finding
from felloe.wheel.name import WheelName

FILE, PROGRAM = stat.S_IFREG | 0o644, stat.S_IFREG | 0o755


class Entry(NamedTuple):
    """One file of a plan: its content, and what is known about it."""

    blob: Blob
    mode: int = FILE
    binary: Binary | None = None
    # The path in the input wheel, or "" for a file that is new.
    origin: str = ""
    # Why the file was added, or what was changed in it.
    reason: str = ""
    timestamp: int | None = None
    # For a file that was copied in, its path on this machine.
    copied_from: str = ""
    # The package that such a file belongs to, with its version.
    package: str = ""

    @property
    def is_new(self) -> bool:
        """Whether the input wheel lacks the file."""
        return not self.origin

    def read(self) -> bytes:
        """Return the whole content."""
        return self.blob.reader().read(0, self.blob.size)


def is_extension_name(path: str) -> bool:
    """Whether some Python would take a file of this name for an extension module."""
    return path.endswith(".so") or path.lower().endswith(".pyd")


@dataclass(frozen=True, kw_only=True)
class Plan:
    """A wheel's name and files, with the findings of the steps that led to them."""

    name: WheelName
    dist_info: str
    # RECORD is not among them: the writer makes it from the final bytes.
    entries: Mapping[str, Entry]
    findings: tuple[Finding, ...] = ()

    @classmethod
    def new(cls, name: WheelName, entries: Mapping[str, Entry] | None = None) -> Self:
        """Start a wheel that holds `entries`, and the least METADATA and WHEEL that installers accept."""
        dist_info = f"{name.distribution}-{name.version}.dist-info"
        metadata = ["Metadata-Version: 2.1", f"Name: {name.distribution}", f"Version: {name.version}"]
        is_pure = name.target.system is System.ANY
        wheel = ["Wheel-Version: 1.0", "Generator: felloe", f"Root-Is-Purelib: {str(is_pure).lower()}"]
        if name.build:
            wheel.append(f"Build: {name.build}")
        wheel += sorted(f"Tag: {tag}" for tag in name.tags)
        files = {
            f"{dist_info}/METADATA": Entry(BytesBlob("\n".join([*metadata, ""]).encode())),
            f"{dist_info}/WHEEL": Entry(BytesBlob("\n".join([*wheel, ""]).encode())),
        }
        return cls(name=name, dist_info=dist_info, entries={**files, **(entries or {})})

    @property
    def data_folder(self) -> str:
        """The folder whose files are installed outside site-packages."""
        return self.dist_info.removesuffix(".dist-info") + ".data"

    @cached_property
    def _binaries(self) -> dict[str, HostBinary]:
        entries = self.entries.items()
        return {path: entry.binary for path, entry in entries if isinstance(entry.binary, HostBinary)}

    @cached_property
    def target(self) -> Target:
        """The machines that the wheel is for. The binaries decide if the tag cannot be right."""
        tagged = self.name.target
        dynamic = {path: binary for path, binary in self._binaries.items() if binary.is_dynamic}
        targets = {binary.target for binary in dynamic.values()}
        if len(targets) != 1:
            return tagged
        # The newest variant of a processor runs the older ones' code. One with no name decides nothing.
        variants = {binary.exact_target for binary in dynamic.values()}
        built = max(variants, key=lambda variant: (not variant.is_named, variant.architectures))
        if tagged.system is System.ANY:
            return built if built.is_named else tagged
        # Only a Mach-O tag that felloe does not know can fail to overlap and still be right.
        if tagged.system is System.MACOS and not tagged.is_named:
            return tagged
        # A cross build often keeps the build machine's tag. Cross tools, unlike it, run on that machine.
        runs_as_tagged = any(binary.target.overlaps(tagged) for binary in self._binaries.values())
        has_extension = any(map(is_extension_name, dynamic))
        if built.system is tagged.system and has_extension and not runs_as_tagged:
            return built
        return tagged

    @cached_property
    def _host_binaries(self) -> dict[str, HostBinary]:
        handled = {}
        for path, binary in self._binaries.items():
            if binary.is_dynamic and binary.target.overlaps(self.target):
                handled[path] = binary
        return handled

    def host_binaries(self) -> Mapping[str, HostBinary]:
        """Return the files that the target's loader will handle, by path."""
        return self._host_binaries

    def programs(self) -> list[str]:
        """Return the paths of the programs that must be installed with run bits."""
        programs = []
        for path, binary in self._binaries.items():
            is_library = re.search(r"\.so($|\.)", path)
            if binary.needs_run_bits and binary.target.overlaps(self.name.target) and not is_library:
                programs.append(path)
        return programs

    def with_entries(self, entries: Mapping[str, Entry], removed: Iterable[str] = ()) -> Self:
        """Return the plan without the paths in `removed`, and with `entries` added or replaced."""
        changed = dict(self.entries)
        for path in removed:
            changed.pop(path, None)
        changed.update(entries)
        return replace(self, entries=changed)

    def with_new_entries(self, entries: Mapping[str, Entry]) -> Self:
        """Return the plan with `entries` added. A path that holds other bytes already is an error."""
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
        return self.with_entries(new)

    def with_file(self, path: str, content: bytes, reason: str) -> Self:
        """Return the plan with `content` at `path`, which may be new."""
        present = self.entries.get(path)
        if present is None:
            return self.with_entries({path: Entry(BytesBlob(content), reason=reason)})
        if present.read() == content:
            return self
        reasons = "; ".join(dict.fromkeys(filter(None, (*present.reason.split("; "), reason))))
        return self.with_entries({path: present._replace(blob=BytesBlob(content), reason=reasons)})

    def with_findings(self, findings: Iterable[Finding]) -> Self:
        """Return the plan with `findings` added, each once."""
        return replace(self, findings=tuple(dict.fromkeys((*self.findings, *findings))))
