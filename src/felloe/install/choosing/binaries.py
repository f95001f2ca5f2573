"""Whether a wheel that does not say which torch it is for fits the installed one, by its binaries."""

import posixpath
import shutil
import tempfile
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from felloe.errors import FormatError
from felloe.pytorch.projects import TORCH, TORCH_PROJECTS
from felloe.repository import RemoteIndex, open_url
from felloe.requirements import dependencies_by_extra
from felloe.resolve import Conflict, Rules, SetMember
from felloe.sdk import is_library_name

if TYPE_CHECKING:
    from felloe.wheel import Plan

# Beyond these, a wheel is taken on trust, and the search for a release that fits ends.
LARGEST_READ = 256 << 20
MOST_RELEASES_READ = 12


def suggests_torch(project: str) -> bool:
    """Return whether a project's name marks it as an add-on of torch's."""
    return TORCH in project and project not in TORCH_PROJECTS


class BinaryCheck:
    """Binds the symbols of the wheels that were asked for against the installed torch."""

    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._verdicts: dict[str, Conflict | None] = {}
        self._read: Counter[str] = Counter()
        self._torch: Plan | None = None
        # The addresses of the wheels whose symbols were all found.
        self.bound: set[str] = set()

    def __call__(self, torch: SetMember, member: SetMember) -> Conflict | None:
        if torch.release.installed is None or not self._is_in_doubt(torch, member):
            return None
        if member.file.url not in self._verdicts:
            self._verdicts[member.file.url] = self._verdict(torch, member)
        return self._verdicts[member.file.url]

    def _is_in_doubt(self, torch: SetMember, member: SetMember) -> bool:
        """Return whether a wheel may be compiled against torch, and nothing says against which."""
        project, wheel = member.release.project, member.file.name.wheel
        if member.needed_by or wheel is None or "any" in wheel.platforms or member.build.torch_label:
            return False
        if project in TORCH_PROJECTS or self._rules.pairs.partners(TORCH, torch.build.version, project):
            return False
        on_torch = [each for each in dependencies_by_extra(member.metadata)[""] if each.project == TORCH]
        if any(bound.operator == "==" for dependency in on_torch for bound in dependency.specifier):
            return False
        if not all(dependency.allows(torch.build.version) for dependency in on_torch):
            return False
        return bool(on_torch or member.build.label) or suggests_torch(project)

    def _verdict(self, torch: SetMember, member: SetMember) -> Conflict | None:
        hint = f"to take it regardless, ask for {member.pin}"
        culprits = frozenset((TORCH, member.release.project))
        self._read[member.release.project] += 1
        if self._read[member.release.project] > MOST_RELEASES_READ:
            return Conflict(f"{member.release} was not tried, as no newer release fits", hint, culprits)
        with tempfile.TemporaryDirectory(prefix="felloe-") as folder:
            try:
                libraries = list(_fetch_libraries(member, Path(folder)))
            except (zipfile.BadZipFile, zlib.error, FormatError):
                # The installer reports a damaged file.
                return None
            if not libraries:
                return None
            lacking = self._other_sdks_library(torch, libraries) or self._lacking_symbol(
                torch, member, libraries
            )
        if lacking is None:
            return None
        reason = f"{member.release} is for another torch: it needs {lacking}, which {torch.release} lacks"
        return Conflict(reason, hint, culprits, is_extension=True)

    def _other_sdks_library(self, torch: SetMember, libraries: list[Path]) -> str | None:
        """Return a library of another major release of torch's SDK, unless one of its own is needed too."""
        from felloe.binary import HostBinary, read_binary
        from felloe.blob import FileBlob

        label = torch.build.label
        profile = self._rules.profiles.get(label.sdk) if label and label.has_version else None
        if label is None or profile is None:
            return None
        needed: set[str] = set()
        for library in libraries:
            with suppress(FormatError):
                binary = read_binary(FileBlob(library))
                if isinstance(binary, HostBinary):
                    needed.update(binary.needed)
        needed -= {library.name.partition("-")[2] for library in libraries}
        major = str(label.build.major)
        releases = {name: profile.releases_with(name) for name in sorted(needed)}
        if {major} in releases.values():
            return None
        return next((name for name, majors in releases.items() if majors and major not in majors), None)

    def _lacking_symbol(self, torch: SetMember, member: SetMember, libraries: list[Path]) -> str | None:
        """Return a symbol that torch lacks, unless a library does load: the rest may be for others."""
        # Most installs do without the readers of binaries.
        from felloe.binary.symbol_names import demangle
        from felloe.environment.plans import installed_plan
        from felloe.verify.torch_abi import torch_symbols_in

        symbols = torch_symbols_in(libraries)
        assert torch.release.installed is not None
        if symbols and self._torch is None:
            self._torch = installed_plan(torch.release.installed.package, lambda paths: [], gpu_code=False)
        if not symbols or self._torch is None or not self._torch.host_binaries():
            return None
        lacking = symbols.lacking_in(self._torch)
        if not lacking:
            self.bound.add(member.file.url)
            return None
        for library in libraries:
            own = torch_symbols_in([library])
            if own and lacking.keys().isdisjoint(own.cxx | own.stable):
                return None
        return min(map(demangle, lacking), key=len)


def _fetch_libraries(member: SetMember, folder: Path) -> Iterator[Path]:
    """Copy a wheel's libraries into `folder`, and fetch nothing else of it."""
    source = member.release.source
    assert isinstance(source, RemoteIndex)
    with open_url(source.fetcher, member.file.url) as (stream, _), zipfile.ZipFile(stream) as wheel:
        libraries = [info for info in wheel.infolist() if is_library_name(info.filename)]
        if sum(info.file_size for info in libraries) > LARGEST_READ:
            return
        for number, info in enumerate(libraries):
            path = folder / f"{number}-{posixpath.basename(info.filename)[-100:]}"
            with wheel.open(info) as content, path.open("wb") as copy:
                shutil.copyfileobj(content, copy)
            yield path
