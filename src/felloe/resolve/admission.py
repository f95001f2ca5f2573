"""Whether one release may join the members that a set already has."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from felloe.errors import FormatError
from felloe.pytorch.projects import PYTORCH, TORCH
from felloe.repository import IndexFile
from felloe.requirements import Dependency, Environment, PackageMetadata, dependencies_by_extra
from felloe.resolve.builds import PackageBuild, describe_wheel
from felloe.resolve.catalog import Release, ReleaseCatalog
from felloe.resolve.conflicts import (
    Conflict,
    check_version_pairs,
    extension_conflict,
    labels_agree,
    limits_on,
    slimmed_conflict,
)
from felloe.resolve.rules import Rules
from felloe.sdk.device_extras import DeviceExtras
from felloe.spelling import closest, did_you_mean


@dataclass(frozen=True, slots=True)
class SetMember:
    """Holds one package of a set."""

    release: Release
    file: IndexFile
    build: PackageBuild
    extras: frozenset[str] = frozenset()
    # What asked for it, if not the user.
    needed_by: Release | None = None

    @property
    def metadata(self) -> PackageMetadata:
        """Return what the package requires."""
        return self.build.metadata

    @property
    def pin(self) -> str:
        """Return the requirement that asks for exactly this, with its extras."""
        extras = f"[{','.join(sorted(self.extras))}]" if self.extras else ""
        return f"{self.release.project}{extras}=={self.release.version}"

    @property
    def installed_pin(self) -> str:
        """Return the requirement that the package meets once it is installed."""
        return f"{self.pin.partition('==')[0]}=={self.installed_version}"

    @property
    def installed_version(self) -> str:
        """Return the version that the package has once it is installed, which may lack the label."""
        version = self.release.version
        return version.public if self.metadata.omits_label else str(version)


# Takes torch and a package, and says what the package's own binaries have against that torch.
CheckBinaries = Callable[[SetMember, SetMember], Conflict | None]


@dataclass(frozen=True, slots=True)
class Need:
    """Holds a requirement that has yet to be met."""

    dependency: Dependency
    # None if the user asked for it.
    by: Release | None = None
    # The projects whose choice led to this need.
    because: frozenset[str] = frozenset()

    def __str__(self) -> str:
        if self.by is None:
            return f"{self.dependency} is asked for"
        return f"{self.by} needs {self.dependency}"


class Stage(IntEnum):
    """The test at which a release was refused. The one that got furthest explains a failure best."""

    NO_WHEEL_AT_ALL = 0
    LABEL = 1
    FILE = 2
    METADATA = 3
    DEPENDENCIES = 4


def describe_release(
    release: Release, file: IndexFile, metadata: PackageMetadata, rules: Rules, environment: Environment
) -> PackageBuild:
    """Say what one file of a release was built for."""
    if release.installed:
        return release.installed
    platforms = file.name.wheel.platforms if file.name.wheel else ()
    return describe_wheel(
        release.project, release.version, metadata, rules, environment=environment, platforms=platforms
    )


def usable_devices(metadata: PackageMetadata, rules: Rules, environment: Environment) -> DeviceExtras:
    """Return a package's device extras, less those whose packages are all for another system."""
    by_extra = dependencies_by_extra(metadata)

    def is_usable(extra: str) -> bool:
        return extra not in by_extra or bool(environment.dependencies(metadata, extra))

    return rules.devices(metadata).only(is_usable)


def unknown_extra(member: SetMember, need: Need, rules: Rules) -> Conflict | None:
    """Refuse an extra that the package lacks. Installers only warn, and leave out what it stands for."""
    declared = member.metadata.extras
    unknown = need.dependency.extras.difference(declared)
    # An sdist may declare its extras only once it is built.
    may_declare_later = not (member.file.name.wheel or member.release.installed or declared)
    if not unknown or need.by or may_declare_later:
        return None
    extra = min(unknown)
    return Conflict(
        f"{member.release} has no extra {extra}; it has {', '.join(declared) or 'none'}",
        did_you_mean(extra, declared) if declared else "leave it out",
        frozenset([member.release.project]),
        lacks_device_extra=bool(rules.device_of(extra)),
    )


