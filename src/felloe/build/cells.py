"""The cells of a matrix: each torch, SDK and Python that was asked for, and that exists."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

from felloe.build.fetching import Fetcher
from felloe.build.options import BuildOptions
from felloe.build.store import Say, digest, require_linux
from felloe.environment import Interpreter, default_python, find_python, inspect_interpreter
from felloe.errors import Error, SettingsError
from felloe.hardware import Machine, visible_targets
from felloe.install.choosing.indexes import profile_indexes
from felloe.install.sources import PackageSources
from felloe.install.target import InstallTarget
from felloe.pytorch.labels import Label
from felloe.pytorch.projects import TORCH
from felloe.repository import RemoteIndex, UnreachableError, index_address, redact_url
from felloe.requirements import Environment, PackageMetadata, python_order, synthetic_environment
from felloe.resolve import PackageBuild, Release, ReleaseCatalog, Rules, describe_installed, describe_release
from felloe.sdk import Profile, load_profile
from felloe.sdk.targets import GpuRules

_ALL = "all"
_USUAL_SDK = "cuda"
_PYTHON_VERSION = re.compile(r"3\.\d{1,2}t?")
_MOST_LISTED = 12


@dataclass(frozen=True, slots=True, kw_only=True)
class Cell:
    """One torch, for one SDK and one Python."""

    # Such as "2.14.1", "cuda", "13.0" and "3.12". For the CPU, `sdk_version` is empty.
    torch: str
    sdk: str
    sdk_version: str
    python: str
    # The Python of an environment of the user's that has this torch. If it is None, felloe makes one.
    environment: str | None = None

    @property
    def name(self) -> str:
        """The cell as one word, for the name of a file or of a CI job."""
        return f"torch{self.torch}-{self.sdk}{self.sdk_version}-py{self.python}"

    @property
    def sdk_title(self) -> str:
        """The SDK for people, such as "CUDA 13.0"."""
        return f"{load_profile(self.sdk).label} {self.sdk_version}".strip()

    def __str__(self) -> str:
        return f"torch {self.torch}, {self.sdk_title}, Python {self.python}"


@dataclass(frozen=True, slots=True, kw_only=True)
class PlannedCell:
    """A cell, with what it takes to build it and to tell which wheels fit it."""

    cell: Cell
    torch: PackageBuild
    # What an installer would see there.
    target: Environment = field(repr=False)
    # It stands for the very file of torch.
    identity: str
    # A Python of the right version, if the user has named or activated one.
    interpreter: Interpreter | None = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class _Python:
    """One value of `--python`."""

    target: Environment
    interpreter: Interpreter | None

    @cached_property
    def installed(self) -> PlannedCell | None:
        """The cell of the torch that it has installed."""
        package = self.interpreter.packages.get(TORCH) if self.interpreter else None
        if package is None or self.interpreter is None:
            return None
        build = describe_installed(package, Rules(), self.target)
        identity = digest(str(package.dist_info), package.dist_info.stat().st_mtime_ns)
        planned = self.cell_of(build, identity)
        return replace(planned, cell=replace(planned.cell, environment=self.interpreter.executable))

    def own_if_installed(self, planned: PlannedCell) -> PlannedCell:
        """Return a cell in the user's own environment, if that has its torch."""
        own = self.installed
        return own if own is not None and own.cell.name == planned.cell.name else planned

    def cell_of(self, torch: PackageBuild, identity: str) -> PlannedCell:
        """Return the cell of this Python and a build of torch."""
        label = torch.label or Rules().host_label
        assert label is not None
        cell = Cell(
            torch=torch.version.public, sdk=label.sdk, sdk_version=_minor_of(label), python=self.target.python
        )
        return PlannedCell(
            cell=cell, torch=torch, target=self.target, identity=identity, interpreter=self.interpreter
        )


def list_cells(options: BuildOptions | None = None, *, say: Say = lambda line: None) -> list[Cell]:
    """Return the cells that `build_wheels` would build. `say` is told of those that do not exist."""
    return [planned.cell for planned in plan_cells(fetcher_for(options or BuildOptions(), say))]


def fetcher_for(options: BuildOptions, say: Say, *, has_terminal: bool = False) -> Fetcher:
    """Return what fetches for one run of `felloe build`."""
    require_linux("build")
    return Fetcher(
        options=options, python=default_python(may_be_private=True), say=say, has_terminal=has_terminal
    )


