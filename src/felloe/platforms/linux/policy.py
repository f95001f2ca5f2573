"""What a manylinux or musllinux tag lets a wheel take from the system, and which tags a plan has earned.

The rules are auditwheel's data.
"""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from importlib.util import find_spec
from itertools import product
from pathlib import Path

from felloe.binary import Elf
from felloe.errors import Error
from felloe.findings import codes
from felloe.platforms.linux.search import ElfLoader
from felloe.platforms.loader import Loaded
from felloe.platforms.platform import PolicyViolation
from felloe.platforms.site import Site
from felloe.wheel import Plan

_DYNAMIC_LOADER = re.compile(r"ld-linux[\w-]*\.so\.\d|ld64\.so\.\d|ld\.so\.1")
# musl answers for all of these itself.
_MUSL = re.compile(r"ld-musl-\w+\.so\.1|libc\.musl-\w+\.so\.1|lib(?:c|m|dl|rt|util|xnet|pthread)\.so")

# musl has no symbol versions, so nothing in a file shows that an older release would do.
_DEFAULT_MUSL = (1, 2)


class Libc(StrEnum):
    """A C library, by the word that its platform tags start with."""

    GLIBC = "manylinux"
    MUSL = "musllinux"

    @classmethod
    def of_tag(cls, tag: str) -> "Libc":
        """Return the C library that a platform tag names. A plain `linux` tag is taken for glibc's."""
        return cls.MUSL if tag.startswith(cls.MUSL) else cls.GLIBC


@dataclass(frozen=True, slots=True, kw_only=True)
class Policy:
    """What one platform tag promises that the system has."""

    libc: Libc
    version: tuple[int, int]
    architecture: str
    aliases: tuple[str, ...]
    libraries: frozenset[str]
    symbol_versions: Mapping[str, frozenset[str]]
    forbidden_symbols: Mapping[str, frozenset[str]]

    @property
    def tag(self) -> str:
        """The tag in today's spelling."""
        return f"{self.libc}_{self.version[0]}_{self.version[1]}_{self.architecture}"

    @property
    def tags(self) -> tuple[str, ...]:
        """The tag in all its spellings."""
        return self.tag, *(f"{alias}_{self.architecture}" for alias in self.aliases)

    def provides(self, name: str) -> bool:
        """Whether the system is promised to have this library."""
        loader = _MUSL if self.libc is Libc.MUSL else _DYNAMIC_LOADER
        return name in self.libraries or loader.fullmatch(name) is not None

    def violations(
        self, binaries: Mapping[str, Elf], inside: Collection[tuple[str, str]]
    ) -> Iterator[PolicyViolation]:
        """Yield what the binaries need beyond the promise.

        `inside` are the pairs of a file and a name that the wheel answers itself.
        """
        newest = policies(self.libc, self.architecture)[-1]
        for path, binary in binaries.items():
            libc = libc_of(binary, path)
            if libc is not None and libc is not self.libc:
                yield PolicyViolation(codes.TAG_NOT_EARNED, path, f"it is linked against {libc.name.lower()}")
                continue
            if binary.isa_level > 1:
                yield PolicyViolation(
                    codes.ISA_LEVEL, path, f"it needs an x86-64-v{binary.isa_level} processor"
                )
            problems: list[str] = []
            for name in binary.needed:
                if (path, name) not in inside and newest.provides(name):
                    problems += self._problems(binary, name)
            if "PyFPE_jbuf" in binary.imports and "PyFPE_jbuf" not in binary.weak_imports:
                problems.append("PyFPE_jbuf, which only a Python that was built --with-fpectl has")
            if problems:
                yield PolicyViolation(codes.TAG_NOT_EARNED, path, f"it needs {', '.join(problems)}")

    def _problems(self, binary: Elf, library: str) -> Iterator[str]:
        if not self.provides(library):
            yield f"{library}, which older systems lack"
        too_new = [version for version in binary.version_needs.get(library, ()) if not self.allows(version)]
        if too_new:
            version = max(too_new, key=_numbers)
            symbol = next((name for name, wanted in binary.imports.items() if wanted == version), None)
            yield f"{symbol}@{version} from {library}" if symbol else f"{version} from {library}"
        forbidden = self.forbidden_symbols.get(library, frozenset()) & binary.imports.keys()
        for symbol in sorted(forbidden - binary.weak_imports):
            yield f"{symbol} from {library}, which not every system exports"

    def allows(self, version: str) -> bool:
        """Whether the system's libraries are promised to define a symbol version."""
        prefix, _, rest = version.partition("_")
        if prefix not in self.symbol_versions or rest in self.symbol_versions[prefix]:
            return True
        # A tag that the data does not list still promises its own glibc.
        return prefix == "GLIBC" and rest[:1].isdigit() and _numbers(rest)[:2] <= self.version


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(int(digits[:9]) for digits in re.findall(r"[0-9]+", version))


