"""Where the bytes of an environment or of a set of wheels are, and what `felloe slim` would take off."""

import os
import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from felloe.binary import HostBinary
from felloe.environment import python_in, read_installed_packages
from felloe.environment.neighbours import find_wheels
from felloe.environment.plans import plan_of_files, whole_plans
from felloe.errors import SettingsError
from felloe.gpu_code import WAIVERS, GpuSurvey, SurveyedFile, gpus_in, target_order
from felloe.gpu_code.savings import STRIP, Savings, find_strippable, gpu_savings, in_turn, strip_savings
from felloe.inspect.inspector import InspectOptions
from felloe.sdk import all_profiles, load_profile
from felloe.sdk.targets import GpuRules
from felloe.verify.environment.installation import Installation, examine
from felloe.wheel import Entry, Plan, Progress, Wheel, WheelName
from felloe.wheel.scan import scan_members

KINDS = {
    "gpu": "GPU code",
    "host": "host code",
    "debug": "debug data and symbol tables",
    "development": "headers and static libraries",
    "python": "Python",
    "data": "data",
}
# The name under which the files are listed that no RECORD has.
UNOWNED = "(no package)"
# The key of the savings where there is no GPU code.
ANY_GPU = "any GPU"

_DEVELOPMENT = (".h", ".hh", ".hpp", ".hxx", ".cuh", ".inl", ".inc", ".ipp", ".a", ".lib", ".cmake", ".pc")
_PYTHON = (".py", ".pyc", ".pyi")
_DEBUG = (".pdb", ".debug", ".dwp")
# Smaller files are only summed.
_LISTED_SHARE = 0.001


@dataclass(frozen=True, slots=True, kw_only=True)
class FileFootprint:
    """One large file."""

    path: str
    size: int
    # Its bytes by the keys of KINDS, without those of which it has none.
    kinds: dict[str, int]


