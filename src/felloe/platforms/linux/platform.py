"""Linux, with glibc or musl."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Self

from felloe.binary import Elf, HostBinary, System, Target
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.platforms.binding import Binder
from felloe.platforms.host_files import split_path_list
from felloe.platforms.linux import editing, tags
from felloe.platforms.linux.host import SystemLibraries
from felloe.platforms.linux.policy import Libc, Policy, libc_of, policy_for
from felloe.platforms.linux.search import ElfLoader, is_portable, origin_entry
from felloe.platforms.loader import Files, Loader
from felloe.platforms.platform import LinkEdit, Platform, PolicyViolation, TagVerdict
from felloe.platforms.site import Site
from felloe.wheel import Entry, Plan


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
        return cls(plan.target, tags.plan_libc(plan))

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
        return self._policy or tags.newest_policy(self.libc, self.target.architecture)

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
        return editing.edited(path, entry, edit)

    def alias(self, real: Entry, real_path: str, alias_path: str) -> Entry:
        return editing.alias(real, real_path, alias_path) or super().alias(real, real_path, alias_path)

    def edit_warnings(self, plan: Plan) -> Iterable[Finding]:
        hint = "test it, or link it with the search path and names that it needs, so that no edit is made"
        for path, binary in tags.elf_files(plan).items():
            for risk in binary.edit_risks:
                yield codes.EDIT_RISKY.at(path, f"it was edited, and {risk}", hint)

    def default_tag(self) -> str | None:
        return os.environ.get("AUDITWHEEL_PLAT")

    def best_tags(self, plan: Plan) -> TagVerdict:
        policy, held_back_by = tags.most_compatible_policy(plan, self._unchecked)
        if policy is None:
            return TagVerdict((f"linux_{self.target.architecture}",), None, tuple(held_back_by))
        return TagVerdict(policy.tags, policy.tag, tuple(held_back_by))

    def validate_tag(self, tag: str, plan: Plan) -> None:
        if tag.startswith("linux_") or policy_for(tag, Target.from_tag(tag).architecture):
            return
        architecture = plan.target.architecture if plan.target.system is System.LINUX else "x86_64"
        raise SettingsError(f"there is no platform tag {tag}", f"write it like manylinux_2_28_{architecture}")

    def violations(self, plan: Plan, tag: str) -> list[PolicyViolation]:
        policy = policy_for(tag, self.target.architecture)
        found = tags.violations(plan, policy) if policy else []
        return [violation for violation in found if violation.code not in self._unchecked]

    def wider_tags(self, plan: Plan, asked: Sequence[str]) -> list[str]:
        policies = [policy_for(tag, self.target.architecture) for tag in asked]
        promised = [policy for policy in policies if policy]
        earned = tags.most_compatible_policy(plan, self._unchecked)[0] if promised else None
        if earned and all(earned.libc is each.libc and earned.version < each.version for each in promised):
            return [earned.tag]
        return []

    def tag_spellings(self, tag: str) -> Sequence[str]:
        policy = policy_for(tag, self.target.architecture)
        return [tag, *policy.tags] if policy else [tag]

    def binder(self) -> Binder:
        from felloe.platforms.linux.binding import ElfBinder

        return ElfBinder(musl=self.libc is Libc.MUSL)