@dataclass(frozen=True, kw_only=True)
class Admission:
    """Tests releases for a set, the cheapest test first: the label, the file, and then the metadata."""

    catalog: ReleaseCatalog
    environment: Environment
    # The GPUs to serve. Empty if none is known; None leaves the question out.
    gpus: Sequence[str] | None
    # Whether a project's sdist may be taken.
    may_build: Callable[[str], bool]
    anchor: Release | None
    # The releases that the user named by their whole version.
    pins: frozenset[tuple[str, object]]
    # Gets a line for each file whose metadata could not be read.
    unreadable: list[str]
    check_binaries: CheckBinaries | None = None

    def admit(
        self, members: Mapping[str, SetMember], need: Need, release: Release
    ) -> tuple[Stage, SetMember | Conflict]:
        """Return how far the release got, and either the new member or what it conflicts with."""
        conflict = self.label_conflict(members, need, release)
        if conflict:
            return Stage.LABEL, conflict
        file = release.file_for(self.environment, allow_yanked=self._allows_yanked(need, release))
        if file is None:
            return Stage.FILE, Conflict(release.why_no_file(self.environment))
        if not (file.name.wheel or release.installed or self.may_build(release.project)):
            return Stage.NO_WHEEL_AT_ALL, needs_source_build(release)
        try:
            metadata = release.source.metadata(file)
        except FormatError as error:
            self.unreadable.append(f"{release} is passed over: {error.message}")
            return Stage.METADATA, Conflict(error.message, "tell the index's owner")
        if not self.environment.runs(metadata.requires_python):
            return Stage.FILE, Conflict(f"{release} requires Python {metadata.requires_python}")
        rules = self.catalog.rules
        build = describe_release(release, file, metadata, rules, self.environment)
        member = SetMember(release, file, build, need.dependency.extras, need.by)
        conflict = self._missing_label(members, member)
        if conflict:
            return Stage.NO_WHEEL_AT_ALL, conflict
        conflict = (
            self._pair_conflict(members, member)
            or self._earlier_extension_conflict(members, release, build)
            or unknown_extra(member, need, rules)
            or slimmed_conflict(rules, release, metadata.gpu_record, self.gpus or ())
            or self._unlabelled_conflict(members, member)
        )
        if conflict:
            return Stage.METADATA, conflict
        return Stage.DEPENDENCIES, self._with_device_extras(member)

    def label_conflict(
        self, members: Mapping[str, SetMember], need: Need, release: Release
    ) -> Conflict | None:
        """Return what the release's version alone has against the members."""
        rules = self.catalog.rules
        is_pinned = self._is_pinned(release)
        if TORCH in members:
            conflict = extension_conflict(rules, members[TORCH].build, release, any_minor=is_pinned)
            if conflict or (is_pinned and release.torch_label):
                return conflict
        if release.project == TORCH:
            conflict = self._earlier_extension_conflict(members, release, None)
            if conflict:
                return conflict
        if release.label is None:
            return None
        seen = set()
        for member in members.values():
            lead = member.build
            # The first package of each SDK, and torch, speak for the rest.
            if lead.label is None or (lead.label.sdk in seen and lead.project != TORCH):
                continue
            seen.add(lead.label.sdk)
            if not labels_agree(rules, lead, release, need.dependency if need.by else None):
                reason = f"the index has no {need.dependency} for {rules.describe(lead.label)}"
                return Conflict(reason, "", frozenset([lead.project]))
        return None

    def _unlabelled_conflict(self, members: Mapping[str, SetMember], member: SetMember) -> Conflict | None:
        """Hold what a package's requirements and binaries show against torch, unless the user named it."""
        torch = members.get(TORCH)
        if torch is None or member.release.installed or self._is_pinned(member.release):
            return None
        if member.build.evidence == "requirements":
            conflict = extension_conflict(self.catalog.rules, torch.build, member.build)
            if conflict:
                name = str(member.release)
                reason = conflict.reason.replace(f"{name} is", f"{name}, by its requirements, is", 1)
                return replace(conflict, reason=reason, hint=f"to take it regardless, ask for {member.pin}")
        return self.check_binaries(torch, member) if self.check_binaries else None

    def _is_pinned(self, release: Release | None) -> bool:
        return release is not None and (release.project, release.version) in self.pins

    def _allows_yanked(self, need: Need, release: Release) -> bool:
        """A yanked file is for whoever pins it, and for what that pins in turn."""
        if need.by is None:
            return self._is_pinned(release)
        return need.dependency.pin is not None and self._is_pinned(self.anchor)

    def _missing_label(self, members: Mapping[str, SetMember], member: SetMember) -> Conflict | None:
        """Refuse a wheel that does not say what it is for, where its project's other wheels do."""
        release, torch = member.release, members.get(TORCH)
        if torch is None or release.installed or member.file.name.wheel is None:
            return None
        torch_limits = limits_on(TORCH, member.metadata)
        if release.project in PYTORCH.companions:
            return self._companion_without_label(torch.build, release, torch_limits)
        if self._is_pinned(release):
            return None
        siblings = self.catalog[release.project].releases
        if release.torch_label is not None:
            return self._without_gpu_code(torch.build, member, siblings)
        if any(each.pin for each in torch_limits):
            return None
        if any(each.torch_label and each.file_for(self.environment) for each in siblings):
            reason = f"{release} does not say which torch it is built for"
            return Conflict(reason, "", frozenset([TORCH]), is_extension=True)
        return None

    def _without_gpu_code(
        self, torch: PackageBuild, member: SetMember, siblings: Sequence[Release]
    ) -> Conflict | None:
        """Refuse a build that names no SDK, where its project has kernels for torch's. It would have none."""
        rules = self.catalog.rules
        if member.build.label is not None or torch.label is None or rules.is_host_only(torch.label):
            return None
        if not any(each.label and each.label.sdk == torch.label.sdk for each in siblings):
            return None
        reason = f"{member.release} has no GPU code, and {torch} is for {rules.describe(torch.label)}"
        hint = f"to take it regardless, ask for {member.pin}"
        return Conflict(reason, hint, frozenset([TORCH]), is_extension=True)

    def _companion_without_label(
        self, torch: PackageBuild, release: Release, torch_limits: Sequence[Dependency]
    ) -> Conflict | None:
        """torch and its companions all carry the label, or none does."""
        if release.label and torch.label:
            return None
        torch_has_label = torch.label is not None and torch.evidence == "label"
        if not release.label and not torch_has_label:
            return None
        # PyTorch's own index leaves the label off on some platforms; the pin then vouches for the file.
        labelled = [each for each in self.catalog[release.project].releases if each.label]
        pins_torch = any(each.pin for each in torch_limits)
        if pins_torch and not any(each.file_for(self.environment) for each in labelled):
            return None
        sdk = self.catalog.rules.describe(torch.label)
        return Conflict(f"the index has no {release.project} for {sdk}", "", frozenset([TORCH]))

    def _pair_conflict(self, members: Mapping[str, SetMember], member: SetMember) -> Conflict | None:
        rules = self.catalog.rules
        if member.release.project not in rules.pairs.projects:
            return None
        for other in members.values():
            for leader, follower in ((other, member), (member, other)):
                conflict = check_version_pairs(rules, leader.build, follower.build)
                if conflict:
                    return conflict
        return None

    def _earlier_extension_conflict(
        self, members: Mapping[str, SetMember], release: Release, build: PackageBuild | None
    ) -> Conflict | None:
        """Hold a torch that joins late against the extensions before it. With no `build`, go by its name."""
        if release.project != TORCH or not members:
            return None
        if build is None:
            build = PackageBuild(
                project=TORCH, version=release.version, metadata=PackageMetadata(), label=release.label
            )
        for other in members.values():
            conflict = extension_conflict(self.catalog.rules, build, other.build)
            if conflict:
                return conflict
        return None

    def _with_device_extras(self, member: SetMember) -> SetMember | Conflict:
        rules = self.catalog.rules
        if self.gpus is None or not rules.devices(member.metadata).gpus:
            return member
        usable = usable_devices(member.metadata, rules, self.environment)
        lacking = usable.lacking(self.gpus)
        extras = usable.to_install(self.gpus)
        # Another package may do without: its kernels are not what every program needs.
        is_essential = member.release.project == TORCH or member.release is self.anchor
        needs_a_gpu_named = not extras and member.release.installed is None
        if is_essential and (lacking or needs_a_gpu_named):
            return _no_device_extra(member.release, lacking, usable.by_target)
        return replace(member, extras=member.extras | extras)


def needs_source_build(release: Release) -> Conflict:
    """Return the conflict of a release that has no wheel that fits, and an sdist that may not be built."""
    return Conflict(
        f"{release} would have to be built from source",
        f"name a page of its wheels with --find-links, or pass --allow-build {release.project}",
    )


def _no_device_extra(release: Release, lacking: Sequence[str], usable: Mapping[str, str]) -> Conflict:
    example = next(iter(usable), "TARGET")
    problem = "needs a device extra, and no GPU is known"
    if lacking:
        problem = f"has no device extra for {', '.join(lacking)}"
        example = closest(lacking[0], usable) or example
    return Conflict(
        f"{release} {problem}; it has {', '.join(usable.values()) or 'none for this system'}",
        f"name the GPU to install for, as in --gpu {example}",
        lacks_device_extra=True,
    )