def plan_cells(fetcher: Fetcher) -> list[PlannedCell]:
    """Return the cells, the oldest first, since a wheel for an old torch or Python may serve later ones."""
    options = fetcher.options
    assert isinstance(options, BuildOptions)
    active = _python_at(fetcher.python)
    pythons = [_python_named(text, active) for text in _split(options.python, keep_paths=True)] or [active]
    torches = _torch_ranges(options.torch)
    sdk_versions = _split(options.sdk_version)
    for text in sdk_versions:
        _parse_sdk_version(text)

    cells: list[PlannedCell] = []
    absent: list[str] = []
    # Each value that was asked for must have a cell, though not every combination need.
    unmet = {
        *(f"torch {text}" for text in torches),
        *sdk_versions,
        *(python.target.python for python in pythons),
    }
    with closing(PackageSources(fetcher.request(), fetcher.settings)) as sources:
        offers = _Offers(
            fetcher, sources, _asked_profile(options), sdk_versions, has_torch_flag=bool(torches)
        )
        for python, text, sdk_version in product(pythons, torches or [""], sdk_versions or [""]):
            model = python.installed or active.installed
            if text:
                found = offers.cells(python, torches[text], sdk_version, model, each_release=_is_range(text))
            else:
                found = offers.usual_cells(python, sdk_version, model)
            if found:
                unmet -= {f"torch {text}", sdk_version, python.target.python}
                cells += map(python.own_if_installed, found)
            else:
                torch = f"torch {text}".removesuffix(_ALL).strip()
                sdk = f"{offers.profile_for(model).label} {sdk_version}".removesuffix(_ALL).strip()
                absent.append(f"{torch} for {sdk} and Python {python.target.python}")
        if unmet:
            raise offers.refusal(absent, pythons)
    for description in absent:
        fetcher.say(f"there is no {description}")
    distinct = {planned.cell.name: planned for planned in cells}
    return sorted(distinct.values(), key=_order)


def _order(planned: PlannedCell) -> tuple[object, ...]:
    cell = planned.cell
    return Version(cell.torch), Version(cell.sdk_version or "0"), python_order(cell.python)


def _minor_of(label: Label) -> str:
    return ".".join(map(str, label.build.release[:2])) if label.has_version else ""


def _split(values: Iterable[str], *, keep_paths: bool = False) -> list[str]:
    items: list[str] = []
    for value in values:
        is_path = keep_paths and os.path.exists(value)
        items += [value] if is_path else re.split(r"[,;\s]+", re.sub(r"(?<=[<>=])\s+", "", value))
    return list(dict.fromkeys(filter(None, items)))


def _is_range(text: str) -> bool:
    return text == _ALL or text.startswith(("<", ">", "!", "~"))


def _torch_ranges(values: Sequence[str]) -> dict[str, SpecifierSet]:
    """Return each value of `--torch` with the versions that it allows. All the bounds are one range."""
    items = _split(values)
    bounds = [item for item in items if _is_range(item) and item != _ALL]
    ranges = {}
    for text in [*(item for item in items if item not in bounds), *filter(None, [",".join(bounds)])]:
        number = text.removeprefix("==").removesuffix(".*").removesuffix(".x")
        try:
            if _is_range(text):
                ranges[text] = SpecifierSet("" if text == _ALL else text)
            elif len(Version(number).release) < 3:
                ranges[text] = SpecifierSet(f"=={number}.*")
            else:
                ranges[text] = SpecifierSet(f"=={number}")
        except (InvalidSpecifier, InvalidVersion):
            raise SettingsError(
                f"--torch is {text!r}", "write releases such as 2.13,2.14.1, a range such as '>=2.12', or all"
            ) from None
    return ranges


def _parse_sdk_version(text: str) -> Version | None:
    try:
        return None if text == _ALL else Version(text.removesuffix(".*").removesuffix(".x"))
    except InvalidVersion:
        raise SettingsError(
            f"--sdk-version is {text!r}", "write versions such as 12.8,13.0, or all"
        ) from None


def _python_at(executable: str) -> _Python:
    interpreter = inspect_interpreter(executable)
    return _Python(target=Environment.of(interpreter.tags, interpreter.markers), interpreter=interpreter)


