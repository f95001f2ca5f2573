"""One requirement: parsing it, comparing the versions that it allows, and following it to others."""

from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import SettingsError


@dataclass(frozen=True, slots=True, eq=False)
class Dependency:
    """A parsed requirement, with its names normalised."""

    project: str
    extras: frozenset[str]
    specifier: SpecifierSet
    # The one version that it allows, give or take a local label.
    pin: Version | None
    url: str | None
    marker: str
    # The whole requirement, as it was written.
    text: str

    def __str__(self) -> str:
        return f"{self.name_with_extras}{self.specifier}"

    @property
    def name_with_extras(self) -> str:
        """Return the requirement without its versions, as in `rocm[devel]`."""
        if not self.extras:
            return self.project
        return f"{self.project}[{','.join(sorted(self.extras))}]"

    def allows(self, version: Version | str) -> bool:
        """Return whether `version` meets the requirement. A pre-release may."""
        return self.specifier.contains(version, prereleases=True)

    def with_versions(self, versions: SpecifierSet) -> str:
        """Return the requirement's text with another range. Its spelling, extras and marker stay."""
        requirement = Requirement(self.text)
        requirement.specifier = versions
        requirement.url = None
        return str(requirement)


@lru_cache(maxsize=1 << 16)
def parse_dependency(text: str) -> Dependency:
    """Parse a requirement such as `rocm[devel]>=7; sys_platform == "linux"`, or raise ValueError."""
    # Markers repeat from version to version, so they are parsed apart, once. A URL may hold a semicolon.
    head, marker = text, ""
    if "@" not in text:
        head, _, marker = text.partition(";")
    try:
        requirement = Requirement(head)
        marker = str(requirement.marker or marker).strip()
        if marker:
            parse_marker(marker)
    except RecursionError:
        raise ValueError(text) from None
    exact = [each.version for each in requirement.specifier if each.operator == "=="]
    pins = [version for version in exact if "*" not in version]
    return Dependency(
        project=canonicalize_name(requirement.name),
        extras=frozenset(map(canonicalize_name, requirement.extras)),
        specifier=requirement.specifier,
        pin=Version(max(pins, key=len)) if pins else None,
        url=requirement.url,
        marker=marker,
        text=text,
    )


def valid_dependencies(lines: Iterable[str]) -> list[Dependency]:
    """Parse `Requires-Dist` values, and leave out those that are malformed."""
    dependencies = []
    for line in lines:
        try:
            dependencies.append(parse_dependency(line))
        except ValueError:
            continue
    return dependencies


def parse_requirement(text: str) -> Dependency:
    """Parse a requirement that a user typed. Raise SettingsError if it is malformed, a URL or a file."""
    try:
        dependency = parse_dependency(text.strip())
    except ValueError:
        dependency = None
    if dependency is None or dependency.url or text.endswith((".whl", ".tar.gz")):
        # A URL may hold a password.
        subject = "a URL" if "://" in text else repr(text)
        raise SettingsError(
            f"{subject} is not a project's name with extras or versions",
            "write it like torch, 'torch>=2.9' or 'rocm[devel]==7.12.0'; an index goes in --index-url,"
            " and a wheel or a page of links in --find-links",
        )
    return dependency


@lru_cache(maxsize=1 << 12)
def parse_marker(text: str) -> Marker:
    """Parse an environment marker, once for each text."""
    return Marker(text)


def ranges_overlap(one: SpecifierSet | str, other: SpecifierSet | str) -> bool:
    """Return whether some version lies in both ranges, such as `>=13,<14` and `>13.1.0rc1`."""
    both = SpecifierSet(str(one), prereleases=True) & str(other)
    return not both.is_unsatisfiable()


def narrowed(versions: SpecifierSet, limits: SpecifierSet) -> SpecifierSet:
    """Return the versions that both ranges allow, without the bounds that the others make idle."""
    bounds = [str(bound) for bound in (*limits, *versions)]

    def allowed(kept: list[str]) -> object:
        return SpecifierSet(",".join(kept), prereleases=True).to_range()

    whole = allowed(bounds)
    for bound in list(bounds):
        others = list(bounds)
        others.remove(bound)
        if allowed(others) == whole:
            bounds = others
    return SpecifierSet(",".join(bounds))


def versions_since(built_with: Version, within: SpecifierSet) -> SpecifierSet:
    """Return the range to require of a library's project, for code that was built with one version of it.

    The range starts at that minor release, since an older one may lack what was linked to, and ends where
    `within` does.
    """
    oldest = f"{built_with.major}.{built_with.minor}"
    # 7.10.0a20260101 comes before 7.10.
    if built_with.is_prerelease or not within.contains(oldest):
        oldest = built_with.public
    upper_bounds = [str(bound) for bound in within if bound.operator not in (">=", ">")]
    return SpecifierSet(",".join([f">={oldest}", *upper_bounds]))


Package = TypeVar("Package", bound=Hashable)


def walk_requirements(
    *,
    wanted: Iterable[Dependency] = (),
    packages: Iterable[Package] = (),
    find: Callable[[Dependency], Package | None],
    dependencies: Callable[[Package, str], Iterable[Dependency]],
) -> Iterator[tuple[Package | None, Dependency]]:
    """Yield each requirement that installing `wanted` and `packages` leads to, with its package.

    The nearest come first, and those of `wanted` come with None. A package is anything hashable, such as a
    project's name. `find` returns the one that meets a requirement, or None to go no further that way.
    `dependencies` returns what a package needs with no extra (""), or what an extra adds. It is asked once
    for each package and extra, so circles end.
    """
    pending: deque[tuple[Package | None, Dependency]] = deque()
    visited: set[tuple[Package, str]] = set()

    def visit(package: Package, extra: str) -> None:
        if (package, extra) not in visited:
            visited.add((package, extra))
            pending.extend((package, dependency) for dependency in dependencies(package, extra))

    pending.extend((None, dependency) for dependency in wanted)
    for package in packages:
        visit(package, "")
    while pending:
        needer, dependency = pending.popleft()
        yield needer, dependency
        provider = find(dependency)
        if provider is not None:
            for extra in ("", *sorted(dependency.extras)):
                visit(provider, extra)
