"""Linux, with glibc or musl: its names and tags, editing an ELF file, and giving one a second name."""

import os
import posixpath
import re
import shlex
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from felloe.binary import Elf, HostBinary, System, Target, read_binary
from felloe.binary.elf.alias import alias_library
from felloe.binary.elf.editor import ElfEdit, edit_elf
from felloe.blob import BytesBlob, PatchedBlob
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.platforms.linux.binding import ElfBinder
from felloe.platforms.linux.policy import (
    Libc,
    Policy,
    elf_files,
    libc_of,
    most_compatible_policy,
    newest_policy,
    plan_libc,
    policy_for,
    violations,
)
from felloe.platforms.linux.search import ElfLoader, SystemLibraries, is_portable, origin_entry
from felloe.platforms.loader import Files, Loader, split_path_list
from felloe.platforms.platform import (
    Binder,
    LinkEdit,
    Platform,
    PolicyViolation,
    TagVerdict,
    editing,
    with_edit,
)
from felloe.platforms.site import Site, relative_path
from felloe.wheel import PROGRAM, Entry, Plan

# bash, because programs such as clang and lld act on the name that they were called by.
_LAUNCHER = (
    '#!/usr/bin/env bash\n# Added by felloe, in place of a link.\nexec -a "$0" "${BASH_SOURCE[0]%/*}"/'
)


class Linux(Platform):
    """ELF files, the glibc and musl loaders, and the manylinux and musllinux policies."""

    case_collision = "warning"

    def __init__(self, target: Target, libc: Libc = Libc.GLIBC, policy: Policy | None = None) -> None:
        super().__init__(target)
        self.libc = libc
        self._policy = policy
        # The codes of the violations that do not count towards a tag.
        self._unchecked: tuple[str, ...] = ()

    @classmethod
    def for_plan(cls, plan: Plan) -> Self:
        return cls(plan.target, plan_libc(plan))

    def for_tag(self, tag: str) -> Self:
        policy = policy_for(tag, self.target.architecture)
        return type(self)(self.target, policy.libc, policy) if policy else self

    def without_isa_check(self) -> Self:
        platform = type(self)(self.target, self.libc, self._policy)
        platform._unchecked = (codes.ISA_LEVEL,)
        return platform

    @cached_property
    def policy(self) -> Policy:
        """The policy that says which libraries the system has."""
        return self._policy or newest_policy(self.libc, self.target.architecture)

    def is_system_library(self, name: str) -> bool:
        return self.policy.provides(name)

    def is_library_name(self, name: str) -> bool:
        return ".so" in name

    def library_stem(self, name: str) -> str:
        return name.partition(".so")[0]

    def unversioned(self, name: str) -> str:
        return re.sub(r"(?<=\.so)(?:\.\d[^.]*)+$", "", name)

    def site_loader(self, site: Site) -> Loader:
        return ElfLoader(site, musl=self.libc is Libc.MUSL)

    def host_loader(self, files: Files, library_path: Sequence[str] | None = None) -> Loader:
        musl = self.libc is Libc.MUSL
        folders = split_path_list(os.environ.get("AUDITWHEEL_LD_LIBRARY_PATH", ""))
        if library_path is not None:
            return ElfLoader(files, musl=musl, library_path=[*folders, *library_path])
        folders += split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))
        system = SystemLibraries(self.target.architecture, musl=musl)
        return ElfLoader(files, musl=musl, library_path=folders, system=system)

    def accepts(self, binary: HostBinary) -> bool:
        return isinstance(binary, Elf) and libc_of(binary) in (None, self.libc)

    def is_portable(self, entry: str) -> bool:
        return is_portable(entry)

    def search_path_entry(self, route: str) -> str:
        return origin_entry(route)

    def can_edit(self, binary: HostBinary) -> bool:
        return isinstance(binary, Elf)

    def edit(self, path: str, entry: Entry, edit: LinkEdit) -> Entry:
        return _edited(path, entry, edit)

    def alias(self, real: Entry, real_path: str, alias_path: str) -> Entry:
        return _alias(real, real_path, alias_path) or super().alias(real, real_path, alias_path)

    def edit_warnings(self, plan: Plan) -> Iterable[Finding]:
        hint = "test it, or link it with the search path and names that it needs, so that no edit is made"
        for path, binary in elf_files(plan).items():
            for risk in binary.edit_risks:
                yield codes.EDIT_RISKY.at(path, f"it was edited, and {risk}", hint)

    def default_tag(self) -> str | None:
        return os.environ.get("AUDITWHEEL_PLAT")

    def best_tags(self, plan: Plan) -> TagVerdict:
        policy, held_back_by = most_compatible_policy(plan, self._unchecked)
        if policy is None:
            return TagVerdict((f"linux_{self.target.architecture}",), None, tuple(held_back_by))
        return TagVerdict(policy.tags, policy.tag, tuple(held_back_by))

    def validate_tag(self, tag: str, plan: Plan) -> None:
        if tag.startswith("linux_") or policy_for(tag, Target.from_tag(tag).architecture):
            return
        architecture = plan.target.architecture if plan.target.system is System.LINUX else "x86_64"
        raise SettingsError(f"there is no platform tag {tag}", f"write it like manylinux_2_28_{architecture}")

    def violations(self, plan: Plan, tag: str) -> list[PolicyViolation]:
        policy = policy_for(tag, Target.from_tag(tag).architecture)
        found = violations(plan, policy) if policy else []
        return [violation for violation in found if violation.code not in self._unchecked]

    def wider_tags(self, plan: Plan, asked: Sequence[str]) -> list[str]:
        policies = [policy_for(tag, self.target.architecture) for tag in asked]
        promised = [policy for policy in policies if policy]
        if not promised:
            return []
        earned, _ = most_compatible_policy(plan, self._unchecked)
        if earned and all(earned.libc is each.libc and earned.version < each.version for each in promised):
            return [earned.tag]
        return []

    def tag_spellings(self, tag: str) -> Sequence[str]:
        policy = policy_for(tag, self.target.architecture)
        return [tag, *policy.tags] if policy else [tag]

    def binder(self) -> Binder:
        return ElfBinder(musl=self.libc is Libc.MUSL)


