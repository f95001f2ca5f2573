"""Sorting what the wheel used as it was built: the bundled libraries' files, the machine's and the user's."""

import os
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from felloe.binary.strings import strings_containing
from felloe.bundle.draft import Draft
from felloe.bundle.driver_loaders import driver_loaders
from felloe.bundle.locating import prefix_of
from felloe.bundle.options import parse_globs
from felloe.bundle.source_files import real_path
from felloe.bundle.variables import names_in_python_code
from felloe.bundle.watching.personal import PersonalFolders
from felloe.cleanroom import Access, LoaderRequest, Observation, beyond_the_loader
from felloe.environment import Kind, Package
from felloe.platforms import Node
from felloe.platforms.built_in_paths import (
    BuiltInPaths,
    is_in_standard_place,
    is_shared_folder,
    is_system_command,
    variable_names,
)

# A library may have these built in, and they are still every desktop's own.
_DESKTOP_DATA = ("/usr/share/fonts/", "/usr/share/icons/", "/usr/share/mime/", "/usr/share/X11/")


class Use(NamedTuple):
    """A file or folder of the bundled libraries that the run used."""

    # Its folder leads through no link. In an SDK's wheel, it lies below that wheel's path.
    path: str
    action: str
    # For a library, the name or path that dlopen was given.
    opened_as: str = ""

    @property
    def is_folder(self) -> bool:
        """Whether it is a folder: one that the run listed, or that a variable names."""
        return self.action in ("list", "name")


@dataclass(slots=True)
class Usage:
    """All that the run used from outside the wheel, the interpreter and the platform's libraries."""

    own: list[Use] = field(default_factory=list)
    # These stay out, and the clean room shows them.
    machines: list[str] = field(default_factory=list)
    users: list[str] = field(default_factory=list)
    # What `--exclude` names, and what the others here link to.
    declared: list[str] = field(default_factory=list)
    # Files in a home or settings folder. They stay out, and the clean room hides them.
    private: list[str] = field(default_factory=list)


