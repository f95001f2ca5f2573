"""The releases that a set could be built around, and the tests that rule one out at little cost."""

from bisect import bisect_left
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error, FormatError, SettingsError
from felloe.install.choosing.binaries import suggests_torch
from felloe.install.coverage import check_coverage
from felloe.install.destination import Destination
from felloe.install.request import asked_sdk_version, named_requirements, version_requirements, versions_named
from felloe.install.target import InstallTarget
from felloe.pytorch.labels import Label
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.repository import RemoteIndex
from felloe.requirements import Dependency, Environment, PackageMetadata
from felloe.resolve import Conflict, PackageBuild, Release, ReleaseCatalog, describe_release
from felloe.sdk import Profile
from felloe.spelling import did_you_mean


def chosen_profile(target: InstallTarget) -> Profile | None:
    """Return the SDK that is settled before any index is read. An index that was named has its say."""
    return target.profile if target.request.index_url is None else target.given_profile


def asked_requirements(target: InstallTarget, environment: Environment) -> list[Dependency]:
    """Return the requirements of the request that apply to this interpreter."""
    named = named_requirements(target.request, chosen_profile(target))
    applying = [dependency for dependency in named if environment.needs(dependency)]
    if not applying:
        raise SettingsError(f"no requirement applies to {environment}", "check their markers")
    return applying


