"""Recording a set in a uv project's pyproject.toml, so that `uv run` and `uv sync` keep it."""

import codecs
import difflib
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from felloe.atomic import replacing
from felloe.errors import Error, SettingsError
from felloe.install.project import GROUP, Project
from felloe.install.solution import Solution
from felloe.repository import RemoteIndex, local_path, parse_dependency, redact_url
from felloe.resolve import SetMember
from felloe.text import read_text

_Table = MutableMapping[str, Any]


@dataclass(frozen=True, slots=True)
class PyprojectEdit:
    """Holds a pyproject.toml before and after the set is recorded in it."""

    path: Path
    before: str
    after: str
    # The packages that uv is told to take from one exact file.
    direct: frozenset[str]

    def diff(self) -> str:
        """Return the change as a unified diff, which is empty if there is none."""
        name = self.path.name
        lines = difflib.unified_diff(
            self.before.splitlines(), self.after.splitlines(), name, name, lineterm=""
        )
        return "\n".join(lines)

    def write(self) -> None:
        """Replace the file, keeping its permissions and any byte order mark."""
        if self.after == self.before:
            return
        path = self.path.resolve()
        has_mark = path.read_bytes().startswith(codecs.BOM_UTF8)
        mode = path.stat().st_mode
        with replacing(path, durable=True) as file:
            file.write(self.after.encode("utf-8-sig" if has_mark else "utf-8"))
        path.chmod(mode)


def plan_pyproject_edit(project: Project, solution: Solution) -> PyprojectEdit:
    """Work out the new pyproject.toml. Only what records the set changes."""
    before = read_text(project.pyproject)
    sources = {}
    for name, member in solution.members.items():
        source = _source_of(member, solution, project.folder)
        if source is not None:
            sources[name] = source
    try:
        document = tomlkit.parse(before.replace("\r\n", "\n"))
        _declare(document["project"], solution)
        earlier = _write_group(document, solution)
        uv = _subtable(_subtable(document, "tool", is_super=True), "uv")
        _add_default_group(uv, document)
        _write_sources(uv, sources, stale={*earlier, *solution.members})
        _write_indexes(uv, solution, project.folder, {"index": GROUP} in sources.values())
        after = _space_new_tables(tomlkit.dumps(document), before)
    except (TOMLKitError, TypeError, AttributeError, ValueError) as error:
        raise SettingsError(
            f"cannot record the set in {project.pyproject}: {error}",
            "run `uv lock` to see what is wrong in it",
        ) from None
    if "\r\n" in before:
        after = after.replace("\n", "\r\n")
    direct = frozenset(name for name, source in sources.items() if "index" not in source)
    return PyprojectEdit(project.pyproject, before, after, direct)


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


def _source_of(member: SetMember, solution: Solution, folder: Path) -> dict[str, str] | None:
    """Return the member's entry in `[tool.uv.sources]`, or None if uv finds it without one."""
    published = solution.published(member)
    if published is None:
        origin = member.file.url
        if origin.endswith(".whl"):
            return _direct_source(origin, folder)
        if member.release.version.local:
            raise Error(
                f"{member.release} is installed, and nothing says where uv could get it again",
                "name its index with --index-url, or pass --upgrade",
            )
        return None
    source = published.release.source
    is_on_own_index = source is solution.index and solution.candidate.mirror is None
    # From an index, uv would look for the version that the metadata gives.
    if source in solution.sources.links or published.metadata.omits_label:
        return _direct_source(published.file.url, folder)
    return {"index": GROUP} if is_on_own_index else None


def _direct_source(url: str, folder: Path) -> dict[str, str]:
    key = "path" if url.startswith("file:") else "url"
    return {key: _location(url, folder)}


def _location(url: str, folder: Path) -> str:
    """Return a URL without credentials, or a path, which is relative if it lies in the project."""
    if not url.startswith("file:"):
        return redact_url(url)
    path = local_path(url)
    if path.is_relative_to(folder.resolve()):
        return path.relative_to(folder.resolve()).as_posix()
    return path.as_posix()


