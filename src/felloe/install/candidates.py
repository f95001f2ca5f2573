"""The releases that could anchor a set on one index: those of one project, built for one SDK."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence

from packaging.version import Version

from felloe.errors import Error, SettingsError
from felloe.install.request import asked_sdk_version, named_requirements, version_requirements, versions_named
from felloe.install.target import InstallTarget
from felloe.resolve.catalog import Release, ReleaseCatalog
from felloe.resolve.environment import Environment
from felloe.resolve.labels import Label
from felloe.resolve.rules import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.sdk import Profile


class Candidates:
    def __init__(self, aim: InstallTarget, environment: Environment, catalog: ReleaseCatalog) -> None:
        self._aim = aim
        self._rules = aim.rules
        self._environment = environment
        self._catalog = catalog
        request = aim.request
        # Without an address, a profile has brought the user here, and its SDK is as good as chosen.
        chosen = aim.given_profile if request.index_url is not None else aim.profile
        self.sdk_version = asked_sdk_version(request)
        self.named = [each for each in named_requirements(request, chosen) if environment.needs(each)]
        if not self.named:
            raise SettingsError(f"no requirement applies to {environment}", "check their markers")
        self.limits = version_requirements(request)
        self.project = self._anchor_project()
        self._own = [each for each in (*self.named, *self.limits) if each.project == self.project]
        self._published = catalog[self.project].releases
        self._fitting = [each for each in self._published if each.file_for(environment, allow_yanked=True)]
        self.releases = self._built_for(chosen) if chosen else self._of_one_sdk()
        self.profile = chosen or self._rules.profiles.get(min(_sdks(self.releases), default=""))

    def is_asked_for(self, release: Release) -> bool:
        label = release.label
        if self.sdk_version and label and label.has_version and not label.is_within(self.sdk_version):
            return False
        return all(each.allows(release.version) for each in self._own)

    def names_a_nightly(self) -> bool:
        if self.sdk_version and self.sdk_version.is_prerelease:
            return True
        for dependency in (*self.named, *self.limits):
            for version in versions_named(dependency):
                label = self._rules.label(dependency.project, version)
                if (label and label.build.is_prerelease) or version.is_devrelease:
                    return True
                # 2.10.0a0 is what AMD calls a nightly of torch, but its companions are alphas in any set.
                if not label and version.is_prerelease and dependency.project == self.project:
                    return True
        return False

    def why_empty(self) -> str:
        """Why no release is asked for."""
        if not self._published:
            return f"{self.project} is not on the index"
        sdk = self.profile.label if self.profile else "SDK"
        if not self.releases:
            builds = ", ".join(sorted(self._rules.describe(Label(each)) for each in _sdks(self._published)))
            return f"the index has {self.project} for {builds}, but not for {sdk}"
        limits = ",".join(str(each.specifier) for each in self._own if each.specifier)
        return f"the index has no {self.project}{limits}" + (
            f" for {sdk} {self.sdk_version}" if self.sdk_version else ""
        )

    def nearest_first(self) -> list[Release]:
        """By how far each release's SDK, and then its version, lies from what was asked for."""
        named = next((version for each in self._own for version in versions_named(each)), None)
        label = self._rules.label(self.project, named) if named else None
        asked = self.sdk_version or (label.build if label else None), Version(named.public) if named else None
        sdks, versions = (
            sorted({each.age[0] for each in self.releases}),
            sorted({each.age[1] for each in self.releases}),
        )
        return sorted(
            self.releases,
            key=lambda each: (_steps(sdks, asked[0], each.age[0]), _steps(versions, asked[1], each.age[1])),
        )

    def _anchor_project(self) -> str:
        """The project whose newest build decides the set: torch, or a backend that is built for an SDK."""
        names = [each.project for each in self.named]
        if any(name in PYTORCH.companions for name in names) and self._catalog[TORCH].releases:
            names.append(TORCH)

        def merit(name: str) -> tuple[bool, bool, bool]:
            labels = (each.label for each in self._catalog[name].releases)
            is_for_sdk = any(label and not self._rules.is_host_only(label) for label in labels)
            return is_for_sdk, name == TORCH, name not in TORCH_PROJECTS and not self._rules.owner(name)

        return max(names, key=merit)

    def _of_one_sdk(self) -> list[Release]:
        """No SDK was chosen, and a flat page can hold every vendor's builds."""
        asked = [each for each in self._fitting if self.is_asked_for(each)]
        # A plain build is taken from among labelled ones only by its exact version.
        is_plain_pin = asked and not _sdks(asked) and any(each.pin for each in self._own)
        sdks = set() if is_plain_pin else _sdks(asked) or _sdks(self._fitting) or _sdks(self._published)
        detected = (profile.name for gpu in self._aim.best if (profile := self._aim.profile_of(gpu)))
        sdk = next((name for name in detected if name in sdks), None)
        if sdk is None and len(sdks) > 1:
            raise Error(
                f"the index has {self.project} for {', '.join(sorted(sdks))}, and nothing says which to take",
                f"pass --gpu TARGET or --sdk PROFILE, or give the whole version of {self.project}",
            )
        sdk = sdk or min(sdks, default=None)
        if sdk in self._rules.profiles:
            return self._built_for(self._rules.profiles[sdk])
        return [each for each in self._published if (each.label and each.label.sdk) == sdk]

    def _built_for(self, profile: Profile) -> list[Release]:
        own = [each for each in self._published if each.label and each.label.sdk == profile.name]
        if profile.name in _sdks(self._fitting):
            return own
        takes_plain = profile.install.host_only or not _sdks(self._published)

        def might_be(release: Release) -> bool:
            if release.label:
                return release.project != TORCH and release.label.sdk not in self._rules.profiles
            # macOS builds have no label, and some Windows builds only a commit.
            return takes_plain or release.version.local is not None

        return [*filter(might_be, self._published), *own]


def _sdks(releases: Iterable[Release]) -> set[str]:
    return {each.label.sdk for each in releases if each.label}


def _steps(ordered: Sequence[Version], asked: Version | None, version: Version) -> float:
    """How many published versions lie between. Of two neighbours, the newer is nearer."""
    if asked is None or (not asked.is_prerelease and version.release[: len(asked.release)] == asked.release):
        return 0
    return abs(bisect_left(ordered, version) - bisect_left(ordered, asked) + 0.25)
