"""`--require-sdk`: providers that are made from a profile's table, so that nothing is downloaded."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.binary import HostBinary, stand_in
from felloe.blob import BytesBlob
from felloe.bundle.host_search import HostSearch
from felloe.bundle.providers.candidates import Provider
from felloe.bundle.providers.requirements import RequiredProjects
from felloe.bundle.sdks import Sdks
from felloe.errors import Error
from felloe.platforms import Loaded
from felloe.requirements import versions_since
from felloe.sdk import VendorWheel
from felloe.wheel import Entry, Plan, WheelName


class TableProviders:
    """Collects the vendors' projects that a wheel needs, each with the libraries that are asked of it.

    `is_held` tells the libraries that a real provider has.
    """

    def __init__(
        self,
        plan: Plan,
        search: HostSearch,
        sdks: Sdks,
        required: RequiredProjects,
        is_held: Callable[[str], bool],
    ) -> None:
        self._plan = plan
        self._search = search
        self._sdks = sdks
        self._catalog = sdks.catalog
        self._required = required
        self._is_held = is_held
        self.providers: dict[str, Provider] = {}

    def add(self, name: str, needers: Sequence[Loaded]) -> None:
        """Put a library of the tables, and those that it links to, in the projects that hold them."""
        row, versions = self.choose(name, needers)
        self._add(row, name, needers, versions)

    def choose(self, name: str, needers: Sequence[Loaded]) -> tuple[VendorWheel, SpecifierSet | None]:
        """Return the project that is to supply a library, and its versions if not all will do."""
        copy = None
        if needers:
            copy = self._search.find(name, needers[0])
        rows = self._catalog.vendor_wheels(name)
        release = self._choose_release(name, rows, needers, copy)
        row = next(row for row in rows if row.release == release)
        return row, self._narrowed_versions(row, name, copy)

    def _add(
        self, row: VendorWheel, name: str, needers: Sequence[Loaded], versions: SpecifierSet | None
    ) -> None:
        system = self._catalog.system
        provider = self.providers.get(row.project) or _new_provider(row, self._plan)
        if versions:
            provider = replace(provider, versions=versions)
        needs = {}
        for needed in row.needs:
            for holder in self._catalog.vendor_wheels(needed):
                if holder.release == row.release and needed != name:
                    needs[needed] = holder
        users = [*self._plan.host_binaries().values(), *(needer.binary for needer in needers)]
        binary = stand_in(self._plan.target, name, tuple(needs), users)
        path = f"{row.folder_of(name, system)}/{name}"
        plan = provider.plan.with_entries({path: Entry(BytesBlob(b""), binary=binary, origin=path)})
        self.providers[row.project] = replace(provider, plan=plan)
        for needed, holder in needs.items():
            held = self.providers.get(holder.project)
            is_added = held and f"{holder.folder_of(needed, system)}/{needed}" in held.plan.entries
            if not is_added and not self._is_held(needed):
                self._add(holder, needed, (), None)

    def of_one_release(self, pattern: str, names: list[str], users: Sequence[Loaded]) -> list[str]:
        """Return those of `names`, which a glob has matched, that are of the wheel's release."""
        if not names:
            return []
        rows: list[VendorWheel] = []
        names_by_release: dict[str, list[str]] = {}
        for name in names:
            holders = self._catalog.vendor_wheels(name)
            rows += holders
            for release in {row.release for row in holders}:
                names_by_release.setdefault(release, []).append(name)
        return names_by_release[self._choose_release(pattern, rows, users, None)]

    def _choose_release(
        self, name: str, rows: list[VendorWheel], needers: Sequence[Loaded], copy: Loaded | None
    ) -> str:
        """Return the release that the wheel was built for, among those of the projects that hold `name`."""
        possible = {row.release for row in rows}
        if len(possible) == 1:
            return possible.pop()
        for releases in self._evidence(rows, needers, copy):
            fitting = possible & releases
            if len(fitting) == 1:
                return fitting.pop()
        projects = " and ".join(dict.fromkeys(row.project for row in rows))
        raise Error(
            f"{projects} each hold a {name}, and nothing shows which the wheel was built for",
            "add the right one to the wheel's dependencies, or name the SDK that it was built with by --sdk",
        )

    def _evidence(
        self, rows: list[VendorWheel], needers: Sequence[Loaded], copy: Loaded | None
    ) -> Iterator[set[str]]:
        """Yield the releases that each kind of evidence points to, the best kind first."""
        yield self._releases_required(rows)
        yield self._releases_needed(needer.binary for needer in needers)
        yield self._releases_needed(self._plan.host_binaries().values())
        profile = next(profile for profile in self._catalog.profiles if rows[0] in profile.wheels)
        yield self._releases_required(profile.wheels)

        built_with = [sdk for sdk in self._sdks.flagged if sdk.name == profile.name and not sdk.is_wheel]
        if copy:
            package = self._sdks.package_of(copy.node.location)
            yield {row.release for row in rows if canonicalize_name(row.project) == package.name}
            version = self._version_of(copy)
            if version:
                yield {row.release for row in rows if SpecifierSet(row.versions).contains(version)}
            home = self._sdks.holding(copy.node.location)
            if home:
                built_with.append(home)
        for sdk in (*built_with, *self._sdks.named(profile)):
            yield {(sdk.version() or "").partition(".")[0]}

    def _releases_required(self, rows: Iterable[VendorWheel]) -> set[str]:
        """Return the releases of those projects that the wheel's requirements install."""
        return {row.release for row in rows if self._required.leading_to(row.project)}

    def _releases_needed(self, binaries: Iterable[HostBinary]) -> set[str]:
        """Return the releases of the libraries that `binaries` need, and that only one release has."""
        releases = set()
        for binary in binaries:
            for name in binary.needed:
                rows = self._catalog.vendor_wheels(name)
                if len(rows) == 1:
                    releases.add(rows[0].release)
        return releases

    def _narrowed_versions(self, row: VendorWheel, name: str, copy: Loaded | None) -> SpecifierSet | None:
        """Return the row's versions from this machine's copy on, or None if any of them will do."""
        version = self._version_of(copy) if copy else None
        # A framework pins these projects, and a narrower range could only contradict it.
        if version is None or any(map(self._required.leading_to, row.frameworks)):
            return None
        known = SpecifierSet(row.versions)
        if known.contains(version):
            return versions_since(Version(version), known)

        for other in self._catalog.vendor_wheels(name):
            if SpecifierSet(other.versions).contains(version):
                return None
        major = version.partition(".")[0]
        for bound in known:
            if bound.operator == ">=" and bound.version.partition(".")[0] == major:
                raise Error(
                    f"{name} is {version} here, and the profile knows only {row.project}{row.versions}",
                    "give that project's wheel to --provided-by",
                )
        return None

    def _version_of(self, copy: Loaded) -> str | None:
        """Return a library's own version, by the wheel that holds it or by its full file name."""
        package = self._sdks.owners.package_of(copy.node.location, may_run_tools=False)
        projects = {canonicalize_name(row.project) for row in self._catalog.vendor_wheels(copy.name)}
        if package and package.name in projects:
            match = re.match(r"(\d+(?:\.\d+)+)", package.version)
        else:
            match = re.search(r"\.so\.(\d+(?:\.\d+)+)$", copy.node.name)
        return match[1] if match else None


def _new_provider(row: VendorWheel, beside: Plan) -> Provider:
    name = WheelName(
        distribution=canonicalize_name(row.project).replace("-", "_"),
        version=Version("0"),
        pythons=("py3",),
        abis=("none",),
        platforms=beside.name.platforms,
    )
    return Provider(plan=Plan.new(name), versions=SpecifierSet(row.versions), row=row)