class Ownership:
    """Judges whose a file is, by the binaries that are bundled so far.

    `in_sdk_wheels` maps the paths at which SDKs' wheels were installed for the run to those in the wheels.
    """

    def __init__(self, draft: Draft, code_texts: Sequence[str], in_sdk_wheels: Mapping[str, str]) -> None:
        self._graph = draft.graph
        self._sources = draft.sources
        self._excluded = parse_globs(draft.options, draft.graph.platform).excluded
        self._add_path = draft.options.add_path
        self._code = "\n".join(code_texts)
        self._in_sdk_wheels = in_sdk_wheels
        self._built_in = BuiltInPaths()
        self._personal = PersonalFolders(draft.sources.sdks.owners)
        self._copies: dict[str, Node] = {node.location: node for node in draft.graph.copies()}
        self._linked = [node for node in draft.graph.copies() if node not in draft.graph.routes]
        entries = draft.graph.plan.entries
        self._python_sources = [entries[path].blob for path in entries if path.endswith(".py")]
        self._own_names = {node.name for node in draft.graph.own()}
        self._supplied = {node.name for node in draft.graph.provided()}
        self._supplied.update(node.binary.soname for node in draft.graph.provided())
        self._loaders = {node.location for node in driver_loaders(draft.graph)}

    def sort(self, observation: Observation, room: str) -> Usage:
        """Return the files of a run in the folder `room`, by whose they are and in the order of their use."""
        accesses = []
        for access in observation.watched.accesses:
            is_outside = access.state == "host" or os.path.normpath(access.path) in self._in_sdk_wheels
            if is_outside and access.action != "write":
                accesses.append(access)
        accesses = beyond_the_loader(observation, accesses)
        # A helper program or a plug-in brings its own built-in paths, so each pass may find more.
        count = -1
        while count != len(self._copies):
            count = len(self._copies)
            usage = Usage()
            self._sort_libraries(observation.requests, room, usage)
            self._sort_files(accesses, usage)

        order: dict[str, int] = {}
        for position, access in enumerate(observation.watched.accesses):
            if access.state != "absent":
                order.setdefault(self._source_of(access.path), position)
        usage.own = sorted(dict.fromkeys(usage.own), key=lambda use: order.get(use.path, 0))
        return usage

    def is_built_in(self, path: str) -> bool:
        """Whether a binary, or the wheel's Python code, holds a path that leads to this one."""
        blobs = [*(node.entry.blob for node in self._holders()), *self._python_sources]
        return any(self._built_in.length_in(blob, path) for blob in blobs)

    def may_take(self, path: str) -> bool:
        """Whether a file lies outside the home and settings folders, or is a package's all the same."""
        prefixes = list(map(prefix_of, self._packages()))
        # A link in a settings folder is a setting, wherever it leads.
        spellings = (self._source_of(path), self._sources.files.location_of(path) or real_path(path))
        return all(self._personal.may_take(spelling, prefixes) for spelling in spellings)

    def _sort_libraries(self, requests: Sequence[LoaderRequest], room: str, usage: Usage) -> None:
        # What the loader found and then gave up, for want of a need or a symbol.
        failed = set()
        for request in requests:
            path = self._source_of(request.path) if request.path.startswith("/") else ""
            name = posixpath.basename(request.name)
            if (request.by_dlopen and not request.has_opened) or request.caller in failed:
                failed.add(request.path)
                continue
            failed.discard(request.path)
            is_from_outside = bool(path) and not path.startswith(f"{room}/")
            if not is_from_outside or self._is_never_bundled(name):
                continue
            if self._excluded.match(name, path):
                usage.declared.append(request.path)
            elif request.by_dlopen and self._is_named_by_code(request.name):
                usage.users.append(request.path)
            elif not self._is_ours(request, path) and request.by_dlopen:
                usage.machines.append(request.path)
            elif not self._is_ours(request, path):
                usage.declared.append(request.path)
            elif request.by_dlopen and not self._may_take_library(path):
                usage.private.append(request.path)
            else:
                self._hold(path)
                if request.by_dlopen:
                    usage.own.append(Use(path, "open", request.name))

    def _may_take_library(self, path: str) -> bool:
        """A library that a variable leads to may have a prefix of its own below the home folder."""
        folders = [*self._add_path, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        is_on_library_path = posixpath.dirname(path) in map(real_path, filter(None, folders))
        return self.may_take(path) or (is_on_library_path and not self._personal.is_setting(path))

    def _is_never_bundled(self, name: str) -> bool:
        catalog = self._graph.catalog
        is_system = self._graph.platform.is_system_library(name)
        return is_system or name in self._supplied or catalog.is_driver(name) or catalog.is_interpreter(name)

    def _is_ours(self, request: LoaderRequest, path: str) -> bool:
        """Whether the wheel, or something that is bundled, asked for a library on its own behalf."""
        if self._graph.catalog.framework(posixpath.basename(path)):
            return False
        if request.is_for_python_code:
            return bool(self._graph.python.mentioning(posixpath.basename(request.name)))
        caller = self._sources.files.location_of(self._source_of(request.caller))
        if caller in self._loaders and request.by_dlopen and is_in_standard_place(path):
            return False
        # The loader's log names a program as it was called.
        programs = {node.name for node in self._copies.values() if node.binary.role == "program"}
        if caller in self._copies or posixpath.basename(request.caller) in self._own_names | programs:
            return True
        # The caller may be a go-between, or may have overwritten its own name in the loader's list.
        return request.by_dlopen and (self._is_in_own_package(path) or self.is_built_in(request.name))

    def _sort_files(self, accesses: Sequence[Access], usage: Usage) -> None:
        listed = {access.path for access in accesses if access.action == "list"}
        # What lies in a folder that holds a library's data is that library's too.
        own_folders: tuple[str, ...] = ()
        for access in accesses:
            path = self._source_of(access.path)
            is_folder = self._sources.files.location_of(path) is None
            if is_folder and self._is_prefix_or_shared(path):
                continue
            if access.action == "look" and (is_folder or posixpath.dirname(access.path) in listed):
                continue
            if self._excluded.match(access.path, path):
                usage.declared.append(access.path)
            elif self._is_named_by_code(access.path):
                usage.users.append(access.path)
            elif self._is_private(access, path):
                usage.private.append(access.path)
            elif self.may_take(path) and (path.startswith(own_folders) or self._belongs(access, path)):
                folder = path if is_folder else posixpath.dirname(path)
                if not self._is_prefix_or_shared(folder) and not is_shared_folder(
                    f"/{posixpath.basename(folder)}"
                ):
                    own_folders = tuple({*own_folders, f"{folder}/"})
                usage.own.append(Use(path, "list" if is_folder else access.action))
                self._hold(path)
            else:
                usage.machines.append(access.path)

    def _is_prefix_or_shared(self, folder: str) -> bool:
        """Whether a folder holds many packages' files. Only those of them that are opened count."""
        is_above_a_library = any(node.location.startswith(f"{folder}/") for node in self._linked)
        return is_above_a_library or is_shared_folder(folder)

    def _is_private(self, access: Access, path: str) -> bool:
        """Whether a file is a setting, or one of the user's that a library reads by itself."""
        if self.may_take(path):
            return False
        is_setting = self._personal.is_setting(real_path(path))
        return is_setting or self._is_led_to(access.path, path, self._holders())

    def _belongs(self, access: Access, path: str) -> bool:
        """Whether a file is of a bundled library's package, or such a library leads to it."""
        if self._is_in_own_package(path):
            return True
        if is_system_command(path) or is_shared_folder(path) or f"{path}/".startswith(_DESKTOP_DATA):
            return False
        holders = self._holders()
        owner = self._sources.sdks.owners.package_of(real_path(path))
        if owner and owner.root == "/" and is_in_standard_place(path):
            # To a library from elsewhere, such as a compiler that looks for gcc, this is the machine's.
            system_copies = [node for node in self._copies.values() if is_in_standard_place(node.location)]
            holders = [*system_copies, *self._graph.own()]
        return self._is_led_to(access.path, path, holders) or self._is_named_near(path)

    def _is_in_own_package(self, path: str) -> bool:
        location = self._sources.files.location_of(path) or path
        owner = self._sources.sdks.owners.package_of(location)
        for package in self._packages():
            is_below = f"{path}/".startswith(f"{package.root}/") and not is_shared_folder(package.root)
            if package.kind is Kind.FOLDER and is_below and owner is None:
                return True
            is_folder = self._sources.files.location_of(path) is None and not is_shared_folder(path)
            if owner is package or (is_folder and any(file.startswith(f"{path}/") for file in package.files)):
                return True
        return False

    def _is_led_to(self, spelled: str, path: str, holders: Sequence[Node]) -> bool:
        """Whether a built-in path, or a variable that one of `holders` reads, leads to a file."""
        blobs = [*(node.entry.blob for node in holders), *self._python_sources]
        if any(self._built_in.length_in(blob, each) for blob in blobs for each in {spelled, path}):
            return True
        names = set(variables_leading_to(spelled))
        if not names:
            return False
        is_read = any(names.intersection(variable_names(node.entry.blob)) for node in holders)
        return is_read or not names.isdisjoint(names_in_python_code(self._graph.plan))

    def _is_named_near(self, path: str) -> bool:
        """Whether a library of the same prefix holds the name of a file or of its folder."""
        folder, name = posixpath.split(path)
        for node in self._copies.values():
            prefix = prefix_of(self._sources.sdks.package_of(node.location))
            if not path.startswith(f"{prefix}/"):
                continue
            words = {name}
            if not is_shared_folder(folder.removeprefix(prefix)):
                words.add("/".join(folder.split("/")[-2:]))
            for text in strings_containing(node.entry.blob, words):
                if any(f"/{word}/" in f"/{text}/" for word in words):
                    return True
        return False

    def _is_named_by_code(self, path: str) -> bool:
        """Whether the code that was given holds a file's path, or that of a folder which is no prefix."""
        for named in _paths_in(self._code):
            is_prefix = any(location.startswith(f"{named}/") for location in self._copies)
            is_users_folder = not is_prefix and not is_shared_folder(named)
            if path == named or (is_users_folder and path.startswith(f"{named}/")):
                return True
        return False

    def _hold(self, path: str) -> None:
        node = self._sources.files.lookup(path)
        if node and node.binary.is_dynamic:
            self._copies.setdefault(node.location, node)

    def _holders(self) -> list[Node]:
        return [*self._copies.values(), *self._graph.own()]

    def _packages(self) -> list[Package]:
        return list(dict.fromkeys(map(self._sources.sdks.package_of, self._copies)))

    def _source_of(self, path: str) -> str:
        folder, name = posixpath.split(path.rstrip("/"))
        resolved = real_path(path) if name in (".", "..") else posixpath.join(real_path(folder or "/"), name)
        return self._in_sdk_wheels.get(resolved, resolved)


def variables_leading_to(path: str) -> dict[str, str]:
    """Return this process's variables that name a path or a folder above it, with that name."""
    leading = {}
    for name, value in os.environ.items():
        for item in value.split(":"):
            item = posixpath.normpath(item)
            if item.startswith("/") and f"{path}/".startswith(f"{item}/") and not is_shared_folder(item):
                leading[name] = item
    return leading


def _paths_in(code: str) -> Iterator[str]:
    for match in re.finditer(r"""["'](/[^"'\n]+)["']""", code):
        yield posixpath.normpath(match[1])
