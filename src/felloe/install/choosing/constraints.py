"""What limits the choice before any index is read: the user's settings, and the installed torch."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import Error
from felloe.install.coverage import check_coverage
from felloe.install.destination import Destination, is_wholly_installed
from felloe.install.request import asked_sdk_version, version_requirements
from felloe.install.target import InstallTarget, family_targets
from felloe.pytorch.projects import TORCH
from felloe.repository import Limit
from felloe.requirements import Environment, parse_requirement
from felloe.resolve import InstalledBuild, slimmed_conflict, usable_devices
from felloe.sdk import Profile
from felloe.sdk.device_extras import ALL_GPUS


class UserLimits:
    """Says which versions the installer's settings allow on one interpreter."""

    def __init__(self, limits: Iterable[Limit], environment: Environment) -> None:
        self._applying: dict[str, list[Limit]] = defaultdict(list)
        # An override takes the place of what any package requires of its project.
        self.overridden = set()
        for limit in limits:
            if limit.kind == "override":
                self.overridden.add(limit.dependency.project)
            if environment.needs(limit.dependency):
                self._applying[limit.dependency.project].append(limit)
        # The projects that the installer leaves out. An override whose marker does not hold does that too.
        self.excluded = set(self.overridden)
        for project, applying in self._applying.items():
            kinds = {limit.kind for limit in applying}
            if "exclusion" in kinds:
                self.excluded.add(project)
            elif "override" in kinds:
                self.excluded.discard(project)
        # The limits that have ruled something out.
        self._felt: dict[Limit, None] = {}

    def objection(self, project: str, version: Version) -> Limit | None:
        """Return the limit that rules a version out, if one does."""
        for limit in self._applying.get(project, ()):
            if not limit.allows(version):
                self._felt[limit] = None
                return limit
        return None

    def allows(self, project: str, version: Version) -> bool:
        """Return whether the installer would take this version."""
        return self.objection(project, version) is None

    def reasons(self) -> list[str]:
        """Return a line for each limit that has narrowed the choice."""
        return [f"{limit} rules out the other versions" for limit in list(self._felt)]

    def explain(self, error: Error) -> Error:
        """Return a failure to find a set, with the limits that had a part in it."""
        if not self._felt:
            return error
        lines = [error.message, *(f"what is left out by {limit} was not considered" for limit in self._felt)]
        hint = "change that setting, or ask for a set that meets it"
        if any(limit.dependency.url for limit in self._felt):
            hint = "a package that must match torch is not taken from a setting; pass its URL to --find-links"
        return type(error)("\n  ".join(lines), hint)


@dataclass(frozen=True, slots=True)
class InstalledTorch:
    """Holds the installed torch, and why it must go if it must."""

    build: InstalledBuild
    objection: str | None


def judge_installed_torch(
    target: InstallTarget, destination: Destination, limits: UserLimits
) -> InstalledTorch | None:
    """Decide whether the installed torch stays, as far as that does not depend on the index."""
    torch = destination.installed.get(TORCH)
    if torch is None:
        return None
    limit = limits.objection(TORCH, torch.version)
    if limit is not None:
        return InstalledTorch(torch, f"{limit} rules it out")
    objection = (
        _request_objection(target, destination, torch)
        or _sdk_objection(target, torch)
        or _gpu_objection(target, destination, torch)
    )
    return InstalledTorch(torch, objection)


def _request_objection(target: InstallTarget, destination: Destination, torch: InstalledBuild) -> str | None:
    request = target.request
    if not is_wholly_installed(torch):
        return "its install was cut short"
    if request.upgrade:
        return "an upgrade was asked for"
    for dependency in (*map(parse_requirement, request.requirements), *version_requirements(request)):
        applies = dependency.project == TORCH and destination.environment.needs(dependency)
        if applies and not dependency.allows(torch.version):
            return f"{dependency} was asked for"
    is_nightly = torch.version.is_devrelease or (torch.label is not None and torch.label.build.is_prerelease)
    indexes = target.profile.install.indexes if target.profile else ()
    wants_nightly = request.pre or any(index.pre and index.channel == request.channel for index in indexes)
    if wants_nightly and not is_nightly:
        return "pre-releases were asked for"
    return None


def _sdk_objection(target: InstallTarget, torch: InstalledBuild) -> str | None:
    rules, label = target.rules, torch.label
    own = rules.profiles.get(label.sdk) if label else None
    expected = target.profile
    if own and not target.given_profile and target.detected_for(own):
        # On a machine with two vendors' GPUs, either's build suits.
        expected = own
    is_plain = own is None or own.install.host_only
    if expected is not None and expected is not own:
        # A vendor that has no torch of its own adds its backend to a plain one.
        if is_plain and not expected.install.runtime.attribute:
            return None
        return f"it is built for {rules.describe(label)}, and {expected.label} is needed"
    asked = asked_sdk_version(target.request)
    if asked and not (label and label.has_version and label.is_within(asked)):
        return f"it is built for {rules.describe(label)}, and version {asked} was asked for"
    return None


def _gpu_objection(target: InstallTarget, destination: Destination, torch: InstalledBuild) -> str | None:
    profile = target.rules.profiles.get(torch.label.sdk) if torch.label else None
    gpus = target.gpus_for(profile)
    conflict = slimmed_conflict(target.rules, "it", torch.metadata.gpu_record, gpus)
    if conflict:
        return conflict.reason
    gpus = [gpu for gpu in gpus if gpu != ALL_GPUS]
    devices = usable_devices(torch.metadata, target.rules, destination.environment)
    lacking = devices.lacking(gpus)
    if devices.gpus and lacking:
        return f"it has no device extra for {', '.join(lacking)}"
    if profile and not devices.gpus:
        objection = _family_objection(target, destination, profile, gpus)
        if objection:
            return objection
    return check_coverage(target, destination.system, torch).problem


def _family_objection(
    target: InstallTarget, destination: Destination, profile: Profile, gpus: list[str]
) -> str | None:
    """Read the family of a per-family build from the names of the SDK's packages."""
    sdk_packages = [name for name in destination.installed if target.rules.owner(name) is profile]
    installed = {}
    for family, members in profile.install.families.items():
        if any(name.endswith(f"-{canonicalize_name(family)}") for name in sdk_packages):
            installed[family] = members
    wanted = set(gpus)
    if not wanted and target.request.family:
        wanted = set(family_targets(profile, target.request.family))
    if installed and not any(wanted <= set(members) for members in installed.values()):
        return f"it is built for the family {', '.join(installed)}"
    return None
