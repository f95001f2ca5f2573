"""Reading a pyproject.toml: which of its entries are the user's, and which are felloe's record of a set."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import SettingsError
from felloe.pytorch.projects import PYTORCH, TORCH_PROJECTS
from felloe.repository import local_path, parse_file_name, redact_text, redact_url
from felloe.requirements import Dependency, MarkerEnvironment, parse_dependency
from felloe.resolve import Rules
from felloe.settings import read_toml


@dataclass(frozen=True, slots=True)
class RecordedIndex:
    """Names an index, or a page or folder of links."""

    # It may hold a login, which is never written into the project.
    url: str = field(repr=False)
    is_flat: bool = False


@dataclass(frozen=True, slots=True)
class Pin:
    """Holds one package, and where uv must get it. With no `index` or `file`, uv's own indexes have it."""

    # Such as "rocm[devel]==7.12.0", with the version that the package has once it is installed.
    requirement: str
    index: RecordedIndex | None = None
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

    @property
    def is_direct(self) -> bool:
        """Return whether uv takes it from one exact file: this pin's, or one that the user has named."""
        return bool(self.file) or not (self.version or self.index)

    @property
    def address(self) -> str:
        """Return the URL of its index or its file, or nothing if it has neither."""
        if self.index is not None:
            return self.index.url
        return self.file or ""


@dataclass(frozen=True, slots=True, kw_only=True)
class SetRecord:
    """Holds all that is needed to record a set in a pyproject.toml."""

    pins: tuple[Pin, ...]
    # What was asked for, which becomes dependencies: names of pins, and requirements on ordinary packages.
    named: tuple[str, ...]
    # The set's own index, which gets the name `felloe`.
    index: RecordedIndex | None
    # Those of --extra-index-url.
    extra_indexes: tuple[RecordedIndex, ...] = ()
    # Ordinary dependencies that this run's index or links have. Few of them need recording.
    offers: tuple[Pin, ...] = ()
    # The interpreter that the set is for, the wheel tags that it takes, and its environment markers.
    python: str
    tags: tuple[str, ...]
    markers: dict[str, str]


# The dependency group, and the index, under which the set is recorded.
GROUP = "felloe"
# Further indexes of the record are felloe-2, felloe-3 and so on.
OWN_INDEX_NAME = re.compile(rf"{GROUP}(-\d+)?")
DEPENDENCIES = "project.dependencies"
OWN_GROUP = f"dependency-groups.{GROUP}"
LIMIT_KEYS = ("constraint-dependencies", "override-dependencies")


@dataclass(frozen=True, slots=True)
class ProjectEntry:
    """Holds one requirement of a pyproject.toml, and where it stands."""

    text: str
    dependency: Dependency
    path: Path
    # Such as "project.optional-dependencies.gpu".
    key: str

    def __str__(self) -> str:
        return f'"{redact_text(self.text, ())}" in {self.key} of {self.path}'

    @property
    def is_limit(self) -> bool:
        """Return whether it only limits a package that something else asks for."""
        return self.key.endswith(LIMIT_KEYS)


