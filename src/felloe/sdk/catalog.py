"""What the profiles, taken together, say about a library of a given name."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import field

from felloe.binary import System
from felloe.globs import matches_any
from felloe.sdk.profile import Companion, Globs, Profile, VendorWheel, all_profiles
from felloe.settings import Table, convert, read_toml

if TYPE_CHECKING:
    from felloe.requirements import Dependency


class _Runtimes(Table, frozen=True):
    interpreter: Globs = ()
    one_per_process: Globs = ()
    frameworks: dict[str, Globs] = field(default_factory=dict)
    framework_namesakes: tuple[str, ...] = ()
    framework_runtimes: dict[str, Globs] = field(default_factory=dict)
    compiler_runtime: Globs = ()
    comes_with_driver: Globs = ()
    host_coupled: Globs = ()
    may_be_private: tuple[str, ...] = ()


@cache
def _runtimes(system: System) -> _Runtimes:
    table = read_toml(Path(__file__).with_name("runtimes.toml"))
    return convert(table.get(system, {}), _Runtimes, "runtimes.toml")


def unhashed(name: str) -> str:
    """Return the name that a library had before a bundling tool put a hash in it."""
    return re.sub(r"(?:[-.](?:[0-9a-f]{32}|[0-9a-f]{8}))+(?=\.)", "", name.rpartition("/")[2], count=1)


def is_library_name(path: str, *, numbered_only: bool = False) -> bool:
    """Whether a file is named as a shared library or an extension module is, on any system.

    Any words may follow `.so`, as in `libssl.so.1.0.2k`. With `numbered_only`, only numbers may, which
    leaves out files such as `libz.so.1.gz`.
    """
    version = r"\d+" if numbered_only else r"\w+"
    return re.search(rf"\.(?:so(?:\.{version})*|dll|pyd|dylib|wasm)$", path, re.IGNORECASE) is not None


def is_exact(name: str) -> bool:
    """Whether a spelled name is whole. One that ends in `.so` may be completed at run time."""
    return not name.endswith(".so")


class Catalog:
    """The built-in profiles, with a user's own in front. Names may carry a hash."""

    def __init__(self, system: System, own: Iterable[Profile] = ()) -> None:
        self.system = system
        self.profiles = all_profiles(own)
        self._layouts = [profile.platform(system) for profile in self.profiles]
        self._wheels: list[VendorWheel] = []
        for profile in self.profiles:
            self._wheels += profile.wheels
        self._runtimes = _runtimes(system)
        self.owner = cache(self._owner)

    def matches(self, name: str, patterns: Iterable[str]) -> bool:
        """Whether any of the globs matches, as the system compares names."""
        return matches_any(name, patterns, ignore_case=self.system.ignores_case)

    def _owner(self, name: str) -> Profile | None:
        """Return the profile whose SDK has a library of this name, or opens one."""
        for profile in self.profiles:
            layout = profile.platform(self.system)
            globs = [*layout.libraries, *layout.add_ons]
            for companion in layout.companions:
                globs += [companion.library, *companion.opens]
            if self.matches(unhashed(name), globs):
                return profile
        return None

    def is_add_on(self, name: str) -> bool:
        """Whether a library is the vendor's, and is installed apart from the SDK."""
        return any(self.matches(unhashed(name), layout.add_ons) for layout in self._layouts)

    def is_driver(self, name: str) -> bool:
        """Whether a library is part of a GPU driver."""
        return any(self.matches(unhashed(name), layout.driver) for layout in self._layouts)

    def is_stub(self, path: str) -> bool:
        """Whether a file serves only the linker."""
        return any(self.matches(path.lstrip("/"), layout.stubs) for layout in self._layouts)

    def is_interpreter(self, name: str) -> bool:
        """Whether Python's own installation supplies a library."""
        return self.matches(name, self._runtimes.interpreter)

    def is_compiler_runtime(self, name: str) -> bool:
        """Whether most machines have a library, though none is promised to."""
        return self.matches(name, self._runtimes.compiler_runtime)

    def comes_with_driver(self, name: str) -> bool:
        """Whether a library leads to the machine's graphics or compute drivers, whoever the vendor is."""
        return self.matches(name, self._runtimes.comes_with_driver)

    def is_host_coupled(self, name: str) -> bool:
        """Whether a library must match the plug-ins, daemons or kernel of the machine that it runs on."""
        return self.matches(unhashed(name), self._runtimes.host_coupled)

    @property
    def may_be_private(self) -> tuple[str, ...]:
        """The system libraries of which a process can hold a second copy under another name."""
        return self._runtimes.may_be_private

    def framework(self, name: str) -> str | None:
        """Return the project, such as torch, whose own library this is."""
        for project, names in self._runtimes.frameworks.items():
            if name in names or self.matches(unhashed(name), names):
                return project
        return None

    def is_namesake(self, name: str, needed: Iterable[str]) -> bool:
        """Whether a library with these needs only shares a common name with one of a framework's."""
        others = [other for other in needed if other != name]
        is_common = self.matches(unhashed(name), self._runtimes.framework_namesakes)
        return is_common and not any(map(self.framework, others))

    def frameworks_with(self, name: str) -> list[str]:
        """Return the frameworks whose wheels hold this runtime, such as OpenMP's."""
        runtimes = self._runtimes.framework_runtimes
        return [project for project, names in runtimes.items() if self.matches(name, names)]

    def is_framework(self, project: str) -> bool:
        """Whether other projects' extensions link to this project's libraries, as to torch's."""
        return project in self._runtimes.frameworks

    def one_per_process(self, name: str) -> str | None:
        """Return the pattern that all versions of this runtime match, if a process may load only one."""
        patterns: list[str] = []
        for layout in self._layouts:
            patterns += layout.one_per_process
        for pattern in (*patterns, *self._runtimes.one_per_process):
            if self.matches(unhashed(name), [pattern]):
                return pattern
        return None

    def companions(self, *names: str) -> list[Companion]:
        """Return what a library needs at run time. `names` are its file name and its SONAME."""
        plain = {unhashed(name) for name in names if name}
        found = []
        for layout in self._layouts:
            for companion in layout.companions:
                if any(self.matches(name, [companion.library]) for name in plain):
                    found.append(companion)
        return found

    def oldest_driver(self, name: str) -> tuple[Profile, str] | None:
        """Return the oldest driver that a library runs on, with the profile that says so."""
        for profile in self.profiles:
            for pattern, version in profile.platform(self.system).oldest_driver.items():
                if self.matches(unhashed(name), [pattern]):
                    return profile, version
        return None

    def vendor_wheels(self, name: str) -> list[VendorWheel]:
        """Return the vendors' projects that hold a library: one for each SDK release that uses the name."""
        return [wheel for wheel in self._wheels if wheel.folder_of(name, self.system)]

    def installed_by(self, dependency: "Dependency") -> list[VendorWheel]:
        """Return the vendors' projects that a requirement installs, with those that they require."""
        installed = [wheel for wheel in self._wheels if wheel.is_installed_by(dependency)]
        for needer in installed:
            for wheel in self._wheels:
                if wheel.project in needer.requires and wheel not in installed:
                    installed.append(wheel)
        return installed