def _declare(project: _Table, solution: Solution) -> None:
    """Make the named packages dependencies, and move any version there that the set does not meet."""
    if "dependencies" in project.get("dynamic", ()):
        return
    entries = project.setdefault("dependencies", tomlkit.array())
    declared = set()
    for place, text in enumerate(entries):
        dependency = parse_dependency(str(text))
        member = solution.members.get(dependency.project)
        declared.add(dependency.project)
        if member is None or not solution.destination.environment.needs(dependency):
            continue
        if dependency.url or not dependency.allows(member.release.version):
            marker = f"; {dependency.marker}" if dependency.marker else ""
            entries[place] = f"{dependency.name_with_extras}=={member.release.version.public}{marker}"
    for name in solution.named:
        if name in solution.members and name not in declared:
            entries.append(name)


def _write_group(document: _Table, solution: Solution) -> list[str]:
    """Pin the whole set, since uv applies a source only to a direct dependency. Return the earlier set."""
    groups = _subtable(document, "dependency-groups")
    earlier = [str(text) for text in groups.get(GROUP, ()) if isinstance(text, str)]
    pins = [solution.members[name].installed_pin for name in sorted(solution.members)]
    if pins != earlier:
        array = tomlkit.array()
        array.extend(pins)
        groups[GROUP] = array.multiline(True)
    return [parse_dependency(text).project for text in earlier]


def _add_default_group(uv: _Table, document: _Table) -> None:
    if "default-groups" not in uv:
        # Naming any group takes away uv's own default, `dev`, and uv refuses a name that has no group.
        groups = document["dependency-groups"]
        if "dev" not in groups and "dev-dependencies" not in uv:
            groups["dev"] = []
        uv["default-groups"] = ["dev", GROUP]
    elif uv["default-groups"] != "all" and GROUP not in uv["default-groups"]:
        uv["default-groups"].append(GROUP)


def _write_sources(uv: _Table, sources: Mapping[str, dict[str, str]], stale: set[str]) -> None:
    if not sources and "sources" not in uv:
        return
    table = _subtable(uv, "sources")
    keys = {parse_dependency(key).project: key for key in table}
    for name in stale - sources.keys():
        if name in keys:
            del table[keys[name]]
    for name, source in sorted(sources.items()):
        key = keys.get(name, name)
        if table.get(key) != source:
            entry = tomlkit.inline_table()
            entry.update(source)
            table[key] = entry


def _write_indexes(uv: _Table, solution: Solution, folder: Path, uses_own_index: bool) -> None:
    if uses_own_index and solution.index is not None:
        entry = {"name": GROUP, **_index_entry(solution.index, folder), "explicit": True}
        own = [index for index in uv.get("index", ()) if index.get("name") == GROUP]
        if not own:
            _append_index(uv, entry)
        elif own[0] != entry:
            own[0].pop("format", None)
            own[0].update(entry)
    for index in solution.sources.extra_indexes:
        entry = _index_entry(index, folder)
        known = [str(each.get("url")).rstrip("/") for each in uv.get("index", ())]
        if str(entry["url"]).rstrip("/") not in known:
            _append_index(uv, entry)


def _index_entry(index: RemoteIndex, folder: Path) -> dict[str, object]:
    entry: dict[str, object] = {"url": _location(index.address, folder)}
    if index.is_flat:
        entry["format"] = "flat"
    return entry


def _append_index(uv: _Table, entry: Mapping[str, object]) -> None:
    indexes = uv.setdefault("index", tomlkit.aot())
    table = tomlkit.table() if isinstance(indexes, tomlkit.items.AoT) else tomlkit.inline_table()
    table.update(entry)
    indexes.append(table)


def _subtable(parent: _Table, key: str, *, is_super: bool = False) -> _Table:
    if key not in parent:
        is_inline = isinstance(parent, tomlkit.items.InlineTable)
        parent[key] = tomlkit.inline_table() if is_inline else tomlkit.table(is_super or None)
    table: _Table = parent[key]
    return table
