"""The commands that give the loader a library: from a wheel, from the system, or by a variable."""

import os
import posixpath
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from felloe.binary import System
from felloe.environment.commands import InstallCommands, shell_line
from felloe.platforms import Edge, Installed, Node, split_path_list
from felloe.sdk import VendorWheel
from felloe.verify.environment.graph import preloaded_names
from felloe.verify.environment.installed_set import InstalledSet
from felloe.wheel import Plan

_LISTED = 4


class Remedy(NamedTuple):
    """What to do about a fault: why, in words, and the commands, if there are any."""

    reason: str
    commands: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.reason}: {' && '.join(self.commands)}" if self.commands else self.reason


class LibraryRemedies:
    """Finds where one environment can get its libraries. Nothing is installed."""

    def __init__(self, installed: InstalledSet, commands: InstallCommands) -> None:
        self._set = installed
        self._graph = installed.graph
        self._commands = commands
        self._system = installed.system_packages

    def supply(self, needs: Sequence[Edge], opened: Sequence[str]) -> Iterator[Remedy]:
        """Yield the commands that install some libraries, and that let the loader find them.

        `needs` are those that binaries link to, and `opened` the names that Python code opens.
        """
        catalog = self._graph.catalog
        of_sdk: dict[str, list[Edge]] = {}
        others = list(opened)
        folders = []
        for edge in needs:
            plan = self._graph.installed(edge.needer).plan if isinstance(edge.needer, Installed) else None
            if edge.target:
                folders.append(edge.target.folder)
            elif plan and catalog.vendor_wheels(edge.name):
                of_sdk.setdefault(plan.name.project, []).append(edge)
            elif plan and self._set.package(plan).installer() == "conda":
                reason = f"install what {plan.name.project} depends on"
                yield Remedy(reason, (self._commands.reinstall(self._set.package(plan)),))
            else:
                others.append(edge.name)
        for project, edges in of_sdk.items():
            remedy, unsearched = self._from_vendor(self._set.plans[project], edges)
            folders += unsearched
            yield remedy
        yield from self._from_system(list(dict.fromkeys(others)))
        if folders:
            yield self._add_folders(list(dict.fromkeys(folders)))

    def _from_vendor(self, plan: Plan, needs: Sequence[Edge]) -> tuple[Remedy, list[str]]:
        """Return the command that installs an SDK's libraries, and their folders that are not searched."""
        catalog = self._graph.catalog
        names = sorted({edge.name for edge in needs})
        extras = self._extras_holding(plan, names)
        brought = [wheel for wheels in extras.values() for wheel in wheels]
        releases = self._releases_in_use(needs) + [wheel.release for wheel in brought]
        requirements = [self.with_extras(plan, sorted(extras))] if extras else []
        folders = []
        for edge in needs:
            holders = catalog.vendor_wheels(edge.name)
            wheel = max(holders, key=lambda wheel: (wheel in brought, releases.count(wheel.release)))
            if wheel not in brought:
                requirements.append(wheel.require or f"{wheel.project}{wheel.versions}")
            folder = f"{self._set.site.packages}/{wheel.folder_of(edge.name, catalog.system)}"
            searched = self._graph.loader.folders(self._graph.as_root(edge.needer))
            if folder not in map(posixpath.normpath, searched):
                folders.append(folder)
        command = self._commands.install(dict.fromkeys(requirements))
        return Remedy(f"install {listed(names)} for {plan.name.project}", (command,)), folders

    def _extras_holding(self, plan: Plan, names: Sequence[str]) -> dict[str, list[VendorWheel]]:
        """Return few of a package's own extras that together install as many of some libraries as any do."""
        extras = self._set.vendor_extras(plan)
        held = {}
        for extra, wheels in extras.items():
            held[extra] = {
                name for name in names for wheel in self._graph.catalog.vendor_wheels(name) if wheel in wheels
            }
        chosen = {}
        covered: set[str] = set()
        for extra in sorted(held, key=lambda extra: -len(held[extra])):
            if held[extra] - covered:
                chosen[extra] = extras[extra]
                covered |= held[extra]
        return chosen

    def _releases_in_use(self, needs: Sequence[Edge]) -> list[str]:
        """Return the SDK's release for each library of the needers that belongs to only one."""
        releases = []
        for needer in {edge.needer for edge in needs}:
            for name in needer.binary.needed:
                wheels: list[VendorWheel] = self._graph.catalog.vendor_wheels(name)
                releases += [wheels[0].release] if len(wheels) == 1 else []
        return releases

    def with_extras(self, plan: Plan, extras: Sequence[str]) -> str:
        """Return the requirement that adds some extras to an installed package."""
        package = self._set.package(plan)
        return f"{package.project}[{','.join(extras)}]=={package.version}"

    def _from_system(self, names: Sequence[str]) -> Iterator[Remedy]:
        catalog = self._graph.catalog
        drivers = list(filter(catalog.is_driver, names))
        if drivers:
            yield Remedy(f"install the GPU's driver, which holds {listed(drivers)}; give a container the GPU")
        rest = [name for name in names if name not in drivers]
        known = [name for name in rest if not catalog.owner(name) and self._system.knows(name)]
        if known:
            yield Remedy(f"install {listed(known)} on this machine", (self._system.install(known),))
        by_holder: dict[str, list[str]] = {}
        for name in rest:
            profile = catalog.owner(name)
            if name not in known:
                by_holder.setdefault(f"the part of {profile.label}" if profile else "the package", []).append(
                    name
                )
        for holder, held in by_holder.items():
            yield Remedy(f"install {holder} that holds {listed(held)}; no command for that is known")

    def _add_folders(self, folders: Sequence[str]) -> Remedy:
        reason = "let the loader find libraries that are off the search path"
        if self._graph.platform.target.system is not System.LINUX:
            return Remedy(f"{reason}: they are in {listed(folders)}")
        return Remedy(reason, (_export("LD_LIBRARY_PATH", [*folders, *_library_path()]),))

    def preload(self, library: Node) -> Remedy:
        """Return the command that makes one copy of a library load before all others."""
        reason = f"let the {library.binary.soname or library.name} that serves all load first"
        return Remedy(reason, (_export("LD_PRELOAD", [library.location, *preloaded_names()]),))

    def without_variable(self, library: Node) -> Remedy | None:
        """Return the command that takes a library off the loader's variables, if one of them leads to it."""
        files = self._graph.loader.files
        name = library.binary.soname or library.name
        preloaded = [path for path in preloaded_names() if files.lookup(path) is not library]
        folders = [folder for folder in _library_path() if files.lookup(f"{folder}/{name}") is not library]
        reason = f"keep the loader from taking {library.location}"
        if preloaded != preloaded_names():
            return Remedy(reason, (_export("LD_PRELOAD", preloaded),))
        if folders != _library_path():
            return Remedy(reason, (_export("LD_LIBRARY_PATH", folders),))
        return None


def _library_path() -> list[str]:
    return split_path_list(os.environ.get("LD_LIBRARY_PATH", ""))


def _export(variable: str, entries: Sequence[str]) -> str:
    if not entries:
        return f"unset {variable}"
    return f"export {variable}={shell_line(':'.join(entries))}"


def listed(names: Sequence[str]) -> str:
    """Return a few names as a sentence has them, with a count in the place of the rest."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) > _LISTED:
        distinct[_LISTED - 1 :] = [f"{len(distinct) - _LISTED + 1} more"]
    *first, last = distinct
    return f"{', '.join(first)} and {last}" if first else last
