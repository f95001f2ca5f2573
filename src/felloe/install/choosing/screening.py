"""Ruling out a release before a set is built around it, which would cost many requests."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from felloe.errors import FormatError
from felloe.install.choosing.candidates import Candidates
from felloe.install.coverage import check_coverage
from felloe.install.destination import Destination
from felloe.install.target import InstallTarget
from felloe.pytorch.projects import PYTORCH, TORCH, TORCH_PROJECTS
from felloe.requirements import PackageMetadata
from felloe.resolve import Conflict, PackageBuild, Release, ReleaseCatalog, describe_release
from felloe.spelling import did_you_mean

_HARDWARE_HINT = "name an older SDK with --sdk-version, or pass `--gpu all` to install it regardless"


@dataclass(kw_only=True)
class AnchorScreen:
    """Tests the anchors of one index, newest first. What a newer one showed counts for the older ones."""

    target: InstallTarget
    destination: Destination
    catalog: ReleaseCatalog
    candidates: Candidates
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
        if extensions[0].project in self.target.rules.paired:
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
