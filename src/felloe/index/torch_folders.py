"""The folders of `--per-torch`: one for each torch and SDK, with only the wheels that suit it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from packaging.version import Version

from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.index.state import PublishedFile, SiteIndex, name_of
from felloe.pytorch.labels import OR_LATER, Label, TorchLabel, format_label
from felloe.pytorch.projects import TORCH, TORCH_PROJECTS, releases_with_one_abi
from felloe.requirements import PackageMetadata, dependencies_by_extra
from felloe.resolve import (
    PackageBuild,
    Rules,
    closeness,
    describe_folder,
    describe_wheel,
    extension_conflict,
    labels_agree,
)

# The last number of a torch that stands for all those which a label leaves open.
_FAR = 99


def split_by_torch(index: SiteIndex, rules: Rules) -> list[SiteIndex]:
    """Return an index for each torch and SDK that some wheel of `index` is built for."""
    builds = _wheel_builds(index, rules)
    own_folders = {name: _folders_for(build, rules) for name, build in builds.items()}
    folders = sorted({folder for names in own_folders.values() for folder in names})
    if not folders and builds:
        raise SettingsError(
            "no wheel says which torch it is built for, so --per-torch has no folder to make",
            "tie each to its torch with `felloe bundle --for-torch`, or leave out --per-torch",
        )
    folders = sorted({*folders, *_mixed_folders(builds, own_folders, rules)})
    indexes = []
    for folder in folders:
        torches = _torches_of(folder, rules)
        fitting = []
        for name, build in builds.items():
            if folder in own_folders[name] or all(_suits(build, torch, rules) for torch in torches):
                fitting.append(name)
        wheels = [index.entries[name] for name in _nearest(fitting, builds, torches[0])]
        indexes.append(SiteIndex(index.family, [*wheels, *_other_files(index, builds, wheels)], folder))
    return indexes


def _mixed_folders(
    builds: dict[str, PackageBuild], own_folders: dict[str, list[str]], rules: Rules
) -> Iterator[str]:
    """Yield the folders in which a project with no GPU code meets the GPU build of another.

    pip is given one folder, so a user of that torch and SDK must find both there.
    """
    for_gpus = [name for name, build in builds.items() if build.label and not rules.is_host_only(build.label)]
    projects_for_gpus = {builds[name].project for name in for_gpus}
    plain_folders = set()
    for name, build in builds.items():
        if build.project not in projects_for_gpus:
            plain_folders.update(own_folders[name])
    for name in for_gpus:
        for sdk in {folder.partition(TORCH)[0] for folder in own_folders[name]}:
            for folder in plain_folders:
                if all(_suits(builds[name], torch, rules) for torch in _torches_of(sdk + folder, rules)):
                    yield sdk + folder


def check_one_choice(index: SiteIndex, rules: Rules) -> Iterator[Finding]:
    """Warn of each extension of which pip, which reads no label, could take a build for another torch."""
    targets: dict[str, set[tuple[Label | None, TorchLabel | None]]] = defaultdict(set)
    for name, build in _wheel_builds(index, rules).items():
        torch_label = _built_for(build)
        if torch_label and build.project not in TORCH_PROJECTS and index.entries[name].yanked is None:
            # pip does read a floor, and passes over a wheel whose floor is too high.
            targets[build.project].add((build.label, None if torch_label.or_later else torch_label))
    for project, built_for in targets.items():
        if len(built_for) > 1:
            message = (
                f"has wheels for {len(built_for)} builds of torch, and pip or uv takes the last by name:"
                " it may replace the user's torch, or be for another SDK"
            )
            yield codes.INDEX_BUILDS_MIXED.at(project, message, "publish with --per-torch")


def _wheel_builds(index: SiteIndex, rules: Rules) -> dict[str, PackageBuild]:
    builds = {}
    for text, entry in index.entries.items():
        name = name_of(text)
        if name.wheel is not None:
            platforms = name.wheel.platforms
            builds[text] = describe_wheel(
                name.project, name.version, entry.metadata, rules, platforms=platforms
            )
    return builds


def _built_for(build: PackageBuild) -> TorchLabel | None:
    """Return the torch that a wheel is, or that its label or its pin names."""
    if build.project == TORCH:
        return TorchLabel(Version(build.version.public))
    if build.torch_label is not None:
        return build.torch_label
    for dependency in dependencies_by_extra(build.metadata)[""]:
        if dependency.project == TORCH and dependency.pin:
            return TorchLabel(Version(dependency.pin.public))
    return None


def _folders_for(build: PackageBuild, rules: Rules) -> list[str]:
    """Return the names of the folders that a wheel calls for."""
    built_for = _built_for(build)
    if built_for is None:
        return []
    releases = [str(built_for.version)]
    if built_for.or_later:
        releases = _later_releases(build, built_for.version)
    elif build.torch_label and _requires_torch(build):
        others = [each for each in releases_with_one_abi(built_for.version) if each != built_for.version]
        releases += [str(each) for each in others if _is_required_range(build, each)]
    abi = "" if built_for.cxx11_abi is None else f"cxx11abi{str(built_for.cxx11_abi).lower()}"
    label = build.label
    if label is None or rules.is_host_only(label):
        return [f"torch{release}{abi}" for release in releases]
    if label.sdk not in rules.profiles:
        return [f"{label.sdk}{label.build.public}torch{release}{abi}" for release in releases]
    sdk_version = str(label.build) if label.has_version else None
    return [format_label(rules.profiles[label.sdk], sdk_version, release) + abi for release in releases]


def _later_releases(build: PackageBuild, floor: Version) -> list[str]:
    """Return the torches for a wheel on the stable ABI: all from its floor, or each within its own range."""
    allowed = []
    for minor in range(floor.minor, _FAR + 1):
        if _is_required_range(build, Version(f"{floor.major}.{minor}.{_FAR}")):
            allowed.append(f"{floor.major}.{minor}")
    if allowed and allowed[-1] != f"{floor.major}.{_FAR}":
        return allowed
    return [f"{floor}{OR_LATER}"]


def _torches_of(folder: str, rules: Rules) -> list[PackageBuild]:
    """Return the oldest and the newest torch that a folder is for."""
    named = describe_folder(folder, rules)
    if named is None or named.torch_label is None:
        raise SettingsError(f"{folder} cannot name a folder for a torch", "give its wheels a usual label")
    built_for = named.torch_label
    versions = [built_for.version]
    if built_for.or_later:
        versions.append(Version(f"{built_for.version.major}.{_FAR}"))
    elif len(built_for.version.release) < 3:
        versions.append(Version(f"{built_for.version.base_version}.{_FAR}"))
    label = named.label or rules.host_label
    if label and label.has_version and len(label.build.release) == 1:
        label = Label(label.sdk, Version(f"{label.build.major}.0"))
    return [
        PackageBuild(
            project=TORCH,
            version=version,
            metadata=PackageMetadata(),
            label=label,
            cxx11_abi=built_for.cxx11_abi,
        )
        for version in versions
    ]


def _suits(build: PackageBuild, torch: PackageBuild, rules: Rules) -> bool:
    if build.project == TORCH and Version(build.version.public) != torch.version:
        return False
    if build.project in TORCH_PROJECTS or rules.owner(build.project):
        return labels_agree(rules, torch, build, None) and _is_required_range(build, torch.version)
    return extension_conflict(rules, torch, build) is None and _is_required_range(build, torch.version)


def _requires_torch(build: PackageBuild) -> bool:
    return any(dependency.project == TORCH for dependency in dependencies_by_extra(build.metadata)[""])


def _is_required_range(build: PackageBuild, torch: Version) -> bool:
    """Return whether a wheel's requirements allow a release of torch, whatever its label."""
    verdicts = []
    for dependency in dependencies_by_extra(build.metadata)[""]:
        if dependency.project == TORCH:
            is_pinned_to = dependency.pin is not None and Version(dependency.pin.public) == torch
            verdicts.append(is_pinned_to or dependency.allows(torch))
    return not verdicts or any(verdicts)


