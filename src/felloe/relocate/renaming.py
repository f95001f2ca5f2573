"""Taking the version suffix off libraries' file names, and moving them up into one folder."""

import posixpath
import re
from collections.abc import Iterator, Sequence

from felloe.binary import Elf
from felloe.binary.strings import strings_containing
from felloe.errors import Error
from felloe.findings import Finding
from felloe.globs import Patterns
from felloe.platforms.linux.platform_tag import system_policy
from felloe.platforms.linux.search import Loaded, Loader
from felloe.platforms.site import Site
from felloe.wheel import Entry, Plan

# A larger file is searched for names only while some renamed library has nothing else to load it.
_ALWAYS_SEARCHED = 32 << 20


class Renaming:
    """SONAMEs stay, so that a `dlopen` of the versioned name finds the copy that is loaded."""

    def __init__(self, plan: Plan, unversion: Sequence[str], flatten: Sequence[str]) -> None:
        self._unversion = Patterns("--unversion", unversion)
        self._flatten = {
            folder.rstrip("/"): Patterns("--flatten", [f"{folder.rstrip('/')}/**"]) for folder in flatten
        }
        self.patterns = [self._unversion, *self._flatten.values()]
        # From each name that a renamed library was known by to its new file name.
        self.names: dict[str, str] = {}
        # From each SONAME that is no longer a file's name to that library's path.
        self._by_soname: dict[str, str] = {}
        self._before, self._site = plan, Site([plan])
        self._renamed: set[str] = set()
        self.plan = self._moved(plan)
        # For a file that opens a renamed library by its SONAME, the libraries that it must load first.
        self.preloads: dict[str, list[str]] = {}
        self.plan = self.plan.noting(list(self._find_openers()))

    def names_for(self, path: str, *, is_redirected: bool) -> dict[str, str]:
        """The new names for one file, less those that meant another library to it.

        A file that `is_redirected` by a new search path is meant to use the wheel's copy of a system library.
        """
        location = self._site.locate(self._before, self.plan.entries[path].origin or path)
        if location not in self._site.binaries:
            return self.names
        needer, names = Loaded(location, location, self._site.binaries[location][1]), dict(self.names)
        for name in names.keys() & needer.binary.needed:
            found = Loader(lookup=self._site.lookup).find(name, needer)
            is_other = found and self._site.binaries[found.key][0].path not in self._renamed
            is_system = not (found or is_redirected) and system_policy(self._before).provides(name)
            if is_other or is_system:
                del names[name]
        return names

    def _destination(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        tops = [top for top, inside in self._flatten.items() if inside.match(path)]
        if self._unversion.match(path):
            name = re.sub(r"(?<=\.so)(?:\.\d[^.]*)+$", "", name)
        elif not tops:
            return None
        return posixpath.join("/".join(path.split("/")[: tops[0].count("/") + 1]) if tops else folder, name)

    def _moved(self, plan: Plan) -> Plan:
        libraries = {
            path: binary
            for path, binary in plan.host_elf_files().items()
            if ".so" in posixpath.basename(path)
        }
        moves = {path: new for path in libraries if (new := self._destination(path))}
        self._renamed.update(moves)
        placed: dict[str, tuple[str, Entry]] = {
            path: (path, entry) for path, entry in plan.entries.items() if path not in moves
        }
        # An alias that stood for a link gives way to the library itself.
        for path in sorted(moves, key=lambda path: libraries[path].is_alias):
            new, entry, binary = moves[path], plan.entries[path], libraries[path]
            other_path, other = placed.setdefault(new, (path, entry))
            if other is not entry and not binary.is_alias and other.blob.sha256() != entry.blob.sha256():
                raise Error(
                    f"{other_path} and {path} differ, and both would become {new}",
                    "remove one of them from the wheel",
                )
            for name in {posixpath.basename(path), binary.soname} - {"", posixpath.basename(new)}:
                self.names[name] = posixpath.basename(new)
            if binary.soname in self.names:
                self._by_soname[binary.soname] = new
        return plan.changing({path: entry for path, (_, entry) in placed.items()}, removed=moves)

    def _find_openers(self) -> Iterator[Finding]:
        binaries = self.plan.host_elf_files()
        by_name = {posixpath.basename(path): path for path in binaries}
        needs = {
            path: {by_name[new] for name in binary.needed if (new := self.names.get(name, name)) in by_name}
            for path, binary in binaries.items()
        }
        unloaded = set(self._by_soname.values()).difference(*needs.values())
        openers = [path for path, binary in binaries.items() if binary.opens_libraries and self._by_soname]
        for path in sorted(openers, key=lambda path: self.plan.entries[path].blob.size):
            entry = self.plan.entries[path]
            is_pressing = any(self.plan.entries[other].origin != other for other in unloaded)
            if entry.blob.size <= _ALWAYS_SEARCHED or is_pressing:
                self._add_preloads(path, entry, needs)
                unloaded.difference_update(self.preloads.get(path, ()))
        for soname, path in self._by_soname.items():
            if path in unloaded and self.plan.entries[path].origin != path:
                message = f"nothing in the wheel loads it, so code that opens {soname} will no longer find it"
                yield Finding(
                    "companion-renamed",
                    "warning",
                    path,
                    message,
                    "open it by its path, or narrow --unversion",
                )

    def _add_preloads(self, path: str, entry: Entry, needs: dict[str, set[str]]) -> None:
        assert isinstance(entry.binary, Elf)
        loaded, pending = set[str](), [path]
        while pending:
            loaded.add(current := pending.pop())
            pending += needs[current] - loaded
        # A name that is completed at run time shows only as its stem.
        stems = {
            soname: soname.partition(".so")[0] + ".so."
            for soname, other in self._by_soname.items()
            if other not in loaded
        }
        spelled = (
            {posixpath.basename(text) for text in strings_containing(entry.blob, (".so.",))}
            if stems
            else set()
        )
        for soname, stem in stems.items():
            if soname in spelled or any(text == stem or text.startswith(f"{stem}%") for text in spelled):
                self.preloads.setdefault(path, []).append(self._by_soname[soname])