@dataclass(frozen=True, slots=True, kw_only=True)
class PackageFootprint:
    """One package."""

    project: str
    version: str
    size: int
    kinds: dict[str, int]
    # By target.
    gpu_bytes: dict[str, int]
    # Those that are large beside the whole, the largest first.
    files: tuple[FileFootprint, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Footprint:
    """Where the installed bytes of some packages are."""

    name: str
    is_installed: bool
    size: int
    kinds: dict[str, int]
    gpu_bytes: dict[str, int]
    # The largest first.
    packages: tuple[PackageFootprint, ...]
    # For each GPU, the best served first: what each flag of `slim` would save, added to those before it.
    savings: dict[str, dict[str, int]]


def inspect_environment(
    place: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None = None,
    options: InspectOptions | None = None,
    *,
    progress: Progress | None = None,
) -> Footprint:
    """Measure what is installed for a Python or in a folder, or what some wheels would install."""
    options = options or InspectOptions()
    rules = GpuRules(all_profiles(map(load_profile, options.sdk)))
    asked = [str(target.chip()) for target in rules.parse_flags(options.gpu)]
    place = place or options.env or sys.executable
    places = (
        [os.fspath(place)] if isinstance(place, str | os.PathLike) else [os.fspath(each) for each in place]
    )
    wheels = _wheels_at(places)
    survey = GpuSurvey(rules, jobs=options.jobs, progress=progress)
    with ExitStack() as stack:
        fixed: set[str] = set()
        if wheels:
            opened = [stack.enter_context(Wheel(path)) for path in wheels]
            plans = [scan_members(wheel, options.jobs, progress, hashes=False) for wheel in opened]
            name, unowned = f"{len(wheels)} wheels" if len(wheels) > 1 else wheels[0].name, []
        else:
            installation = examine(places[0])
            plans = whole_plans(installation.packages)
            fixed = {each.project for each in installation.packages if installation.why_unchangeable(each)}
            name, unowned = installation.path, [_unowned_files(installation, plans)]
        surveyed = [survey.files(plan) for plan in plans]
        total = sum(entry.blob.size for plan in (*plans, *unowned) for entry in plan.entries.values())
        packages = [
            _measure(plan, files, rules, total, plan.name.project)
            for plan, files in zip(plans, surveyed, strict=True)
        ]
        packages += [
            _measure(plan, survey.files(plan), rules, total, UNOWNED) for plan in unowned if plan.entries
        ]
        gpu_bytes: Counter[str] = sum((Counter(package.gpu_bytes) for package in packages), Counter())
        groups = [asked] if asked else [[gpu] for gpu in _best_served(surveyed, gpu_bytes, rules)]
        changeable = [pair for pair in zip(plans, surveyed, strict=True) if pair[0].name.project not in fixed]
        savings = _savings(changeable, groups, rules)
    return Footprint(
        name=name,
        is_installed=not wheels,
        size=total,
        kinds={kind: sum(package.kinds[kind] for package in packages) for kind in KINDS},
        gpu_bytes={target: gpu_bytes[target] for target in sorted(gpu_bytes, key=target_order)},
        packages=tuple(sorted(packages, key=lambda package: -package.size)),
        savings=savings,
    )


def _wheels_at(places: Sequence[str]) -> list[Path]:
    """Return the wheels that `places` stand for, or none if they are an environment."""
    first = places[0]
    if os.path.isdir(first):
        is_installed = python_in(first) is not None or bool(read_installed_packages([first]))
        return [] if is_installed else list(find_wheels(first))
    wheels: list[Path] = []
    for place in places if first.endswith(".whl") else ():
        found = find_wheels(place)
        if not found:
            raise SettingsError(f"there is no wheel at {place}", "check the path")
        wheels += found
    return list(dict.fromkeys(wheels))


def _unowned_files(installation: Installation, plans: Sequence[Plan]) -> Plan:
    """Return a plan of what else takes room there, such as bytecode and conda's libraries."""
    home = Path(installation.path)
    is_own_folder = (
        installation.executable is None or (home / "pyvenv.cfg").exists() or (home / "conda-meta").exists()
    )
    folders = [home] if is_own_folder else {package.dist_info.parent for package in installation.packages}
    owned = {entry.copied_from for plan in plans for entry in plan.entries.values()}
    files = {}
    for folder in map(os.path.realpath, folders):
        for parent, _, names in os.walk(folder):
            for place in (os.path.join(parent, name) for name in names):
                if place not in owned and os.path.isfile(place) and not os.path.islink(place):
                    files[place.removeprefix(f"{folder}/")] = place
    return plan_of_files(WheelName.parse("unowned-0-py3-none-any.whl"), "", files)


def _kinds_of(path: str, entry: Entry, file: SurveyedFile | None, debug_bytes: int) -> dict[str, int]:
    """Return the bytes of one file by kind. `file` is its survey, if it has to do with GPUs."""
    size, binary = entry.blob.size, entry.binary
    role = binary.role if isinstance(binary, HostBinary) else None
    if role in ("library", "program", "static"):
        gpu = min(size, sum(file.code.bytes_by_target().values())) if file else 0
        debug = min(debug_bytes, size - gpu)
        kinds = {"gpu": gpu, "host": size - gpu - debug, "debug": debug}
    elif file is not None:
        kinds = {"gpu": size}
    elif role == "debug" or path.endswith(_DEBUG):
        kinds = {"debug": size}
    elif path.endswith(_PYTHON):
        kinds = {"python": size}
    elif role == "object" or path.endswith(_DEVELOPMENT) or "/include/" in path:
        kinds = {"development": size}
    else:
        kinds = {"data": size}
    return {kind: count for kind, count in kinds.items() if count}


def _measure(
    plan: Plan, surveyed: dict[str, SurveyedFile], rules: GpuRules, total: int, project: str
) -> PackageFootprint:
    debug = {binary.path: binary.size for binary in find_strippable(plan, rules.profiles)}
    kinds: Counter[str] = Counter()
    gpu_bytes: Counter[str] = Counter()
    large = []
    for path, entry in plan.entries.items():
        file = surveyed.get(path)
        own = _kinds_of(path, entry, file, debug.get(path, 0))
        kinds.update(own)
        if file is not None:
            gpu_bytes.update(
                file.code.bytes_by_target() or dict.fromkeys(file.named_targets[:1], entry.blob.size)
            )
        if entry.blob.size > total * _LISTED_SHARE:
            large.append(FileFootprint(path=path, size=entry.blob.size, kinds=own))
    return PackageFootprint(
        project=project,
        version="" if project == UNOWNED else str(plan.name.version),
        size=kinds.total(),
        kinds={kind: kinds[kind] for kind in KINDS},
        gpu_bytes=dict(gpu_bytes),
        files=tuple(sorted(large, key=lambda file: -file.size)),
    )


def _best_served(
    surveyed: Sequence[dict[str, SurveyedFile]], gpu_bytes: Counter[str], rules: GpuRules
) -> list[str]:
    """Return the GPUs that there is machine code for, first those that most is named after."""
    gpus = gpus_in((file for files in surveyed for file in files.values()), rules)
    own: Counter[str | None] = Counter()
    for target, size in gpu_bytes.items():
        own[rules.gpu_of(target)] += size
    return sorted(gpus, key=lambda gpu: -own[gpu])


def _savings(
    plans: Sequence[tuple[Plan, dict[str, SurveyedFile]]], groups: Sequence[Sequence[str]], rules: GpuRules
) -> dict[str, dict[str, int]]:
    stripping: Savings = sum((strip_savings(plan, rules.profiles) for plan, _ in plans), Counter())
    if not groups:
        return {ANY_GPU: in_turn(stripping, [STRIP, WAIVERS["protected"]])}
    table = {}
    for gpus in groups:
        savings = stripping.copy()
        for plan, files in plans:
            savings += gpu_savings(plan, files, gpus, rules)
        table[",".join(gpus)] = {"--gpu": savings[()], **in_turn(savings, [STRIP, *WAIVERS.values()])}
    return table
