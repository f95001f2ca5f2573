"""What is said about a chosen set: why, what was assumed, what it replaces, and what is doubtful."""

from collections.abc import Iterator

from felloe.findings import Finding, codes
from felloe.install.choice import Choice, Replacement
from felloe.install.choosing.no_set_error import describe_rejections
from felloe.install.choosing.recommendation import explain_gpus
from felloe.install.choosing.solution import Solution
from felloe.install.coverage import check_coverage
from felloe.install.destination import is_wholly_installed
from felloe.pytorch.projects import TORCH, TORCH_PROJECTS
from felloe.repository import RemoteIndex, redact_url
from felloe.resolve import InstalledBuild, SetMember, extension_conflict, slimmed_conflict
from felloe.sdk.device_extras import ALL_GPUS


def describe_choice(solution: Solution, about_indexes: list[str], findings: list[Finding]) -> Choice:
    """Return the choice, with what the comparison of indexes had to say."""
    plan, target = solution.plan, solution.target
    about_gpus, gpu_findings = explain_gpus(target, plan.profile)
    names = list(dict.fromkeys([*plan.named, *plan.members]))
    pins = [solution.members[name].pin for name in names]
    python = plan.interpreter.executable
    if plan.project and plan.needs_environment:
        python = str(plan.project.environment)
    addresses = [solution.candidate.address, *(links.address for links in solution.sources.set_links)]
    return Choice(
        requirements=(*pins, *map(str, plan.also_asked)),
        index_url=redact_url(next(filter(None, addresses), "")),
        sdk=target.rules.describe(solution.found.build.label),
        gpus=tuple(target.gpus_for(plan.profile)),
        python=python,
        reasons=(*about_gpus, *dict.fromkeys(about_indexes), *_reasons_for(solution)),
        findings=(*gpu_findings, *findings, *_warnings_about(solution), *solution.sources.findings()),
        kept=tuple(filter(solution.is_in_place, names)),
        replacements=tuple(_replacements_of(solution)),
        assumptions=tuple(_assumptions_of(solution)),
        plan=plan,
    )


def _reasons_for(solution: Solution) -> Iterator[str]:
    """Yield why this set was chosen."""
    search, anchor, build = solution.search, solution.found.anchor, solution.found.build
    if anchor.installed:
        yield f"{anchor} is installed, and stays; --upgrade takes the newest set instead"
    else:
        kind = "set" if search.pre or anchor.is_nightly else "stable set"
        yield (
            f"it is the newest complete {kind} for {solution.destination.environment},"
            f" by SDK version and then by {anchor.project} version"
        )
    if build.label and build.evidence != "label":
        sdk = solution.target.rules.describe(build.label)
        yield f"{anchor} has no label, and its {build.evidence} show {sdk}"
    if solution.candidate.mirror:
        yield f"the index is the mirror in {solution.candidate.mirror.source}"
    date = (anchor.label and anchor.label.date) or solution.members[anchor.project].file.uploaded[:10]
    if date:
        yield f"it dates from {date}"
    yield from describe_rejections(search, "is passed over")
    for dependency in search.also_asked:
        yield f"{dependency.project} need not match torch, so {solution.plan.settings.installer} chooses it"
    for name, member in solution.members.items():
        if member.needed_by:
            yield f"{member.needed_by.project} needs {name}"
        source = member.release.source
        if isinstance(source, RemoteIndex) and source is not solution.index:
            yield f"{name} comes from {redact_url(source.address)}"
        if member.metadata.gpu_record:
            yield f"{member.release} is slimmed for {', '.join(member.metadata.gpu_record.targets)}"


def _assumptions_of(solution: Solution) -> Iterator[str]:
    """Yield what the choice rests on, and nothing showed."""
    torch = solution.members.get(TORCH)
    if torch is None:
        return
    yield from check_coverage(solution.target, solution.destination.system, torch.build).assumptions
    labels = [member.build.torch_label for member in solution.members.values()]
    abi_matters = any(label and label.cxx11_abi is not None for label in labels)
    if abi_matters and torch.build.cxx11_abi is not None and not torch.release.installed:
        abi = "C++11" if torch.build.cxx11_abi else "pre-C++11"
        yield f"{torch.release} has the {abi} ABI, as PyTorch's builds of that version do"
    for member in solution.members.values():
        if _may_be_built_against_torch(solution, member):
            yield f"{member.release} fits {torch.release}, though it names no torch"


def _may_be_built_against_torch(solution: Solution, member: SetMember) -> bool:
    project, wheel = member.release.project, member.file.name.wheel
    if project in TORCH_PROJECTS or solution.target.rules.owner(project) or member.build.torch_label:
        return False
    if member.file.url in solution.search.binaries.bound:
        return False
    is_compiled = wheel is not None and wheel.platforms != ("any",)
    if member.release.installed:
        is_compiled = solution.search.catalog[project].is_extension
    dependencies = solution.destination.environment.dependencies(member.metadata)
    on_torch = [dependency for dependency in dependencies if dependency.project == TORCH]
    return is_compiled and bool(on_torch) and not any(dependency.specifier for dependency in on_torch)


def _replacements_of(solution: Solution) -> Iterator[Replacement]:
    """Yield each installed package that installing the set would replace or remove."""
    destination = solution.destination
    for name, member in solution.members.items():
        present = destination.installed.get(name)
        if present is not None and not solution.is_in_place(name):
            reason = _why_replaced(solution, present, member)
            yield Replacement(name, str(present.version), str(member.release.version), reason)
    for rival in solution.plan.rival_tritons(destination):
        yield Replacement(
            rival.project, str(rival.version), None, "it shares its files with the set's triton"
        )
    seen = set()
    for by, dependency in solution.dependencies:
        present = destination.installed.get(dependency.project)
        if present and not dependency.allows(present.version) and present.project not in seen:
            seen.add(present.project)
            yield Replacement(
                present.project, str(present.version), str(dependency.specifier), f"{by} needs that"
            )


