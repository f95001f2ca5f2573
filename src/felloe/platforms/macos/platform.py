"""macOS: its names and tags, and editing a plan's Mach-O files."""

import os
import posixpath
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.binary.macho import MachO, MachOEdit, SignatureChange, edit_macho
from felloe.errors import Error
from felloe.platforms.loader import Files, Loaded, Loader
from felloe.platforms.macos import search, tags
from felloe.platforms.macos.binding import MachOBinder
from felloe.platforms.platform import LinkEdit, Platform, PolicyViolation, TagVerdict, editing, with_edit
from felloe.platforms.site import Site, relative_path
from felloe.wheel import Entry, Plan

_VERSION = r"(?:\.\d+)*"
_ORIGIN = re.compile(r"^\$(?:ORIGIN|\{ORIGIN\})(?=/|$)")

_SIGNATURE_REASONS = {
    SignatureChange.ADDED: "signed ad hoc",
    SignatureChange.REPAIRED: "stale signature renewed",
    SignatureChange.CERTIFICATE_DROPPED: "certificate replaced by an ad hoc signature",
}


class MacOS(Platform):
    """Mach-O files, dyld, code signatures and the `macosx` tags."""

    library_suffix = ".dylib"

    def name_key(self, name: str) -> str:
        return posixpath.basename(name)

    def is_system_library(self, name: str) -> bool:
        return search.is_system_library(name)

    def is_library_name(self, name: str) -> bool:
        return name.endswith((".dylib", ".so"))

    def library_stem(self, name: str) -> str:
        return re.sub(rf"{_VERSION}\.(?:dylib|so)$", "", posixpath.basename(name))

    def unversioned(self, name: str) -> str:
        return re.sub(rf"{_VERSION}\.dylib$", ".dylib", name)

    def site_loader(self, site: Site) -> Loader:
        return search.DyldLoader(site)

    def host_loader(
        self, files: Files, library_path: Sequence[str] | None = None, executable_path: str | None = None
    ) -> Loader:
        """Return dyld on this machine, as if Python or else a program in `executable_path` were running."""
        executable_path = executable_path or os.path.dirname(os.path.realpath(sys.executable))
        environment = search.DyldEnvironment(executable_path=executable_path)
        if library_path is None:
            environment = search.DyldEnvironment.from_variables(os.environ, executable_path)
        else:
            environment = replace(environment, library_path=library_path)
        return search.DyldLoader(files, environment)

    def accepts(self, binary: HostBinary) -> bool:
        return isinstance(binary, MachO) and any(map(tags.is_for_macos, binary.slices))

    def is_optional_need(self, needer: HostBinary, name: str) -> bool:
        assert isinstance(needer, MachO)
        return name in needer.deferred_needs and needer.lazy_needs.get(name, True)

    def is_portable(self, entry: str) -> bool:
        return search.is_portable(entry)

    def search_path_entry(self, route: str) -> str:
        return search.loader_path(route)

    def can_edit(self, binary: HostBinary) -> bool:
        return isinstance(binary, MachO)

    def edit(self, path: str, entry: Entry, edit: LinkEdit) -> Entry:
        """Return the file with the edit made. `$ORIGIN` is taken for `@loader_path`, as in Linux recipes."""
        if edit.add_needed or edit.remove_needed:
            message = f"cannot edit {path}: symbols refer to libraries by position, so the list is fixed"
            raise Error(message, "link it again")
        rpaths = edit.search_path
        if rpaths is not None:
            rpaths = tuple(_ORIGIN.sub(search.LOADER_PATH, rpath) for rpath in rpaths)
        assert isinstance(entry.binary, MachO)
        renames = {old: new for old, new in edit.rename_needed.items() if old in entry.binary.needed}
        change = MachOEdit(install_name=edit.soname, rename_needed=renames, rpaths=rpaths)
        if change == MachOEdit():
            return entry
        return edit_entry(path, entry, change).entry

    def names_after_moves(self, plan: Plan, moves: Mapping[str, str]) -> dict[str, dict[str, str]]:
        site = Site([plan])
        loader = self.site_loader(site)
        names: dict[str, dict[str, str]] = {node.path: {} for node in site.binaries.values()}
        for root in site.binaries.values():
            for loaded, name, found in loader.load(Loaded.as_root(root)):
                if found is None:
                    continue
                needer, library = (site.binaries[each.node.location].path for each in (loaded, found))
                if needer in moves or library in moves:
                    start, end = (site.locate(plan, moves.get(path, path)) for path in (needer, library))
                    names[needer][name] = search.loader_path(relative_path(end, posixpath.dirname(start)))
        return names

    def best_tags(self, plan: Plan) -> TagVerdict:
        if not plan.host_binaries():
            return TagVerdict(plan.name.platforms)
        best = tags.format_tags(tags.needed_releases(plan))
        return TagVerdict(best, ".".join(best), tuple(tags.newest_files(plan)))

    def validate_tag(self, tag: str, plan: Plan) -> None:
        tags.validate_tag(tag)

    def violations(self, plan: Plan, tag: str) -> list[PolicyViolation]:
        return [*tags.unusable_version(tag), *tags.violations(plan, tags.promised_releases([tag]))]

    def binder(self) -> MachOBinder:
        return MachOBinder(self.target.architectures)

    def answers_once_loaded(self, library: HostBinary, name: str) -> bool:
        return library.soname == name and search.can_match_install_name(name)


class EditedEntry(NamedTuple):
    """A file after an edit, and what else than new hashes its signatures went through."""

    entry: Entry
    signature_changes: frozenset[SignatureChange]


def edit_entry(path: str, entry: Entry, edit: MachOEdit) -> EditedEntry:
    """Return the Mach-O file at `path` with the edit made and valid signatures."""
    before = entry.binary
    assert isinstance(before, MachO)
    with editing(path):
        edited = edit_macho(entry.blob, before, edit, posixpath.basename(path))
    differences = _differences(before, edited.binary)
    differences += [_SIGNATURE_REASONS[change] for change in sorted(edited.signature_changes)]
    if edited.blob is not entry.blob and not (entry.reason or differences):
        differences.append("repeated load commands mended")
    return EditedEntry(with_edit(entry, edited.blob, edited.binary, differences), edited.signature_changes)


def _differences(before: MachO, after: MachO) -> list[str]:
    lines = []
    gained = [name for name in after.needed if name not in before.needed]
    if gained:
        lines.append(f"needs {', '.join(gained)}")
    if before.search_path != after.search_path:
        old = ":".join(before.search_path) or "none"
        new = ":".join(after.search_path) or "none"
        lines.append(f"rpaths {new} (were {old})")
    if before.soname != after.soname:
        lines.append(f"install name {after.soname}")
    return lines
