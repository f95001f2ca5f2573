"""Fitting a set to a uv project: obeying the user's entries, and borrowing what its indexes lack."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import tomlkit

from felloe.errors import Error
from felloe.install.projects.project import Project, is_outranked
from felloe.install.projects.project_file import (
    DEPENDENCIES,
    GROUP,
    OWN_GROUP,
    Pin,
    ProjectEntry,
    ProjectFile,
    SetRecord,
    is_same_place,
    marker_holds,
)
from felloe.install.projects.uv_trial import run_uv
from felloe.install.request import Request
from felloe.pytorch.projects import TORCH_PROJECTS
from felloe.repository import redact_text, redact_url
from felloe.requirements import Dependency, parse_dependency
from felloe.settings import read_toml


def fit_record(
    project: Project, record: SetRecord, typed: list[Dependency]
) -> tuple[SetRecord, list[ProjectEntry]]:
    """Return the record without the sources that the user has given, and the requirements to rewrite.

    Raises an error that shows the entry, where one of the user's cannot stand beside the set.
    """
    _check_group(project.file)
    entries = project.user_entries()
    pins, outranked = [], []
    for pin in record.pins:
        has_url = False
        for entry in entries:
            dependency = entry.dependency
            if dependency.project != pin.project or not marker_holds(dependency.marker, record.markers):
                continue
            is_own_dependency = entry.key == DEPENDENCIES and entry.path == project.pyproject
            if _agrees(dependency, pin):
                has_url = has_url or dependency.url is not None
            elif is_own_dependency and is_outranked(dependency, typed):
                outranked.append(entry)
            else:
                raise Error(
                    f"{pin.requirement} cannot be recorded beside {entry}",
                    "change or remove that entry, or ask for a set that meets it",
                )
        pins.append(_without_version(pin) if has_url else _fit_source(project, pin, record.markers))
    # What the user keeps in an extra or a group becomes a plain dependency only if it is typed.
    optional = {entry.dependency.project for entry in project.file.user_entries if not entry.is_limit}
    optional -= {dependency.project for dependency in typed}
    named = tuple(text for text in record.named if parse_dependency(text).project not in optional)
    ordinary = {parse_dependency(text).project for text in named} - {pin.project for pin in pins}
    for entry in project.file.entries:
        dependency = entry.dependency
        is_asked_for = entry.key == DEPENDENCIES and dependency.project in ordinary
        if (
            is_asked_for
            and marker_holds(dependency.marker, record.markers)
            and is_outranked(dependency, typed)
        ):
            outranked.append(entry)
    return replace(record, pins=tuple(pins), named=named), outranked


def has_user_source(project: Project, name: str) -> bool:
    """Return whether the user has said where a package comes from."""
    has_url = any(each.dependency.project == name and each.dependency.url for each in project.user_entries())
    return has_url or _file_with_source(project, name) is not None


def check_indexes(project: Project, record: SetRecord) -> None:
    """Stop if the index called `felloe` must be given another address, and it is not felloe's to change."""
    file = project.file
    if record.index is None or all(pin.index != record.index for pin in record.pins):
        return
    for table in file.indexes:
        if table.get("name") != GROUP:
            continue
        address = redact_url(str(table.get("url")))
        if table.get("explicit") is True and is_same_place(file.url_of(table.get("url")), record.index.url):
            continue
        if not file.is_own_index(table):
            raise Error(
                f"{file.path} has an index of its own that is called {GROUP}: {address}",
                "rename that index, since the set is recorded under this name",
            )
        for name, source in file.sources.items():
            uses_index = any(choice.get("index") == GROUP for choice in _choices(source))
            if uses_index and not file.has_own_source(name):
                raise Error(
                    f"{file.path} takes {name} from the index {GROUP}, which would no longer be {address}",
                    f"give {name} an index of another name",
                )


def _check_group(file: ProjectFile) -> None:
    entries = file.table("dependency-groups").get(GROUP)
    if entries and not file.syncs_own_group:
        raise Error(
            f"{file.path} has a group of its own where the set would go: {OWN_GROUP} = {_show(entries)}",
            f"rename that group, or if felloe wrote it, put {GROUP} back into tool.uv.default-groups",
        )


def _agrees(dependency: Dependency, pin: Pin) -> bool:
    if dependency.url:
        return pin.is_kept or (pin.file is not None and is_same_place(dependency.url, pin.file))
    return pin.version is None or dependency.allows(pin.version)


def _without_version(pin: Pin) -> Pin:
    """Return the entry for a package whose file the user has named. That settles its version."""
    return Pin(parse_dependency(pin.requirement).name_with_extras)


def _file_with_source(project: Project, name: str) -> ProjectFile | None:
    """Return the file whose source for a package is in force, unless that is this project's own record."""
    if name in project.file.sources:
        return None if project.file.has_own_source(name) else project.file
    return project.root if name in project.root.sources else None