class Anchors:
    """Lists the releases to build a set around. `installed_torch` is one that may stay."""

    def __init__(
        self,
        target: InstallTarget,
        environment: Environment,
        catalog: ReleaseCatalog,
        installed_torch: PackageBuild | None,
    ) -> None:
        self._target = target
        self._rules = target.rules
        self._environment = environment
        self._catalog = catalog
        self._installed_torch = installed_torch
        self._chosen = chosen_profile(target)
        self.sdk_version = asked_sdk_version(target.request)
        self.named = asked_requirements(target, environment)
        self.limits = version_requirements(target.request)
        self.project = self._anchor_project()
        # What need not match torch is the installer's to choose, by its own rules.
        self.ordinary = [dependency for dependency in self.named if self._is_ordinary(dependency.project)]
        self.named = [dependency for dependency in self.named if dependency not in self.ordinary]
        self._own = [each for each in (*self.named, *self.limits) if each.project == self.project]

    @cached_property
    def profile(self) -> Profile | None:
        """Return the SDK that was chosen, or else the one that the index has."""
        return self._chosen or self._rules.profiles.get(self._offered_sdk or "")

    @cached_property
    def releases(self) -> list[Release]:
        """Return the releases that are, or may be, built for that SDK, in order of preference."""
        if self.profile:
            return self._built_for(self.profile)
        return [each for each in self._published if _sdk_of(each) == self._offered_sdk]

    @property
    def has_no_labelled_build(self) -> bool:
        """Return whether no release that fits names the SDK, so that one which shows none might still do."""
        return self.profile is None or self.profile.name not in _sdks(self._fitting)

    @property
    def offered_sdks(self) -> set[str]:
        """Return the SDKs that the labels on the index name."""
        return _sdks(self._published)

    def is_asked_for(self, release: Release) -> bool:
        """Return whether the release's version meets the request."""
        label = release.label
        if self.sdk_version and label and label.has_version and not label.is_within(self.sdk_version):
            return False
        return all(dependency.allows(release.version) for dependency in self._own)

    def names_a_nightly(self) -> bool:
        """Return whether a version in the request is that of a nightly."""
        if self.sdk_version and self.sdk_version.is_prerelease:
            return True
        for dependency in (*self.named, *self.limits):
            for version in versions_named(dependency):
                label = self._rules.label(dependency.project, version)
                if (label and label.build.is_prerelease) or version.is_devrelease:
                    return True
                # A vendor's nightly of torch may be 2.10.0a0, but its companions are alphas in any set.
                if not label and version.is_prerelease and dependency.project == self.project:
                    return True
        return False

    def why_empty(self) -> str:
        """Explain why no release is asked for."""
        if not self._published:
            return f"{self.project} is not on the index"
        sdk = self.profile.label if self.profile else "SDK"
        if not self.releases:
            builds = ", ".join(sorted(self._rules.describe(Label(each)) for each in self.offered_sdks))
            return f"the index has {self.project} for {builds}, but not for {sdk}"
        limits = ",".join(str(each.specifier) for each in self._own if each.specifier)
        for_sdk = f" for {sdk} {self.sdk_version}" if self.sdk_version else ""
        return f"the index has no {self.project}{limits}{for_sdk}"

    def nearest_first(self) -> list[Release]:
        """Sort the releases by how far their SDK, and then their version, lies from what was wanted."""
        named = []
        for dependency in self._own:
            named += versions_named(dependency)
        if not named and self._installed_torch and self.project == TORCH:
            named = [self._installed_torch.version]
        wanted_sdk, wanted_version = self.sdk_version, None
        if named:
            wanted_version = Version(named[0].public)
            label = self._rules.label(self.project, named[0])
            if label and wanted_sdk is None:
                wanted_sdk = label.build
        sdks = sorted({release.age[0] for release in self.releases})
        versions = sorted({release.public_version for release in self.releases})

        def distance(release: Release) -> tuple[float, float]:
            sdk_steps = _steps(sdks, wanted_sdk, release.age[0])
            return sdk_steps, _steps(versions, wanted_version, release.public_version)

        return sorted(self.releases, key=distance)

    @cached_property
    def _published(self) -> list[Release]:
        return self._catalog[self.project].releases

    @cached_property
    def _fitting(self) -> list[Release]:
        return [each for each in self._published if each.file_for(self._environment, allow_yanked=True)]

    def _anchor_project(self) -> str:
        """Return the project whose build decides the set: torch, or a backend that is built for an SDK."""
        names = [dependency.project for dependency in self.named]
        if TORCH in names and set(names) <= TORCH_PROJECTS:
            return TORCH
        others = [name for name in names if name not in TORCH_PROJECTS and not self._rules.owner(name)]
        for name in others:
            if self._is_backend(name):
                return name
        if TORCH in names or any(self._catalog[name].is_extension for name in others):
            return TORCH
        needs_torch = any(name in PYTORCH.companions for name in names) or any(map(self._needs_torch, others))
        if any(map(self._follows_installed_torch, others)):
            return TORCH
        if needs_torch and (self._installed_torch or self._catalog[TORCH].releases):
            return TORCH

        def merit(name: str) -> tuple[bool, bool]:
            labels = [each.label for each in self._catalog[name].releases if each.label]
            return not all(map(self._rules.is_host_only, labels)), name in others

        return max(names, key=merit)

    def _is_ordinary(self, project: str) -> bool:
        """Return whether nothing ties a project that was asked for to a build of torch or of an SDK."""
        request = self._target.request
        if project == self.project or project in TORCH_PROJECTS or project in self._rules.pairs.projects:
            return False
        if not request.requirements or self._rules.owner(project) or project in request.versions:
            return False
        if any(canonicalize_name(name) == project for name in request.allow_build):
            return False
        releases = self._catalog[project].releases
        if not releases or any(release.version.local for release in releases):
            return False
        # Whoever names a package and its folder means that one. An installer would prefer any higher version.
        if any(isinstance(release.source, RemoteIndex) and release.source.is_flat for release in releases):
            return False
        return not (self._needs_torch(project) or self._follows_installed_torch(project))

    def _follows_installed_torch(self, project: str) -> bool:
        """Return whether a project may have to fit the installed torch, though it does not require torch."""
        torch = self._installed_torch
        if torch is None:
            return False
        if self._rules.pairs.partners(TORCH, torch.version, project):
            return True
        releases = self._catalog[project].releases
        if torch.label and torch.label.sdk in _sdks(releases):
            return True
        wheels = (file.name.wheel for release in releases for file in release.files)
        return suggests_torch(project) and any(wheel and "any" not in wheel.platforms for wheel in wheels)

    def _is_backend(self, project: str) -> bool:
        labels = [each.label for each in self._catalog[project].releases if each.label]
        return bool(labels) and all(map(self._rules.is_backend_sdk, labels))

    def _needs_torch(self, project: str) -> bool:
        for release in self._catalog[project].releases:
            file = release.file_for(self._environment)
            if file is None:
                continue
            try:
                dependencies = self._environment.dependencies(release.source.metadata(file))
            except FormatError:
                continue
            return any(dependency.project == TORCH for dependency in dependencies)
        # With no release to ask, the error is best given for the set as a whole.
        return self._installed_torch is not None

    @cached_property
    def _offered_sdk(self) -> str | None:
        """Return the SDK to take where none was chosen. A flat page can hold every vendor's builds."""
        asked = [release for release in self._fitting if self.is_asked_for(release)]
        # A plain build is taken from among labelled ones only by its exact version.
        if asked and not _sdks(asked) and any(dependency.pin for dependency in self._own):
            return None
        sdks = _sdks(asked) or _sdks(self._fitting) or _sdks(self._published)
        preferred = [self._target.profile_of(gpu) for gpu in self._target.best_gpus]
        names = [profile.name for profile in preferred if profile]
        if self._installed_torch and self._installed_torch.label:
            names.append(self._installed_torch.label.sdk)
        for name in names:
            if name in sdks:
                return name
        if len(sdks) > 1:
            raise Error(
                f"the index has {self.project} for {', '.join(sorted(sdks))}, and nothing says which to take",
                f"pass --gpu TARGET or --sdk PROFILE, or give the whole version of {self.project}",
            )
        return min(sdks, default=None)

    def _built_for(self, profile: Profile) -> list[Release]:
        own = [release for release in self._published if _sdk_of(release) == profile.name]
        # The requirements of a torch that has no label may yet show it to be for this SDK.
        unlabelled = [release for release in self._published if release.label is None]
        if not self.has_no_labelled_build:
            return [*own, *unlabelled] if self.project == TORCH else own
        takes_plain = self.project == TORCH or profile.install.host_only or not self.offered_sdks
        possible = []
        for release in self._published:
            if release.label is None:
                if takes_plain or release.version.local is not None:
                    possible.append(release)
            elif release.project != TORCH and release.label.sdk not in self._rules.profiles:
                possible.append(release)
        return [*possible, *own]


