"""Writing a set into the text of a pyproject.toml, with its comments and layout left as they are."""

import tomllib
from collections.abc import Callable, Collection, MutableMapping, Sequence
from functools import partial
from itertools import count, pairwise
from typing import Any

import tomlkit
from packaging.utils import canonicalize_name
from tomlkit.exceptions import TOMLKitError

from felloe.errors import SettingsError
from felloe.install.projects.project_file import (
    GROUP,
    OWN_GROUP,
    Pin,
    ProjectEntry,
    ProjectFile,
    RecordedIndex,
    SetRecord,
    is_same_place,
)
from felloe.repository import local_path, redact_url
from felloe.requirements import Dependency, parse_dependency

_Table = MutableMapping[str, Any]


def render_pyproject(
    text: str,
    file: ProjectFile,
    record: SetRecord,
    *,
    outranked: Sequence[ProjectEntry] = (),
    marker: str = "",
    unmarked: Collection[str] = (),
    write_url: Callable[[str], str] = redact_url,
) -> str:
    """Return `text`, which is that of `file`, with the set recorded in it.

    The `outranked` dependencies get the set's versions. A `marker` confines all that is added to the
    machines where it holds, but for the `unmarked` packages. `write_url` gives the form in which a server's
    address is written.
    """
    plain_text = text.replace("\r\n", "\n")
    markers = {pin.project: "" if pin.project in unmarked else marker for pin in record.pins}
    editor_of = partial(_Editor, file=file, record=record, markers=markers, write_url=write_url)
    try:
        # tomlkit misplaces what is added to a table that is dotted or split, so plain data is edited too.
        expected = tomllib.loads(plain_text)
        editor_of(expected).edit(outranked)
        for is_inline in (False, True):
            document = tomlkit.parse(plain_text)
            editor = editor_of(document, is_inline=is_inline)
            editor.edit(outranked)
            edited = tomlkit.dumps(document)
            new_indexes = tomlkit.dumps({"tool": {"uv": {"index": editor.new_indexes}}})
            for candidate in (edited, f"{edited.rstrip()}\n\n{new_indexes}"):
                after = _space_new_tables(candidate, text)
                if _reads_as(after, expected):
                    return after.replace("\n", "\r\n") if "\r\n" in text else after
    except (TOMLKitError, TypeError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot record the set in {file.path}: {error}", "run `uv lock` to see what is wrong in it"
        ) from None
    raise SettingsError(
        f"cannot record the set in {file.path} without changing what else it says",
        "write [tool.uv] under a heading of its own, with its tables next to one another",
    )


def _reads_as(text: str, expected: dict[str, Any]) -> bool:
    try:
        return tomllib.loads(text) == expected
    except tomllib.TOMLDecodeError:
        return False