def _fit_source(project: Project, pin: Pin, markers: dict[str, str]) -> Pin:
    file = _file_with_source(project, pin.project)
    if file is None:
        return pin if pin.index or pin.file else _fit_unsourced(project.file, pin)
    source = file.sources[pin.project]
    shown = (
        f"{file.path} says where {pin.project} comes from: tool.uv.sources.{pin.project} = {_show(source)}"
    )
    if any("extra" in choice or "group" in choice for choice in _choices(source)):
        raise Error(
            f"{shown}\n  one recorded set would take the place of that choice",
            "install with `uv sync --extra NAME` or `--group NAME`, and run `felloe install --check`;"
            " or remove that entry, and felloe chooses",
        )
    applying = [choice for choice in _choices(source) if marker_holds(str(choice.get("marker", "")), markers)]
    choice = applying[0] if applying else {}
    index = file.index_named(choice["index"]) if "index" in choice else None
    location = choice.get("url", choice.get("path"))
    if index is not None:
        is_same = pin.index is not None and is_same_place(index.url, pin.index.url)
        way = f"pass --index-url {redact_url(index.url)}"
    elif location is not None:
        is_same = pin.file is not None and is_same_place(file.url_of(location), pin.file)
        way = f"pass --find-links {redact_url(file.url_of(location))}"
    else:
        is_same = not choice and pin.index is None and pin.file is None
        way = "install it with `uv sync`"
    # What stays installed may well be from there. uv is asked afterwards which version it would take.
    if is_same or pin.is_kept:
        return Pin(pin.requirement) if index or not choice else _without_version(pin)
    origin = pin.index.url if pin.index else pin.file or "the default index"
    raise Error(
        f"{shown}\n  but the set's {pin.requirement} is from {redact_url(origin)}",
        f"to keep to that entry, {way}; or remove it, and felloe writes its own",
    )


def _fit_unsourced(file: ProjectFile, pin: Pin) -> Pin:
    """Return a pin that this run has found no source for, unless uv would then take another package."""
    earlier = file.own_pins.get(pin.project)
    if earlier is not None and pin.is_kept and earlier.version == pin.version:
        return replace(pin, index=earlier.index, file=earlier.file)
    if pin.is_kept and pin.version and pin.version.local:
        raise Error(
            f"{pin.requirement} is installed, and nothing says where uv could get it again",
            "name its index with --index-url, or pass --upgrade",
        )
    is_public = pin.project in TORCH_PROJECTS or file.is_brought_by_torch(pin.project)
    if earlier is not None and file.has_own_source(pin.project) and not is_public:
        origin = earlier.index.url if earlier.index else earlier.file or ""
        raise Error(
            f"{file.path} takes {pin.project} from {redact_url(origin)}, and this run from the default index",
            f"name its index or its links again, or remove {pin.project} from tool.uv.sources",
        )
    return pin


def _choices(source: object) -> list[dict[str, Any]]:
    """Return the tables of a source, which is one table or a list of them."""
    listed = source if isinstance(source, list) else [source]
    return [each for each in listed if isinstance(each, dict)]


def _show(value: object) -> str:
    """Return a value as one line of TOML, without credentials."""
    holder = tomlkit.array()
    holder.append(value)
    return redact_text(holder.as_string()[1:-1], ())


_AT_ONCE = 8
# What uv says of an index that refused a login. The package may well be there.
_REFUSED = re.compile(r"\b40[13] (Unauthorized|Forbidden)")


def borrowed_pins(project: Project, record: SetRecord, request: Request) -> list[Pin]:
    """Return the offers that the project's indexes lack, and those that an earlier run has recorded.

    felloe's index is explicit, so uv looks for ordinary dependencies in the project's own indexes. There a
    private package may be absent, or its name may be a stranger's.
    """
    members = {pin.project for pin in record.pins}
    borrowed = {}
    for name, pin in project.file.own_pins.items():
        if name not in members and (pin.file or (pin.index and not pin.version)):
            borrowed[name] = pin
    in_doubt = []
    for offer in record.offers:
        if offer.project in borrowed:
            borrowed[offer.project] = offer
        elif offer.project not in members and not has_user_source(project, offer.project):
            in_doubt.append(offer)
    lacks = partial(_lacks, project, record, _typed_places(record, request), _in_use(project))
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for offer, is_lacking in zip(in_doubt, pool.map(lacks, in_doubt), strict=True):
            if is_lacking:
                borrowed[offer.project] = offer
    return list(borrowed.values())


def _lacks(project: Project, record: SetRecord, places: dict[str, str], in_use: set[str], offer: Pin) -> bool:
    """Return whether the project's indexes lack the version that uv takes, given the typed addresses too.

    A vendor's copy of a public package has a version that they have.
    """
    resolve = partial(
        run_uv,
        ["pip", "compile", "-", "--no-deps", "--only-binary", offer.project, "--python", record.python],
        project.folder,
    )
    wanted = offer.project if offer.project in in_use else offer.requirement
    if offer.project not in in_use and offer.file is None:
        succeeded, output = resolve(variables=places, text=wanted)
        taken = re.search(rf"^{re.escape(offer.project)}==\S+", output, re.MULTILINE)
        if succeeded and taken:
            wanted = taken[0]
    succeeded, output = resolve(variables={}, text=wanted)
    return not succeeded and "No solution found" in output and not _REFUSED.search(output)


def _typed_places(record: SetRecord, request: Request) -> dict[str, str]:
    """Return the variables that tell uv of the addresses that were typed. Unlike flags, they hide a login."""
    links = [offer.index.url for offer in record.offers if offer.index and offer.index.is_flat]
    extra_indexes = [index.url for index in record.extra_indexes if not index.is_flat]
    variables = {}
    for name, urls, separator in (("UV_FIND_LINKS", links, ","), ("UV_EXTRA_INDEX_URL", extra_indexes, " ")):
        if urls:
            listed = [*dict.fromkeys(url.replace(",", "%2C") for url in urls), os.environ.get(name)]
            variables[name] = separator.join(filter(None, listed))
    if request.index_url is not None and record.index is not None and not record.index.is_flat:
        variables["UV_DEFAULT_INDEX"] = record.index.url
    return variables


def _in_use(project: Project) -> set[str]:
    """Return the packages that the project takes from its own indexes already, in whatever version."""
    names = {entry.dependency.project for entry in project.user_entries()}
    lock = project.root.path.with_name("uv.lock")
    if lock.is_file():
        names.update(package.get("name") for package in read_toml(lock).get("package", ()))
    return names