@dataclass(frozen=True)
class ProjectFile:
    """Holds a pyproject.toml as it was when it was read."""

    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        """Read the pyproject.toml of a folder."""
        return cls(folder / "pyproject.toml", read_toml(folder / "pyproject.toml"))

    def table(self, *keys: str) -> dict[str, Any]:
        """Return a nested table, which is empty if it is absent."""
        table = self.document
        for key in keys:
            value = table.get(key)
            table = value if isinstance(value, dict) else {}
        return table

    @property
    def has_static_dependencies(self) -> bool:
        """Return whether `project.dependencies` is where its dependencies are listed."""
        return "project" in self.document and "dependencies" not in _list(self.table("project"), "dynamic")

    @cached_property
    def entries(self) -> list[ProjectEntry]:
        """Return the requirements of every list, with felloe's own pins among them."""
        lists = {DEPENDENCIES: _list(self.table("project"), "dependencies")}
        extras = self.table("project", "optional-dependencies")
        for name in extras:
            lists[f"project.optional-dependencies.{name}"] = _list(extras, name)
        groups = self.table("dependency-groups")
        for name in groups:
            lists[f"dependency-groups.{name}"] = _list(groups, name)
        for key in ("dev-dependencies", *LIMIT_KEYS):
            lists[f"tool.uv.{key}"] = _list(self.table("tool", "uv"), key)
        entries = []
        for key, texts in lists.items():
            for text in texts:
                try:
                    entries.append(ProjectEntry(text, parse_dependency(str(text).strip()), self.path, key))
                except ValueError:
                    # A group may hold tables, and what uv makes of the rest is left to uv.
                    if key == DEPENDENCIES:
                        raise SettingsError(
                            f"{self.path} has a requirement that is not valid", "run `uv lock` to see which"
                        ) from None
        return entries

    @cached_property
    def user_entries(self) -> list[ProjectEntry]:
        """Return the requirements that felloe's record does not account for."""
        return [entry for entry in self.entries if entry not in self._own_entries]

    @cached_property
    def own_pins(self) -> dict[str, Pin]:
        """Return the set that an earlier run recorded, by project."""
        pins = {}
        for entry in self._own_entries:
            text = entry.text.partition(";")[0].strip()
            source = self._own_source(entry.dependency) or {}
            index = self.index_named(source["index"]) if "index" in source else None
            file = self.url_of(source["path"]) if "path" in source else source.get("url")
            pins[entry.dependency.project] = Pin(text, index, file)
        return pins

    @cached_property
    def sources(self) -> dict[str, Any]:
        """Return the entries of `[tool.uv.sources]`, by project."""
        return {canonicalize_name(key): value for key, value in self.table("tool", "uv", "sources").items()}

    def has_own_source(self, project: str) -> bool:
        """Return whether the project's entry in `[tool.uv.sources]` was written by felloe."""
        pin = self.own_pins.get(project)
        return pin is not None and (pin.index is not None or pin.file is not None)

    @property
    def indexes(self) -> list[dict[str, Any]]:
        """Return the tables of `[[tool.uv.index]]`."""
        return [each for each in _list(self.table("tool", "uv"), "index") if isinstance(each, dict)]

    def index_named(self, name: object) -> RecordedIndex | None:
        """Return the index that a source refers to."""
        for table in self.indexes:
            if table.get("name") == name and "url" in table:
                return RecordedIndex(self.url_of(table["url"]), table.get("format") == "flat")
        return None

    def is_own_index(self, table: dict[str, Any]) -> bool:
        """Return whether an index was written by felloe, which never writes one without its group."""
        has_own_name = OWN_INDEX_NAME.fullmatch(str(table.get("name"))) is not None
        return has_own_name and table.get("explicit") is True and self.syncs_own_group

    @property
    def syncs_own_group(self) -> bool:
        """Return whether it has the group `felloe` among its default groups, as felloe leaves it."""
        uv = self.table("tool", "uv")
        is_default = uv.get("default-groups") == "all" or GROUP in _list(uv, "default-groups")
        return is_default and GROUP in self.table("dependency-groups")

    def url_of(self, location: object) -> str:
        """Return the URL of an address, or of a path that is relative to the file."""
        text = str(location)
        return text if "://" in text else (self.path.parent / text).resolve().as_uri()

    @cached_property
    def _own_entries(self) -> list[ProjectEntry]:
        """Return what felloe wrote into its group. Whatever else stands there was added by the user."""
        if not self.syncs_own_group:
            return []
        own = []
        for entry in self.entries:
            if entry.key != OWN_GROUP or entry.dependency.url:
                continue
            dependency = entry.dependency
            has_own_source = self._own_source(dependency) is not None
            if dependency.pin is None:
                is_own = has_own_source and not dependency.specifier
            else:
                is_own = has_own_source or self._could_be_in_a_set(dependency)
            if is_own:
                own.append(entry)
        return own

    def _could_be_in_a_set(self, pinned: Dependency) -> bool:
        if pinned.project in TORCH_PROJECTS or self._rules.owner(pinned.project):
            return True
        if pinned.pin is not None and pinned.pin.local:
            return True
        declared = [entry.dependency.project for entry in self.entries if entry.key == DEPENDENCIES]
        return pinned.project in declared

    def is_brought_by_torch(self, project: str) -> bool:
        """Return whether a package is a triton or a part of an SDK, which each torch asks for by itself."""
        return project in PYTORCH.tritons or self._rules.owner(project) is not None

    @cached_property
    def _rules(self) -> Rules:
        return Rules()

    def _own_source(self, dependency: Dependency) -> dict[str, str] | None:
        """Return the source of an entry in felloe's group, if it has the form that felloe writes."""
        source = self.sources.get(dependency.project)
        if not isinstance(source, dict):
            return None
        keys = source.keys() - {"marker"}
        if keys == {"index"}:
            named = [table for table in self.indexes if table.get("name") == source["index"]]
            return source if named and self.is_own_index(named[0]) else None
        # Where the user names a wheel, felloe pins no version, and so the two can be told apart.
        if keys not in ({"url"}, {"path"}) or dependency.pin is None:
            return None
        [key] = keys
        name = parse_file_name(PurePosixPath(unquote(urlsplit(self.url_of(source[key])).path)).name)
        return source if name and name.wheel and dependency.allows(name.version) else None


def marker_holds(marker: str, markers: dict[str, str]) -> bool:
    """Return whether an environment marker, which may be empty, holds for an interpreter."""
    return MarkerEnvironment(markers).evaluate(marker) is True


def is_same_place(first: str, second: str) -> bool:
    """Return whether two URLs name one index or file, whatever their logins and final slashes."""
    if first.startswith("file:") and second.startswith("file:"):
        return local_path(first).resolve() == local_path(second).resolve()
    addresses = {unquote(redact_url(url).partition("#")[0]).rstrip("/") for url in (first, second)}
    return len(addresses) == 1


def _list(table: dict[str, Any], key: str) -> list[Any]:
    value = table.get(key)
    return value if isinstance(value, list) else []