class _Editor:
    """Makes each part of the edit in a parsed document."""

    def __init__(
        self,
        document: _Table,
        file: ProjectFile,
        record: SetRecord,
        markers: dict[str, str],
        write_url: Callable[[str], str],
        is_inline: bool = False,
    ) -> None:
        self.new_indexes: list[dict[str, object]] = []
        # New tables in [tool.uv] are written inline.
        self._is_inline = is_inline
        self._document = document
        self._file = file
        self._record = record
        self._pins = {pin.project: pin for pin in sorted(record.pins, key=lambda pin: pin.project)}
        self._markers = markers
        self._write_url = write_url

    def edit(self, outranked: Sequence[ProjectEntry]) -> None:
        """Record the set."""
        if self._file.has_static_dependencies:
            self._declare(outranked)
        self._write_group()
        self._add_default_group()
        self._write_sources()
        self._add_extra_indexes()

    def _declare(self, outranked: Sequence[ProjectEntry]) -> None:
        """Make the named packages dependencies, and move the versions that the user has typed anew."""
        project = self._document["project"]
        named = [parse_dependency(text) for text in self._record.named]
        specifiers = {each.project: str(each.specifier) for each in named if each.specifier}
        for name, pin in self._pins.items():
            if pin.version and name not in specifiers:
                specifiers[name] = f"=={pin.version.public}"
        retyped = {entry.text: entry.dependency for entry in outranked}
        for place, text in enumerate(project.get("dependencies", ())):
            old = retyped.get(text)
            if old is not None and old.project in specifiers:
                project["dependencies"][place] = _marked(
                    old.name_with_extras + specifiers[old.project], old.marker
                )
        for wanted in named:
            declared = [parse_dependency(text.strip()) for text in project.get("dependencies", ())]
            if not any(_covers(dependency, wanted) for dependency in declared):
                text = _marked(str(wanted), self._markers.get(wanted.project, ""))
                project.setdefault("dependencies", tomlkit.array()).append(text)

    def _write_group(self) -> None:
        """Pin the whole set, since uv applies a source only to a direct dependency."""
        groups = _subtable(self._document, "dependency-groups")
        if not groups.get(GROUP):
            groups[GROUP] = tomlkit.array().multiline(True)
        group = groups[GROUP]
        of_user = {entry.text for entry in self._file.user_entries if entry.key == OWN_GROUP}
        unwritten = {name: _marked(pin.requirement, self._markers[name]) for name, pin in self._pins.items()}
        if not self._file.has_static_dependencies:
            for text in self._record.named:
                unwritten.setdefault(parse_dependency(text).project, text)
        for place, text in reversed(list(enumerate(group))):
            if not isinstance(text, str) or text in of_user:
                continue
            new_text = unwritten.pop(parse_dependency(text.strip()).project, None)
            if new_text is None:
                del group[place]
            elif new_text != text:
                group[place] = new_text
        for new_text in unwritten.values():
            if new_text not in of_user:
                group.append(new_text)

    def _add_default_group(self) -> None:
        """Have `uv sync` install the group."""
        uv = self._uv_table()
        if "default-groups" not in uv:
            # Naming any group takes away uv's own default, `dev`, and uv refuses a name that has no group.
            groups = self._document["dependency-groups"]
            has_dev = any(canonicalize_name(name) == "dev" for name in groups)
            if not has_dev:
                groups["dev"] = []
            self._uv_table()["default-groups"] = ["dev", GROUP]
        elif uv["default-groups"] != "all" and GROUP not in uv["default-groups"]:
            uv["default-groups"].append(GROUP)

    def _write_sources(self) -> None:
        """Replace felloe's own sources, and write the indexes that they name."""
        with_source = {name: pin for name, pin in self._pins.items() if pin.index or pin.file}
        if with_source:
            _subtable(self._uv_table(), "sources", is_inline=self._is_inline)
        keys: dict[str, str] = {canonicalize_name(key): key for key in self._uv_table().get("sources", ())}
        for name, key in keys.items():
            if name not in with_source and self._file.has_own_source(name):
                del self._uv_table()["sources"][key]
        for name, pin in with_source.items():
            source = self._source_of(pin)
            table, key = self._uv_table()["sources"], keys.get(name, name)
            if table.get(key) != source:
                entry = tomlkit.inline_table()
                entry.update(source)
                table[key] = entry

    def _add_extra_indexes(self) -> None:
        """Add the indexes of `--extra-index-url`, after the user's own."""
        for index in self._record.extra_indexes:
            known = []
            for table in self._indexes():
                # felloe's own serve only the packages that name them.
                if not str(table.get("name")).startswith(GROUP):
                    known.append(self._file.url_of(table.get("url")))
            if not any(is_same_place(url, index.url) for url in known):
                self._append_index(self._index_entry(index))

    def _uv_table(self) -> _Table:
        # It is looked up each time, since tomlkit hands out a copy of a table that is split over the file.
        return _subtable(_subtable(self._document, "tool", is_super=True), "uv")

    def _indexes(self) -> list[_Table]:
        return [*self.new_indexes, *self._uv_table().get("index", ())]

    def _source_of(self, pin: Pin) -> dict[str, str]:
        if pin.index is not None:
            source = {"index": self._write_index(pin.index)}
        else:
            assert pin.file is not None
            source = {"path" if pin.file.startswith("file:") else "url": self._location(pin.file)}
        if self._markers[pin.project]:
            source["marker"] = self._markers[pin.project]
        return source

    def _write_index(self, index: RecordedIndex) -> str:
        """Return the name of felloe's entry for an index, which is added or updated if need be."""
        tables = {str(table.get("name")): table for table in self._indexes()}
        name = GROUP
        if index != self._record.index:
            for number in count(2):
                name = f"{GROUP}-{number}"
                if name not in tables or is_same_place(self._file.url_of(tables[name].get("url")), index.url):
                    break
        entry = {"name": name, **self._index_entry(index), "explicit": True}
        table = tables.get(name)
        if table is None:
            self._append_index(entry)
            return name
        if not index.is_flat and table.get("format") == "flat":
            del table["format"]
        # The user may have put a login into the address.
        has_no_login = self._write_url(index.url) == redact_url(index.url)
        if (
            index.url.startswith("http")
            and has_no_login
            and is_same_place(self._file.url_of(table.get("url")), index.url)
        ):
            del entry["url"]
        for key, value in entry.items():
            if table.get(key) != value:
                table[key] = value
        return name

    def _index_entry(self, index: RecordedIndex) -> dict[str, object]:
        # uv would take a relative path here from the folder that it is run in.
        is_folder = index.url.startswith("file:")
        url = local_path(index.url).as_posix() if is_folder else self._write_url(index.url)
        entry: dict[str, object] = {"url": url}
        if index.is_flat:
            entry["format"] = "flat"
        return entry

    def _append_index(self, entry: dict[str, object]) -> None:
        self.new_indexes.append(entry)
        uv = self._uv_table()
        if "index" not in uv:
            is_inline = self._is_inline or isinstance(uv, tomlkit.items.InlineTable)
            uv["index"] = tomlkit.array() if is_inline else tomlkit.aot()
        indexes = self._uv_table()["index"]
        table = tomlkit.table() if isinstance(indexes, tomlkit.items.AoT) else tomlkit.inline_table()
        table.update(entry)
        indexes.append(table)

    def _location(self, url: str) -> str:
        """Return a server's address, or a path, which is relative if it lies in the project."""
        if not url.startswith("file:"):
            return self._write_url(url)
        path, folder = local_path(url), self._file.path.parent.resolve()
        if path.is_relative_to(folder):
            return path.relative_to(folder).as_posix()
        return path.as_posix()


def _covers(declared: Dependency, wanted: Dependency) -> bool:
    """Return whether a dependency says all that `wanted` does."""
    has_versions = set(wanted.specifier) <= set(declared.specifier)
    return declared.project == wanted.project and wanted.extras <= declared.extras and has_versions


def _marked(requirement: str, marker: str) -> str:
    return f"{requirement}; {marker}" if marker else requirement


def _space_new_tables(text: str, original: str) -> str:
    """Put a blank line before each heading that the edit has left without one."""
    were_adjacent = set(pairwise(original.splitlines()))
    lines: list[str] = []
    for line in text.split("\n"):
        previous = lines[-1] if lines else ""
        is_crowded = line.startswith("[") and previous.strip() and not previous.startswith("#")
        if is_crowded and (previous, line) not in were_adjacent:
            lines.append("")
        lines.append(line)
    return "\n".join(lines)


def _subtable(parent: _Table, key: str, *, is_super: bool = False, is_inline: bool = False) -> _Table:
    if key not in parent:
        is_inline = is_inline or isinstance(parent, tomlkit.items.InlineTable)
        parent[key] = tomlkit.inline_table() if is_inline else tomlkit.table(is_super or None)
    table: _Table = parent[key]
    return table
