"""Whether installed packages are one set, going by their metadata alone."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import permutations

from packaging.utils import canonicalize_name

from felloe.install.installed import Installed, Interpreter
from felloe.repository.metadata import Dependency
from felloe.resolve.conflicts import active_dependencies, check_version_pairs, labels_agree
from felloe.resolve.rules import PYTORCH, TORCH, TORCH_PROJECTS, Rules


def related_packages(interpreter: Interpreter, rules: Rules) -> dict[str, Installed]:
    """torch, its companions, triton and the SDKs' packages, with torch first."""
    names = [name for name in interpreter.installed if name in TORCH_PROJECTS or rules.owner(name)]
    return {
        name: interpreter.installed[name]
        for name in sorted(names, key=lambda name: (name != TORCH, name not in TORCH_PROJECTS, name))
    }


def without_strays(
    interpreter: Interpreter, rules: Rules, packages: Mapping[str, Installed], wanted: Sequence[Dependency]
) -> dict[str, Installed]:
    """`packages`, less the SDK's packages of another build than the first, unless something needs them."""
    kept = {
        name: package
        for name, package in packages.items()
        if name in TORCH_PROJECTS or labels_agree(rules, next(iter(packages.values())), package, None)
    }
    while True:
        needed = {each.project for _, each in _requirements(interpreter, kept, wanted)} & packages.keys()
        if needed <= kept.keys():
            return {name: package for name, package in packages.items() if name in kept}
        kept |= {name: packages[name] for name in needed}


def disagreements(
    interpreter: Interpreter, rules: Rules, packages: Mapping[str, Installed], wanted: Sequence[Dependency]
) -> Iterator[str]:
    """What is wrong with `packages` as a set. The first of them gives the build."""
    asked_of: dict[str, Dependency] = {}
    for by, dependency in _requirements(interpreter, packages, wanted):
        present = interpreter.installed.get(dependency.project)
        subject = f"{by} needs {dependency}" if by else f"{dependency} is asked for"
        if present is None:
            yield f"{subject}, which is not installed"
        elif not dependency.allows(present.version):
            yield f"{subject}, and {present.version} is installed"
        elif by and (dependency.pin or dependency.project not in asked_of):
            asked_of[dependency.project] = dependency
    leads: dict[str, Installed] = {}
    for package in packages.values():
        for lead in leads.values():
            if not labels_agree(rules, lead, package, asked_of.get(package.project)):
                theirs, ours = rules.describe(package.label), rules.describe(lead.label)
                yield f"{package} is built for {theirs}, and {lead} for {ours}"
                break
        else:
            if package.label:
                leads.setdefault(package.label.sdk, package)
    for one, two in permutations(packages.values(), 2):
        if conflict := check_version_pairs(rules, (one, one.metadata), (two, two.metadata)):
            yield conflict.reason
    if len(tritons := [name for name in PYTORCH.tritons if name in packages]) > 1:
        yield f"{' and '.join(tritons)} are both installed, and overwrite each other's files"


def missing_device_packages(
    interpreter: Interpreter, rules: Rules, packages: Iterable[Installed], gpus: Sequence[str]
) -> Iterator[str]:
    """Without them, the GPU shows as available and every kernel fails."""

    def lacks(package: Installed, extra: str) -> list[str]:
        needs = active_dependencies(package.metadata, interpreter.environment, extra)
        present = interpreter.installed
        return [
            str(each)
            for each in needs
            if each.project not in present or not each.allows(present[each.project].version)
        ]

    for package in packages:
        devices = {
            target: extra for target, extra in rules.devices(package.metadata).items() if target != "all"
        }
        for gpu in (canonicalize_name(gpu) for gpu in gpus if devices and gpu != "all"):
            if gpu in devices and (absent := lacks(package, devices[gpu])):
                yield f"on {gpu}, {package} needs {', '.join(absent)}, which is not installed"
            elif gpu not in devices and package.project == TORCH:
                yield f"{package} has no device extra for {gpu}"
        if (
            package.project == TORCH
            and devices
            and not gpus
            and all(lacks(package, each) for each in devices.values())
        ):
            yield f"{package} is installed without any of its device extras, so it has no GPU kernels"


def _requirements(
    interpreter: Interpreter, packages: Mapping[str, Installed], wanted: Sequence[Dependency]
) -> Iterator[tuple[Installed | None, Dependency]]:
    environment = interpreter.environment
    pending: list[tuple[Installed | None, Dependency]] = [(None, each) for each in wanted]
    pending += [
        (each, need) for each in packages.values() for need in active_dependencies(each.metadata, environment)
    ]
    seen = set()
    while pending:
        by, dependency = pending.pop(0)
        yield by, dependency
        for extra in sorted(dependency.extras):
            if (package := packages.get(dependency.project)) and (package.project, extra) not in seen:
                seen.add((package.project, extra))
                pending += [
                    (package, need) for need in active_dependencies(package.metadata, environment, extra)
                ]