def _nearest(fitting: Iterable[str], builds: dict[str, PackageBuild], torch: PackageBuild) -> Iterator[str]:
    """Yield one build of each release for each set of tags, since pip would choose among several by name."""
    sdk = torch.label.sdk if torch.label else None
    with_gpu_code = set()
    for build in builds.values():
        if build.label and build.label.has_version and build.label.sdk == sdk:
            with_gpu_code.add(build.project)
    rivals: dict[object, list[str]] = defaultdict(list)
    for name in fitting:
        build, tags = builds[name], name_of(name).wheel
        assert tags is not None
        # Beside a GPU, the CPU build of such a project would load, and then have no kernels.
        if (
            build.project in with_gpu_code
            and build.torch_label
            and not (build.label and build.label.sdk == sdk)
        ):
            continue
        rivals[build.project, build.version.public, tags.pythons, tags.abis, tags.platforms].append(name)
    for names in rivals.values():
        best = max(closeness(builds[name].label, builds[name].torch_label) for name in names)
        yield from (name for name in names if closeness(builds[name].label, builds[name].torch_label) == best)


def _other_files(
    index: SiteIndex, builds: dict[str, PackageBuild], wheels: list[PublishedFile]
) -> Iterator[PublishedFile]:
    """Yield the sdists for a folder. pip would build one that is newer than the folder's wheels."""
    newest: dict[str, Version] = {}
    for entry in wheels:
        build = builds[entry.name]
        newest[build.project] = max(build.version, newest.get(build.project, build.version))
    for text, entry in index.entries.items():
        name = name_of(text)
        if name.wheel is None and name.version <= newest.get(name.project, name.version):
            yield entry