def _why_replaced(solution: Solution, present: InstalledBuild, member: SetMember) -> str:
    search, rules = solution.search, solution.target.rules
    if not is_wholly_installed(present):
        return "its install was cut short"
    if present.project == TORCH and search.installed_torch and search.installed_torch.objection:
        return search.installed_torch.objection
    conflict = slimmed_conflict(
        rules, "it", present.metadata.gpu_record, solution.target.gpus_for(search.profile)
    )
    torch = solution.members.get(TORCH)
    if conflict is None and torch is not None:
        conflict = extension_conflict(rules, torch.build, present)
    if conflict:
        return conflict.reason.replace(str(present), "it", 1)
    if member.build.torch_label and not present.torch_label:
        return "nothing shows which torch it is built for"
    if present.version == member.release.version:
        return "nothing shows that it is the same file"
    if member.needed_by:
        return f"{member.needed_by} needs that"
    if solution.found.anchor.project == present.project:
        return "that is the newest complete set"
    return f"that version is asked for, or goes with {solution.found.anchor}"


def _warnings_about(solution: Solution) -> Iterator[Finding]:
    """Yield what is doubtful about the set."""
    search, anchor = solution.search, solution.found.anchor
    if solution.found.fell_back:
        message = f"the index has no complete stable set, so the nightly {anchor} is taken"
        yield codes.NIGHTLY_TAKEN.at("", message)
    yield from _sdk_warnings(solution)
    ties = search.ties_of(anchor)
    if ties:
        message = f"nothing says whether {anchor} or {ties[0].version} is newer"
        yield codes.BUILDS_TIE.at("", message, f"choose one with {anchor.project}=={ties[0].version}")
    for problem in dict.fromkeys(search.unreadable):
        yield codes.FILE_DAMAGED.at("", problem, "tell the index's owner")
    for member in solution.members.values():
        yield from _member_warnings(solution, member)
    yield from _missing_dependencies(solution)
    yield from _broken_dependents(solution)


def _sdk_warnings(solution: Solution) -> Iterator[Finding]:
    anchor, label = solution.found.anchor, solution.found.build.label
    given = solution.target.given_profile
    if anchor.project != TORCH or (given and given.install.host_only):
        return
    if label is None:
        yield codes.LABEL_MISSING.at("", f"{anchor} does not say which SDK it is built for")
    elif solution.target.rules.is_host_only(label) and not anchor.installed:
        message = f"{anchor} is a CPU build, which uses no GPU"
        yield codes.CPU_BUILD.at("", message, "if that is meant, pass --sdk cpu")


def _member_warnings(solution: Solution, member: SetMember) -> Iterator[Finding]:
    gpus = [gpu for gpu in solution.target.gpus_for(solution.search.profile) if gpu != ALL_GPUS]
    if member.file.yanked is not None:
        yield codes.YANKED.at("", f"{member.release} is yanked: {member.file.yanked or 'no reason is given'}")
    torch = solution.members.get(TORCH)
    if torch and member.build.evidence == "requirements" and not member.release.installed:
        conflict = extension_conflict(solution.target.rules, torch.build, member.build)
        if conflict:
            yield codes.BUILD_MISMATCH.at("", conflict.reason, "it may not load", severity="warning")
    declared = solution.target.rules.devices(member.metadata)
    lacking = declared.lacking(gpus)
    if declared.gpus and lacking:
        message = f"{member.release} has no device extra for {', '.join(lacking)}"
        yield codes.DEVICE_EXTRA_MISSING.at("", message)
    record = member.metadata.gpu_record
    if record and not gpus:
        message = f"{member.release} was slimmed for {', '.join(record.targets)}, and no GPU is known"
        yield codes.SLIMMED_UNCHECKED.at("", message, "name the GPU with --gpu TARGET")


def _missing_dependencies(solution: Solution) -> Iterator[Finding]:
    solver = solution.search.solver
    if solver.ordinary is None or solver.has_default_index:
        return
    absent = set()
    for _, dependency in solution.dependencies:
        if dependency.url or dependency.project in solution.destination.installed:
            continue
        offered = solver.ordinary.offered(dependency, solver.environment)
        if offered is not None and not offered.releases:
            absent.add(dependency.project)
    if absent:
        message = (
            f"the set needs {', '.join(sorted(absent))}, which neither the index nor the environment has"
        )
        mirror = solution.sources.default_mirror
        if mirror:
            message += f", nor the mirror in {mirror.source}"
        yield codes.DEPENDENCY_MISSING.at("", message, "add --extra-index-url for ordinary packages")


def _broken_dependents(solution: Solution) -> Iterator[Finding]:
    """Warn of installed packages, outside the set, that need the torch that is being replaced."""
    torch, destination = solution.members.get(TORCH), solution.destination
    if torch is None or TORCH not in destination.installed or solution.is_in_place(TORCH):
        return
    for name, package in destination.installed.items():
        if name in solution.members or solution.target.rules.owner(name):
            continue
        conflict = extension_conflict(solution.target.rules, torch.build, package)
        problem = conflict.reason if conflict else None
        for dependency in destination.environment.dependencies(package.metadata):
            if dependency.project == TORCH and not dependency.allows(torch.release.version):
                problem = f"{package} needs {dependency}, and torch becomes {torch.release.version}"
        if problem:
            yield codes.DEPENDENT_BROKEN.at(
                "", problem, f"name {name} too, so that it is replaced with torch"
            )