def _sdk_of(release: Release) -> str | None:
    return release.label.sdk if release.label else None


def _sdks(releases: Iterable[Release]) -> set[str]:
    return {release.label.sdk for release in releases if release.label}


def _steps(ordered: Sequence[Version], wanted: Version | None, version: Version) -> float:
    """Count the published versions that lie between. Of two neighbours, the newer is nearer."""
    if wanted is None:
        return 0
    if not wanted.is_prerelease and version.release[: len(wanted.release)] == wanted.release:
        return 0
    above = bisect_left(ordered, version) - bisect_left(ordered, wanted)
    if version > wanted and wanted not in ordered:
        above += 1
    return abs(above - 0.25)


_HARDWARE_HINT = "name an older SDK with --sdk-version, or pass `--gpu all` to install it regardless"


@dataclass(kw_only=True)
class AnchorScreen:
    """Tests the anchors of one index, newest first. What a newer one showed counts for the older ones."""

    target: InstallTarget
    destination: Destination
    catalog: ReleaseCatalog
    candidates: Anchors
    # The projects that the user named.
    wanted: Sequence[str]
    may_build: Callable[[str], bool]
    # A general index has torch for whatever SDK, so only a build that shows its own will do.
    is_mirror: bool
    # Gets a line for each file whose metadata could not be read.
    unreadable: list[str]
    # A torch with no label has proved to be for another SDK.
    has_other_vendors_torch: bool = False
    _has_unsuitable_torch: bool = False

    def label_conflict(self, anchor: Release, kept: Container[str]) -> Conflict | None:
        """Return what the solver would find too, but only after it had fetched the anchor's metadata."""
        file = anchor.file_for(self.destination.environment)
        if file is None:
            return None
        build = describe_release(
            anchor, file, PackageMetadata(), self.target.rules, self.destination.environment
        )
        for name in self.wanted:
            if name in kept:
                continue
            project = self.catalog[name]
            if not project.releases:
                return self._not_on_index(name)
            if anchor.project != TORCH:
                continue
            label = anchor.label
            if name in PYTORCH.companions and label and label.has_version and not project.built_for(label):
                is_labelled = all(each.label and each.label.has_version for each in project.releases)
                if is_labelled and not anchor.installed:
                    return Conflict(f"the index has no {name} for {self.target.rules.describe(label)}")
            if project.is_extension and not self.may_build(name):
                conflict = self._no_build_for(build, project.releases)
                if conflict:
                    return conflict
        return None

    def _no_build_for(self, torch: PackageBuild, extensions: Sequence[Release]) -> Conflict | None:
        """Refuse a torch for whose version an extension has no build."""
        for release in extensions:
            is_possible = release.torch_label is None or release.torch_label.allows(torch.version)
            if is_possible and release.file_for(
                self.destination.environment, allow_yanked=True, allow_sdist=False
            ):
                return None
        if extensions[0].project in self.target.rules.pairs.projects:
            return None
        return Conflict(f"{extensions[0].project} has no wheel for it", is_extension=True)

    def _not_on_index(self, name: str) -> Conflict:
        hint = "to do without it, name the packages to install"
        if name not in TORCH_PROJECTS:
            published = [each for each in TORCH_PROJECTS if self.catalog[each].releases]
            hint = did_you_mean(name, published, "name a page or folder of its wheels with --find-links")
        return Conflict(f"{name} is not on the index", hint)

    def build_conflict(self, anchor: Release, *, any_version: bool = False) -> Conflict | None:
        """Refuse a torch that is for another SDK, has no code for the GPU or needs a newer driver."""
        file = anchor.file_for(self.destination.environment, allow_yanked=True)
        if anchor.project != TORCH or anchor.installed or file is None:
            return None
        try:
            # A label says enough, and spares a request.
            metadata = PackageMetadata() if anchor.label else anchor.source.metadata(file)
        except FormatError as error:
            self.unreadable.append(f"{anchor} is passed over: {error.message}")
            return Conflict(error.message, "tell the index's owner")
        build = describe_release(anchor, file, metadata, self.target.rules, self.destination.environment)
        if anchor.label is None:
            conflict = self._unlabelled_conflict(build, any_version)
            if conflict:
                return conflict
        problem = check_coverage(self.target, self.destination.system, build).problem
        if problem is None:
            return None
        self._has_unsuitable_torch = True
        sdk = self.target.rules.describe(build.label)
        return Conflict(f"{anchor} is built for {sdk}, so {problem}", _HARDWARE_HINT, is_hardware=True)

    def _unlabelled_conflict(self, torch: PackageBuild, any_version: bool) -> Conflict | None:
        profile, label = self.candidates.profile or self.target.profile, torch.label
        if label is None:
            return None if self._takes_unknown_build(torch) else Conflict(f"{torch} names no SDK")
        sdk = self.target.rules.describe(label)
        # The CPU build on an index that was named is taken with a warning, as a labelled one is.
        is_obeyed = self.candidates.profile is None and self.target.rules.is_host_only(label)
        if profile and label.sdk != profile.name and not is_obeyed:
            self.has_other_vendors_torch = torch.version.local is None
            return Conflict(f"{torch} is built for {sdk}, by its requirements, and not for {profile.label}")
        version = self.candidates.sdk_version
        if version and label.has_version and not any_version and not label.is_within(version):
            return Conflict(f"{torch} is built for {sdk}, by its requirements, and not for version {version}")
        return None

    def _takes_unknown_build(self, torch: PackageBuild) -> bool:
        """Return whether to take a torch that shows no SDK, as those for macOS do."""
        if self.candidates.profile is None:
            return True
        if self.has_other_vendors_torch or self._has_unsuitable_torch:
            return False
        if self.candidates.profile.install.host_only:
            return self.candidates.has_no_labelled_build
        if self.is_mirror or not self.candidates.has_no_labelled_build:
            return False
        return torch.version.local is not None or not self.candidates.offered_sdks
