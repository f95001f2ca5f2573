"""A profile's table of the wheels in which a vendor publishes its SDK's libraries."""

from typing import TYPE_CHECKING

from msgspec import field

from felloe.globs import matches_any
from felloe.settings import Table

# The parsers of requirements are slow to import, and most runs need none.
if TYPE_CHECKING:
    from packaging.requirements import Requirement

    from felloe.requirements import Dependency


class VendorWheel(Table, frozen=True):
    """One project that holds some of the libraries of one major release of an SDK."""

    project: str
    # The SDK's major release. A library may have the same name in two of them.
    release: str
    # The project's versions that belong to that release.
    versions: str
    # What to require to get the project, if not the project itself.
    require: str = ""
    # The projects of this table that it requires.
    requires: tuple[str, ...] = ()
    # Meta-packages that install it. Any one of the extras that are listed is enough.
    through: tuple[str, ...] = ()
    # The frameworks whose builds for this SDK bring its libraries along.
    frameworks: tuple[str, ...] = ()
    # The libraries of this table that its own link to, and globs of those that they open and cannot find.
    needs: tuple[str, ...] = ()
    opens: tuple[str, ...] = ()
    # From a folder below site-packages to globs of the libraries in it.
    linux: dict[str, tuple[str, ...]] = field(default_factory=dict)
    windows: dict[str, tuple[str, ...]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for folder in (*self.linux, *self.windows):
            if {"", ".", ".."} & set(folder.split("/")) or {"\\", ":"} & set(folder):
                raise ValueError(f"{folder!r} is not a folder below site-packages, such as 'acme/lib'")

    def folders(self, system: str) -> dict[str, tuple[str, ...]]:
        """Return the project's folders on a system, with globs of the libraries in each."""
        return {"linux": self.linux, "windows": self.windows}.get(system, {})

    def folder_of(self, library: str, system: str) -> str | None:
        """Return the folder in which the project holds a library, if it does."""
        for folder, globs in self.folders(system).items():
            if matches_any(library, globs, ignore_case=system == "windows"):
                return folder
        return None

    def is_installed_by(self, requirement: "Dependency | Requirement") -> bool:
        """Whether a requirement names the project, or a meta-package that installs it."""
        from felloe.requirements import parse_dependency, ranges_overlap

        dependency = parse_dependency(str(requirement))
        if dependency.project == parse_dependency(self.project).project:
            return True
        for meta in map(parse_dependency, self.through):
            has_extra = not meta.extras or bool(dependency.extras & meta.extras)
            is_named = meta.project == dependency.project
            if is_named and has_extra and ranges_overlap(meta.specifier, dependency.specifier):
                return True
        return False
