"""A set as a uv project records it: plain data, with no tie to how it was chosen."""

from dataclasses import dataclass, field

from packaging.version import Version

from felloe.requirements import parse_dependency


@dataclass(frozen=True, slots=True)
class Index:
    """Names an index, or a page or folder of links."""

    # It may hold a login, which is never written into the project.
    url: str = field(repr=False)
    is_flat: bool = False


@dataclass(frozen=True, slots=True)
class Pin:
    """Holds one package, and where uv must get it. With no `index` or `file`, uv's own indexes have it."""

    # Such as "rocm[devel]==7.12.0", with the version that the package has once it is installed.
    requirement: str
    index: Index | None = None
    # The URL of the one wheel that may be taken. It may hold a login.
    file: str | None = field(default=None, repr=False)
    # It is installed already and stays, so the user's own source for it may be right.
    is_kept: bool = False

    @property
    def project(self) -> str:
        """Return the package's normalised name."""
        return parse_dependency(self.requirement).project

    @property
    def version(self) -> Version | None:
        """Return the pinned version. An ordinary dependency is recorded without one."""
        return parse_dependency(self.requirement).pin


@dataclass(frozen=True, slots=True, kw_only=True)
class SetRecord:
    """Holds all that is needed to record a set in a pyproject.toml."""

    pins: tuple[Pin, ...]
    # What was asked for, which becomes dependencies: names of pins, and requirements on ordinary packages.
    named: tuple[str, ...]
    # The set's own index, which gets the name `felloe`.
    index: Index | None
    # Those of --extra-index-url.
    extra_indexes: tuple[Index, ...] = ()
    # Ordinary dependencies that this run's index or links have. Few of them need recording.
    offers: tuple[Pin, ...] = ()
    # The interpreter that the set is for, the wheel tags that it takes, and its environment markers.
    python: str
    tags: tuple[str, ...]
    markers: dict[str, str]
