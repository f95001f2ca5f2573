"""Changing the environment: one call to pip or uv, and then what that cannot do."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from felloe.environment import (
    InstalledPackage,
    Interpreter,
    find_python,
    inspect_interpreter,
    read_installed_packages,
)
from felloe.errors import Error, SettingsError
from felloe.install.applying.dist_info import disown_shared_files, record_origin
from felloe.install.applying.routes import first_sound_route, possible_routes
from felloe.install.applying.tools import Job, Log, Route, Setup, Tool, ToolRequirement, tool_for
from felloe.install.choice import Choice, InstallPlan, PlannedPackage
from felloe.install.destination import Destination
from felloe.install.picks import Pick
from felloe.install.sources import PackageSources
from felloe.install.target import InstallTarget
from felloe.pytorch.projects import PYTORCH
from felloe.repository import with_login
from felloe.requirements import Dependency, parse_dependency
from felloe.resolve import InstalledBuild, Rules


def install(choice: Choice, *, log: Log | None = None) -> None:
    """Install the set, and record it in the pyproject.toml of a uv project.

    `log` gets each line of the installer's output, without credentials.
    """
    plan = choice.plan
    interpreter = _prepare_environment(plan)
    rules = InstallTarget(plan.request, plan.machine).rules
    with ExitStack() as stack:
        stack.enter_context(_one_at_a_time(interpreter.prefix))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="felloe-")))
        # Another run may have changed the environment since the choice was made.
        destination = Destination.of(inspect_interpreter(interpreter.executable), rules)
        _check_kept(plan, destination)
        setup = setup_for(plan, destination.interpreter, scratch, log)
        direct: frozenset[str] = frozenset()
        with ExitStack() as project_edit:
            if plan.pyproject_edit is not None:
                from felloe.install.projects.recording import recording

                edit = project_edit.enter_context(recording(plan.pyproject_edit))
                plan, direct = replace(plan, pyproject_edit=edit), edit.direct
            _install_members(plan, destination, rules, setup)
            installed = _installed_members(plan, interpreter)
        for name, member in plan.members.items():
            if name not in direct and member.file is not None:
                record_origin(installed[name])
        for name, pick in plan.settled.items():
            if name in installed and not pick.is_direct:
                record_origin(installed[name])
        _prepare_devel(plan, setup)


def setup_for(plan: InstallPlan, interpreter: Interpreter, scratch: Path, log: Log | None = None) -> Setup:
    """Return what every call of the installer shares."""
    is_project_named = plan.project is not None and plan.request.project is not None
    return Setup(
        request=plan.request,
        interpreter=interpreter,
        settings=plan.settings,
        sdists=[name for name, member in plan.members.items() if member.is_sdist],
        working_folder=plan.project.folder if plan.project and is_project_named else None,
        scratch=scratch,
        log=log or (lambda line: None),
    )


def pin_of(member: PlannedPackage) -> ToolRequirement:
    """Return the requirement that leaves the installer no choice of file for a member."""
    if member.file is None:
        return ToolRequirement(member.pin)
    url = with_login(member.file.url, member.source)
    if member.file.digest is not None:
        algorithm, digest = member.file.digest
        url += f"#{algorithm}={digest}"
    return ToolRequirement(member.pin, url)


def settled_pins(plan: InstallPlan, installed: Mapping[str, InstalledBuild]) -> list[ToolRequirement]:
    """Return the pins under which the installer takes each settled package, should anything need it."""
    pins = []
    for name, pick in plan.settled.items():
        present = installed.get(name)
        if present is not None and pick.version in (None, present.package.version):
            pins.append(ToolRequirement(parse_dependency(f"{name}==={present.package.version}")))
        elif pick.url is not None:
            digest = f"#sha256={pick.sha256}" if pick.sha256 else ""
            pins.append(ToolRequirement(parse_dependency(name), with_typed_login(pick.url, plan) + digest))
    return pins


def with_typed_login(url: str, plan: InstallPlan) -> str:
    """Return a URL that an installer has given, with the login of a typed address on the same server."""
    typed = [*plan.request.find_links, *plan.request.extra_index_urls]
    if plan.index is not None:
        typed.append(plan.index.address)
    for address in typed:
        url = with_login(url, os.fspath(address))
    return url


def _prepare_environment(plan: InstallPlan) -> Interpreter:
    """Return the interpreter to install into, or refuse before anything has changed."""
    interpreter = plan.interpreter
    if plan.settings.diversion:
        raise SettingsError(
            f"{plan.settings.diversion} would keep the set out of {interpreter.prefix}",
            "take that setting away for this command",
        )
    if plan.project and plan.needs_environment:
        plan.project.create_environment(interpreter.executable)
        interpreter = inspect_interpreter(find_python(plan.project.environment))
    if interpreter.is_managed and not plan.request.break_system_packages:
        raise Error(
            f"{interpreter.executable} belongs to the system, whose package manager guards it",
            "pass --python with a virtual environment, or override the guard with --break-system-packages",
        )
    return interpreter


def _check_kept(plan: InstallPlan, destination: Destination) -> None:
    for name, member in plan.members.items():
        if member.file is None and not plan.is_in_place(name, destination):
            raise Error(f"{member.build} was to stay, and is no longer installed", "run this command again")


def _installed_members(plan: InstallPlan, interpreter: Interpreter) -> dict[str, InstalledPackage]:
    """Return what is installed now. A setting that felloe does not know may have changed the set."""
    installed = inspect_interpreter(interpreter.executable).packages
    for name, member in plan.members.items():
        if name not in installed or installed[name].version != member.installed_version:
            raise Error(
                f"{plan.settings.installer} succeeded, but {member.build} is not in {interpreter.prefix}",
                "look in its settings for an override, an exclusion or another place to install into",
            )
    return installed


def _install_members(plan: InstallPlan, destination: Destination, rules: Rules, setup: Setup) -> None:
    first = [ToolRequirement(dependency) for dependency in plan.also_asked]
    # An extension must be compiled against this very torch, so it waits for the rest of the set.
    built_afterwards: list[ToolRequirement] = []
    ordinary = [*plan.dependencies, *plan.also_asked]
    # What an isolated build needs, in an environment of its own where nothing is installed.
    for_builds: list[Dependency] = []
    pins = []
    for name, member in plan.members.items():
        if plan.is_in_place(name, destination):
            pins.append(ToolRequirement(member.pin))
            first.append(pins[-1])
            continue
        present = destination.installed.get(name)
        has_same_version = present is not None and present.package.version == member.installed_version
        pins.append(replace(pin_of(member), is_forced=has_same_version))
        tools = _build_requirements(member, destination)
        if member.is_sdist and not rules.owner(name):
            built_afterwards.append(pins[-1])
            tools = [dependency for dependency in tools if dependency.project not in plan.members]
            ordinary += tools
            first += map(ToolRequirement, tools)
        else:
            first.append(pins[-1])
            for_builds += tools
    upgrade = [dependency.project for dependency in plan.also_asked if plan.request.upgrade]
    is_complete = all(_is_met(dependency, destination) for dependency in ordinary)
    rivals = plan.rival_tritons(destination)
    has_new_files = any(pin.url for pin in pins)
    if is_complete and not (has_new_files or rivals or upgrade):
        return
    tool = tool_for(setup)
    pins += settled_pins(plan, destination.installed)
    unsettled = [dependency for dependency in ordinary if dependency.project not in plan.settled]
    route = _choose_route(plan, tool, setup, pins, unsettled, for_builds)
    if first:
        tool.install(Job(requirements=first, pins=pins, route=route), upgrade=upgrade)
    if built_afterwards:
        now_installed = [ToolRequirement(requirement.dependency) for requirement in first]
        job = Job(requirements=[*now_installed, *built_afterwards], pins=built_afterwards, route=route)
        tool.install(job, isolated_builds=False)
    if rivals:
        triton = next(name for name in PYTORCH.tritons if name in plan.members)
        kept = read_installed_packages(destination.interpreter.import_path)[triton]
        for rival in rivals:
            disown_shared_files(rival.package, kept)
        tool.uninstall([rival.project for rival in rivals])


def _build_requirements(member: PlannedPackage, destination: Destination) -> list[Dependency]:
    requirements = map(parse_dependency, member.build.metadata.build_requires)
    return list(filter(destination.environment.needs, requirements))


def _is_met(dependency: Dependency, destination: Destination) -> bool:
    present = destination.installed.get(dependency.project)
    return present is not None and dependency.allows(present.version) and not dependency.extras


def _choose_route(
    plan: InstallPlan,
    tool: Tool,
    setup: Setup,
    pins: Sequence[ToolRequirement],
    ordinary: Sequence[Dependency],
    for_builds: Sequence[Dependency],
) -> Route:
    """Return where the installer is to look. Where that is in doubt, it first resolves without installing."""

    def resolve(route: Route) -> list[Pick]:
        picks = []
        if ordinary:
            job = Job(requirements=list(map(ToolRequirement, ordinary)), pins=pins, route=route)
            picks += tool.resolve(job, afresh=False)
        if for_builds:
            picks += tool.resolve(
                Job(requirements=list(map(ToolRequirement, for_builds)), route=route), afresh=True
            )
        return picks

    with closing(PackageSources(plan.request, plan.settings)) as sources:
        routes = possible_routes(plan, sources, [*ordinary, *for_builds], setup.scratch)
        if len(routes) == 1:
            return routes[0]
        return first_sound_route(plan, sources, routes, resolve)[0]


def _prepare_devel(plan: InstallPlan, setup: Setup) -> None:
    devel = plan.profile.install.devel if plan.profile else None
    if devel is None or not devel.run or setup.request.devel is False:
        return
    wanted = parse_dependency(devel.requirement)
    member = plan.members.get(wanted.project)
    if member is None or not wanted.extras <= member.pin.extras:
        return
    name, *arguments = devel.run
    command = " ".join(devel.run)
    hint = f"the set is installed; mend the cause, then run `{command}`"
    script = shutil.which(name, path=os.pathsep.join(setup.interpreter.script_folders))
    if script is None:
        raise Error(f"{member.build} did not install the command {name}", hint)
    setup.log(f"Running {command}")
    setup.run([script, *arguments], command, hint)


@contextmanager
def _one_at_a_time(prefix: str) -> Iterator[None]:
    """Take turns, as pip does not. The lock lies outside the environment, which a failure must not change."""
    from filelock import FileLock

    from felloe.cache import cache_folder

    folder = cache_folder("install-v1")
    name = hashlib.sha256(os.fsencode(os.path.realpath(prefix))).hexdigest()[:16]
    with ExitStack() as stack:
        # A read-only home is no reason not to install.
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(folder / f"{name}.lock"))
        yield