@cache
def policies(libc: Libc, architecture: str) -> tuple[Policy, ...]:
    """Return a C library's policies for an architecture, the most compatible first; perhaps none."""
    # Found without importing auditwheel, which is slow and made for Linux only.
    spec = find_spec("auditwheel")
    if spec is None or spec.origin is None:
        raise Error("auditwheel, whose policy files felloe reads, is not installed", "install felloe again")
    entries = json.loads(Path(spec.origin).with_name("policy").joinpath(f"{libc}-policy.json").read_bytes())
    found = []
    for entry in entries:
        if architecture not in entry["symbol_versions"]:
            continue
        _, major, minor = entry["name"].split("_")
        policy = Policy(
            libc=libc,
            version=(int(major), int(minor)),
            architecture=architecture,
            aliases=tuple(entry["aliases"]),
            libraries=frozenset(entry["lib_whitelist"]),
            symbol_versions=_as_sets(entry["symbol_versions"][architecture]),
            forbidden_symbols=_as_sets(entry["blacklist"]),
        )
        found.append(policy)
    return tuple(sorted(found, key=lambda policy: policy.version))


def _as_sets(table: Mapping[str, list[str]]) -> dict[str, frozenset[str]]:
    return {key: frozenset(values) for key, values in table.items()}


def policy_for(tag: str, architecture: str) -> Policy | None:
    """Return a tag's policy; None if it promises nothing, or does not exist for the architecture."""
    libc = Libc.of_tag(tag)
    known = policies(libc, architecture)
    for policy in known:
        if tag in policy.tags:
            return policy
    match = re.fullmatch(rf"{libc}_(\d{{1,3}})_(\d{{1,3}})_{re.escape(architecture)}", tag)
    version = (int(match[1]), int(match[2])) if match else (0, 0)
    older = [policy for policy in known if policy.version <= version]
    return replace(older[-1], version=version, aliases=()) if older else None


def libc_of(binary: Elf, path: str = "") -> Libc | None:
    """Return the C library that a file is linked against, or else the one that a module's name is for."""
    if "libc.so.6" in binary.needed or _DYNAMIC_LOADER.search(binary.interpreter):
        return Libc.GLIBC
    if any(_MUSL.fullmatch(name.rpartition("/")[2]) for name in (*binary.needed, binary.interpreter)):
        return Libc.MUSL
    for versions in binary.version_needs.values():
        if any(version.startswith("GLIBC_") for version in versions):
            return Libc.GLIBC
    # Python on musl took the "gnu" suffix too before 3.11, so only "musl" is evidence.
    if re.search(r"-linux-musl\w*\.so$", path):
        return Libc.MUSL
    return None


def elf_files(plan: Plan) -> dict[str, Elf]:
    """Return the plan's libraries and programs, by path."""
    return {path: binary for path, binary in plan.host_binaries().items() if isinstance(binary, Elf)}


def plan_libc(plan: Plan) -> Libc:
    """Return the C library that a plan's binaries use, or else the one that its tag names."""
    used = {libc_of(binary, path) for path, binary in elf_files(plan).items()}
    known = [libc for libc in used if libc is not None]
    if len(known) == 1:
        return known[0]
    return Libc.of_tag(plan.name.platforms[0])


def newest_policy(libc: Libc, architecture: str) -> Policy:
    """Return the policy whose libraries a wheel may take from the system, whatever its tag."""
    return (policies(libc, architecture) or policies(libc, "x86_64"))[-1]


def violations(plan: Plan, policy: Policy) -> list[PolicyViolation]:
    """Return what keeps a plan from a policy."""
    return list(policy.violations(elf_files(plan), _answered_inside(plan)))


def most_compatible_policy(
    plan: Plan, unchecked: Collection[str] = (), apart_from: Collection[str] = ()
) -> tuple[Policy | None, list[PolicyViolation]]:
    """Return the most compatible policy that a plan meets, and what keeps it from the next one.

    Violations whose codes are in `unchecked` do not count, nor does what is needed of the libraries that
    `apart_from` names.
    """
    binaries, inside = elf_files(plan), _answered_inside(plan)
    inside.update(product(binaries, apart_from))

    def counted_violations(policy: Policy) -> Iterator[PolicyViolation]:
        return (each for each in policy.violations(binaries, inside) if each.code not in unchecked)

    met = last_missed = None
    for policy in _candidates(plan):
        if next(counted_violations(policy), None) is None:
            met = policy
            break
        last_missed = policy
    return met, list(counted_violations(last_missed)) if last_missed else []


def _candidates(plan: Plan) -> list[Policy]:
    libc, architecture = plan_libc(plan), plan.target.architecture
    if libc is Libc.GLIBC:
        return list(policies(libc, architecture))
    present = policy_for(plan.name.platforms[0], architecture)
    oldest = present.version if present and present.libc is Libc.MUSL else _DEFAULT_MUSL
    return [policy for policy in policies(libc, architecture) if policy.version >= oldest]


def _answered_inside(plan: Plan) -> set[tuple[str, str]]:
    """Return each file and system library's name for which the loader finds the wheel's own copy."""
    libc = plan_libc(plan)
    policy = newest_policy(libc, plan.target.architecture)
    if not any(policy.provides(path.rpartition("/")[2]) for path in plan.host_binaries()):
        return set()
    site = Site([plan])
    loader = ElfLoader(site, musl=libc is Libc.MUSL)
    answered = set()
    for root in site.binaries.values():
        for needer, name, found in loader.load(Loaded.as_root(root)):
            if found:
                answered.add((site.binaries[needer.node.location].path, name))
    return answered