def _python_named(text: str, active: _Python) -> _Python:
    if text == active.target.python:
        return active
    if not _PYTHON_VERSION.fullmatch(text):
        if re.fullmatch(r"[\d.]+t?|cp\d+t?", text):
            raise SettingsError(f"--python is {text!r}", "write versions with two numbers, such as 3.12,3.13")
        return _python_at(find_python(text))
    assert active.interpreter is not None
    platforms = {tag.rpartition("-")[2] for tag in active.interpreter.tags} - {"any"}
    return _Python(target=synthetic_environment(text, active.target.platform, platforms), interpreter=None)


def _asked_profile(options: BuildOptions) -> Profile | None:
    """Return the SDK that `--sdk` or `--gpu` names."""
    rules = GpuRules(Rules().profiles.values())
    profiles = {} if options.sdk is None else {options.sdk: load_profile(options.sdk)}
    for target in rules.parse_code(options.gpu, visible_targets):
        vendor = rules.vendor(target)
        if vendor is not None:
            profiles[vendor.name] = vendor
    if len({profile.name for profile in profiles.values()}) > 1:
        raise SettingsError(f"--sdk and --gpu name {' and '.join(profiles)}", "build for one SDK at a time")
    return next(iter(profiles.values()), None)


class _Offers:
    """Lists the builds of torch, from the places that `felloe install` looks in, and in its order."""

    def __init__(
        self,
        fetcher: Fetcher,
        sources: PackageSources,
        profile: Profile | None,
        sdk_versions: list[str],
        *,
        has_torch_flag: bool,
    ) -> None:
        self._fetcher = fetcher
        self._sources = sources
        self._profile = profile
        self._sdk_versions = sdk_versions
        self._asks_for_others = has_torch_flag or bool(sdk_versions)
        self._rules = Rules()
        self._read: list[RemoteIndex] = []

    def profile_for(self, model: PlannedCell | None) -> Profile:
        """Return the SDK to build for, where `model` is the installed torch."""
        if self._profile is not None:
            return self._profile
        # Whoever has the CPU build, and asks for other torches, most likely builds for users who have a GPU.
        if model is None or (self._asks_for_others and not model.cell.sdk_version):
            return self._rules.profiles[_USUAL_SDK]
        return self._rules.profiles.get(model.cell.sdk) or self._rules.profiles[_USUAL_SDK]

    def cells(
        self,
        python: _Python,
        versions: SpecifierSet,
        sdk_version: str,
        model: PlannedCell | None,
        *,
        each_release: bool,
    ) -> list[PlannedCell]:
        """Return the cells of the newest torch among `versions`, or with `each_release` of each one."""
        profile = self.profile_for(model)
        for indexes, is_named in self._rounds(profile):
            self._read += [index for index in indexes if index not in self._read]
            releases = self._releases(indexes, python, versions)
            found = self._newest(releases, python, profile.name, sdk_version, model, each_release)
            if not found and is_named and self._profile is None and not sdk_version:
                # Where nothing names an SDK, a folder or an index that was named has its say.
                sdks = {self._cell_of(release, python).cell.sdk for release in releases}
                if len(sdks) == 1:
                    found = self._newest(releases, python, sdks.pop(), "", model, each_release)
            if found:
                return found
        return []

    def usual_cells(self, python: _Python, sdk_version: str, model: PlannedCell | None) -> list[PlannedCell]:
        """Return the cells where no torch is named: of the installed one, `model`, or else of the newest."""
        own = python.installed
        if (
            own is not None
            and not sdk_version
            and (self._profile is None or self._profile.name == own.cell.sdk)
        ):
            return [own]
        found = []
        if model is not None:
            found = self.cells(
                python, SpecifierSet(f"=={model.cell.torch}"), sdk_version, model, each_release=False
            )
        return found or self.cells(python, SpecifierSet(), sdk_version, model, each_release=False)

    def refusal(self, absent: Sequence[str], pythons: Sequence[_Python]) -> Error:
        """Return the error for values of which no cell exists, with what does."""
        lines = [f"there is no {description}" for description in absent]
        releases = ReleaseCatalog(self._read, self._rules)[TORCH].releases
        stable = [release for release in releases if not release.is_nightly] or releases
        for python in pythons:
            fitting = [release for release in stable if release.file_for(python.target, allow_sdist=False)]
            fitting.sort(key=lambda release: release.version, reverse=True)
            listed = ", ".join(
                list(dict.fromkeys(str(release.version) for release in fitting))[:_MOST_LISTED]
            )
            lines.append(
                f"for Python {python.target.python}, the newest are: {listed}"
                if listed
                else f"for Python {python.target.python} there is no torch"
            )
        lines += [f"looked in {redact_url(index.address)}" for index in self._read]
        return Error(
            "\n  ".join(lines),
            "ask for cells that exist, or name another source with --index-url or --channel",
        )

    def _rounds(self, profile: Profile) -> Iterator[tuple[list[RemoteIndex], bool]]:
        """Yield the indexes to read together, and whether the user named them."""
        sources, options = self._sources, self._fetcher.options
        sources.check_links()
        if options.index_url is not None:
            yield [*sources.set_links, sources.open(index_address(options.index_url))], True
            return
        if sources.set_links:
            yield sources.set_links, True
        if sources.settings.no_index or sources.settings.network.offline:
            return
        if sources.default_mirror and options.channel is None:
            yield [sources.mirrors[sources.default_mirror]], False
        addresses = []
        for version in self._sdk_versions or [_ALL]:
            gpus = options.gpu if profile.install.families else ()
            request = self._fetcher.request(
                sdk=profile, sdk_version=None if version == _ALL else version, gpus=gpus or [_ALL]
            )
            target = InstallTarget(request, Machine(system="linux", gpus=()))
            try:
                addresses += [each.address for each in profile_indexes(target, "linux", self._folders_at)[0]]
            except UnreachableError as error:
                if not self._read:
                    raise
                self._fetcher.say(error.message)
        indexes = [sources.open(address) for address in dict.fromkeys(addresses)]
        sources.prefetch(indexes, [TORCH])
        yield indexes, False

    def _folders_at(self, address: str) -> list[str]:
        root = self._sources.open(address).read_root()
        return list(root.folders) if root else []

    def _releases(
        self, indexes: Sequence[RemoteIndex], python: _Python, versions: SpecifierSet
    ) -> list[Release]:
        """Return the releases among `versions` that have a wheel for a Python, the newest first."""
        allowed = []
        for release in ReleaseCatalog(indexes, self._rules)[TORCH].releases:
            if versions.contains(release.version, prereleases=True) and release.file_for(
                python.target, allow_sdist=False
            ):
                allowed.append(release)
        stable = [release for release in allowed if not (release.is_nightly or release.version.is_prerelease)]
        return sorted(
            stable or allowed, key=lambda release: (release.public_version, release.age), reverse=True
        )

    def _newest(
        self,
        releases: Sequence[Release],
        python: _Python,
        sdk: str,
        sdk_version: str,
        model: PlannedCell | None,
        each_release: bool,
    ) -> list[PlannedCell]:
        asked = _parse_sdk_version(sdk_version) if sdk_version else None
        # For each minor release of torch, its newest patch for each version of the SDK.
        by_series: dict[tuple[int, ...], dict[str, PlannedCell]] = {}
        for release in releases:
            series = release.version.release[:2]
            if by_series and series not in by_series and not each_release:
                break
            planned = self._cell_of(release, python)
            label = planned.torch.label
            if planned.cell.sdk == sdk and (asked is None or (label is not None and label.is_within(asked))):
                by_series.setdefault(series, {}).setdefault(planned.cell.sdk_version, planned)
        cells: list[PlannedCell] = []
        for by_sdk in by_series.values():
            if sdk_version == _ALL:
                cells += by_sdk.values()
            else:
                cells.append(
                    by_sdk.get(model.cell.sdk_version if model else "") or next(iter(by_sdk.values()))
                )
        return cells

    def _cell_of(self, release: Release, python: _Python) -> PlannedCell:
        file = release.file_for(python.target, allow_sdist=False)
        assert file is not None
        # A label says enough, and spares a request.
        metadata = PackageMetadata() if release.label else release.source.metadata(file)
        torch = describe_release(release, file, metadata, self._rules, python.target)
        return python.cell_of(torch, digest(file.name.text, file.digest or redact_url(file.url)))