def _elf_edit(binary: Elf, edit: LinkEdit) -> ElfEdit:
    """Return an edit in ELF's terms, where an overridable search path is a RUNPATH."""
    named = {*binary.needed, *binary.version_needs}
    return ElfEdit(
        soname=edit.soname,
        rename_needed={name: new for name, new in edit.rename_needed.items() if name in named},
        add_needed=edit.add_needed,
        remove_needed=edit.remove_needed,
        search_path=edit.search_path,
        runpath=binary.runpath is not None if edit.overridable is None else edit.overridable,
        clear_executable_stack=edit.clear_executable_stack and binary.role == "library",
    )


def _edited(path: str, entry: Entry, edit: LinkEdit) -> Entry:
    """Return the ELF file at `path` with the edit made, or `entry` itself if nothing would change."""
    before = entry.binary
    assert isinstance(before, Elf)
    with editing(path):
        outcome = edit_elf(entry.blob.reader(), before, _elf_edit(before, edit))
    if outcome is None:
        return entry
    patch, after = outcome
    return with_edit(entry, PatchedBlob(entry.blob, patch), after, _differences(before, after))


def _alias(real: Entry, real_path: str, alias_path: str) -> Entry | None:
    """Return a small file that leads to a library or program, or None if only a copy will do."""
    if not isinstance(real.binary, Elf):
        return None
    route = relative_path(posixpath.dirname(real_path), posixpath.dirname(alias_path))
    real_name, alias_name = posixpath.basename(real_path), posixpath.basename(alias_path)
    if real.binary.needs_run_bits:
        # Beside the wheel's own program a copy works as well, and patterns that name it go on matching.
        if route == "." and not real.is_new:
            return None
        script = _LAUNCHER + shlex.quote(f"{route}/{real_name}") + ' "$@"\n'
        launcher = BytesBlob(script.encode("utf-8", "surrogateescape"))
        return Entry(launcher, PROGRAM, reason=f"starts {real_path}")
    if real.binary.role != "library":
        return None
    entry = origin_entry(route)
    needed, soname = real_name, alias_name
    # An alias that asked for its own name would be given itself.
    if real_name == alias_name:
        needed, soname = f"{entry}/{real_name}", ""
    image = alias_library(real.blob.reader(), needed, entry, soname, linkable=alias_name.endswith(".so"))
    if image is None:
        return None
    blob = BytesBlob(image)
    return Entry(blob, real.mode, read_binary(blob), reason=f"another name for {real_path}")


def _differences(before: Elf, after: Elf) -> list[str]:
    lines = []
    if (before.rpath, before.runpath) != (after.rpath, after.runpath):
        kind = "RPATH" if after.runpath is None else "RUNPATH"
        old = ":".join(before.search_path) or "none"
        new = ":".join(after.search_path) or "none"
        if old == new:
            old = "an RPATH" if kind == "RUNPATH" else "a RUNPATH"
        lines.append(f"{kind} {new} (was {old})")
    gained = [name for name in after.needed if name not in before.needed]
    if gained:
        lines.append(f"needs {', '.join(gained)}")
    lost = [name for name in before.needed if name not in after.needed]
    if lost:
        lines.append(f"no longer {', '.join(lost)}")
    if before.executable_stack != after.executable_stack:
        lines.append("stack not executable")
    return lines
