"""Which versions of a vendor's package to require, for code that was linked against one of them."""

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.requirements import versions_since
from felloe.sdk.profile import Profile


def range_for_library(profile: Profile, project: str, version: Version) -> SpecifierSet:
    """Return the versions of `project`, from this minor release on, whose libraries have the same names."""
    for row in profile.wheels:
        versions = SpecifierSet(row.versions)
        has_end = any(bound.operator in ("<", "<=") for bound in versions)
        is_its_row = canonicalize_name(row.project) == project and versions.contains(
            version, prereleases=True
        )
        if is_its_row and has_end:
            return versions_since(version, versions)
    # The major number is in a library's name.
    return versions_since(version, SpecifierSet(f"<{version.major + 1}"))
