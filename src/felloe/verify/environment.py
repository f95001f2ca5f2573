"""Verifying what is really installed, for which this machine's libraries count."""

import os
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from felloe.binary import Target
from felloe.environment import (
    InstalledPackage,
    Interpreter,
    find_python,
    inspect_interpreter,
    python_in,
    read_installed_packages,
)
from felloe.environment.plans import installed_plan, wheel_name
from felloe.errors import SettingsError
from felloe.findings import Finding, codes
from felloe.globs import Patterns
from felloe.gpu_code import GpuSurvey
from felloe.hardware import detect
from felloe.platforms import (
    Edge,
    HostFiles,
    Installed,
    InstalledGraph,
    Loaded,
    Loader,
    Node,
    Platform,
    Python,
    Site,
    Source,
    breadth_first,
    platform_for_set,
    platform_for_target,
    stale_builds,
)
from felloe.sdk import Catalog
from felloe.sdk.targets import GpuRules, GpuTarget
from felloe.verify.audience import User
from felloe.verify.builds import describe_frameworks
from felloe.verify.checks import check_installed
from felloe.verify.options import VerifyOptions
from felloe.verify.report import EnvironmentSummary, Reporter, Verification
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

# Away from the user's machine these are hopes. On it, the library is either there or not.
_EXPECTED_ELSEWHERE = (Source.SYSTEM, Source.DRIVER, Source.REQUIREMENT, Source.UNDECLARED)


class EnvironmentSite(Site):
    """A site whose files lie at their real places."""

    def __init__(self, plans: Sequence[Plan], packages: str) -> None:
        super().__init__(plans)
        self.packages = packages

    def locate(self, plan: Plan, path: str) -> str:
        """Return where a file of an installed package lies."""
        return plan.entries[path].copied_from.replace(os.sep, "/") or f"{self.packages}/{path}"


class _MachineFiles:
    """This machine's files, among which an environment's own keep their nodes."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._host = HostFiles()
        self._own = {os.path.realpath(location): node for location, node in site.binaries.items()}
        self._found: dict[str, Node | None] = {}

    def lookup(self, path: str) -> Node | None:
        if path not in self._found:
            own = None
            if os.path.isfile(path):
                own = self._own.get(os.path.realpath(path))
            self._found[path] = own or self._host.lookup(path)
        return self._found[path]

    def may_hold(self, name: str) -> bool:
        return True

    def names_in(self, folder: str) -> Collection[str]:
        return self._host.names_in(folder)


class EnvironmentGraph(InstalledGraph):
    """Where each library comes from when `python` imports it here, with this process's variables.

    Without `python`, the interpreter's own search path and symbols are unknown.
    """

    def __init__(
        self, site: Site, platform: Platform, catalog: Catalog, excluded: Patterns, python: str | None
    ) -> None:
        files = _MachineFiles(site)
        loader = None
        self._python: Loaded | None = None
        self._finds_system_libraries = True
        if platform.searches_host:
            loader = platform.host_loader(files)
            program = files.lookup(python) if python else None
            if program:
                self._start_python(program, loader)
        super().__init__(site, platform, catalog, excluded, loader)
        self._add_host_libraries()

    def _start_python(self, program: Node, loader: Loader) -> None:
        self._python = Loaded.as_root(program)
        files = [program]
        for lookup in loader.load(self._python):
            if lookup.found is None:
                self._finds_system_libraries = False
                return
            files.append(lookup.found.node)
        # All that the program loads at its start is in the global scope.
        self.interpreter_files = list(dict.fromkeys(files))

    def as_root(self, node: Node) -> Loaded:
        """Return a library as Python opens it, which passes its own RPATH down."""
        return Loaded(node.location, node, self._python if node.binary.role == "library" else None)

    def _edge(self, root: Loaded, node: Installed, name: str) -> Edge:
        edge = super()._edge(root, node, name)
        if not self.platform.searches_host:
            return edge
        if edge.target is None:
            # Where the search misses even the interpreter's libraries, it is no guide to the system's.
            is_unknown = edge.source is Source.SYSTEM and not self._finds_system_libraries
            is_absent = edge.source in _EXPECTED_ELSEWHERE and not is_unknown
            return edge._replace(source=Source.MISSING) if is_absent else edge
        if isinstance(edge.target, Installed):
            return edge
        if self.platform.is_system_library(name):
            return edge._replace(source=Source.SYSTEM)
        if self.catalog.is_interpreter(name):
            return Edge(node, name, Source.INTERPRETER)
        # A copy that is loaded by then answers before any search.
        loaded = self._loaded_already(node, name)
        if isinstance(loaded, Installed):
            return edge._replace(source=Source.INHERITED, target=loaded)
        return edge._replace(source=Source.HOST)

    def _add_host_libraries(self) -> None:
        """Give edges to the machine's libraries too, as far as the environment's lead."""
        edges = dict(self.edges)

        def loaded_by(node: Node) -> list[Node]:
            return [edge.target for edge in edges[node] if edge.target]

        for node in breadth_first(self.edges, loaded_by):
            if node not in edges:
                edges[node] = tuple(self._host_edge(node, name) for name in node.binary.needed)
        self.edges = edges

    def _host_edge(self, node: Node, name: str) -> Edge:
        found = self.loader.find(name, self.as_root(node))
        if found is None:
            return Edge(node, name, Source.MISSING)
        source = Source.SYSTEM if self.platform.is_system_library(name) else Source.HOST
        return Edge(node, name, source, found.node)


# These concern other machines, or how a wheel was made. They tell this machine's user nothing.
_FOR_PUBLISHERS = (
    codes.SEARCH_PATH_LEAK,
    codes.NEEDS_LIBPYTHON,
    codes.PAGE_SIZE,
    codes.SEGMENT_LAYOUT,
    codes.BUNDLED_STUB,
)
# What an extension lacks when it was built for another torch.
_SIGNS_OF_ANOTHER_BUILD = (codes.LIBRARY_MISSING, codes.SYMBOL_MISSING)


@dataclass(frozen=True, kw_only=True)
class _Installation:
    path: str
    # None for a folder of packages that has no Python of its own.
    executable: str | None
    python: Python
    platform_tag: str
    markers: dict[str, str]
    packages: list[InstalledPackage]


def verify_environment(
    python: str | os.PathLike[str] | None = None, options: VerifyOptions | None = None
) -> Verification:
    """Check what is installed for a Python, or in an environment's or a site-packages folder.

    The default is `options.env`, or else the running Python. Libraries are looked for as an import in this
    process's environment would, with its LD_LIBRARY_PATH. Without `options.gpu`, the GPUs are this machine's.
    """
    options = options or VerifyOptions()
    report = Reporter(options)
    environment = _examine(os.fspath(python or options.env or sys.executable))
    target = Target.from_tag(environment.platform_tag)
    catalog = Catalog(target.system, options.profiles())
    survey = GpuSurvey(GpuRules(catalog.profiles), jobs=options.jobs)
    gpus = _gpus(survey.rules, options)
    find_stale = partial(stale_builds, target=target, python=environment.python)
    plans = [installed_plan(package, find_stale, gpu_code=bool(gpus)) for package in environment.packages]
    frameworks: list[str] = []
    if plans:
        wheel_set = _installed_set(environment, plans, catalog, options)
        findings = report.sift_set(check_installed(wheel_set, environment.markers, survey, gpus), wheel_set)
        report.add(_for_a_user(findings, gpus_were_named=bool(options.gpu)))
        frameworks = describe_frameworks(wheel_set)
    verification = report.finish()
    summary = EnvironmentSummary(
        path=environment.path,
        python=str(environment.python),
        platform=environment.platform_tag,
        package_count=len(plans),
        frameworks=tuple(frameworks),
        gpus=tuple(map(str, gpus)),
        remedies=_remedies(verification.findings),
    )
    return replace(verification, environment=summary)


def _examine(given: str) -> _Installation:
    """Describe what `--env` names: a Python, its environment's folder, or a folder of packages."""
    if not os.path.isdir(given) or python_in(given):
        return _examine_python(find_python(given, "--env"))
    packages = list(read_installed_packages([given]).values())
    if not packages:
        raise SettingsError(
            f"{given}, which --env gives, is neither an environment nor a folder of installed packages",
            "name a Python, the folder of a virtual environment, or a site-packages folder",
        )
    executable = _python_above(Path(given))
    if executable:
        return _examine_python(executable)

    # The packages have no Python of their own, so this one stands in for all that their tags do not tell.
    interpreter = inspect_interpreter(sys.executable, run_hooks=False)
    python = _python_of(packages) or _kind_of(interpreter)
    version = {"python_version": f"3.{python.minor}", "python_full_version": f"3.{python.minor}.99"}
    return _Installation(
        path=os.path.abspath(given),
        executable=None,
        python=python,
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers | version,
        packages=packages,
    )


def _examine_python(executable: str) -> _Installation:
    interpreter = inspect_interpreter(executable, run_hooks=False)
    return _Installation(
        path=interpreter.prefix,
        executable=executable,
        python=_kind_of(interpreter),
        platform_tag=_platform_tag(interpreter),
        markers=interpreter.markers,
        packages=list(interpreter.packages.values()),
    )


def _kind_of(interpreter: Interpreter) -> Python:
    implementation = "pp" if interpreter.markers["implementation_name"] == "pypy" else "cp"
    minor = int(interpreter.version.split(".")[1])
    abi = interpreter.tags[0].split("-")[1]
    return Python(implementation, minor, is_free_threaded=abi.endswith("t"))


def _platform_tag(interpreter: Interpreter) -> str:
    platforms = [tag.rpartition("-")[2] for tag in interpreter.tags]
    # A versioned tag says more than the plain one, which may come first.
    for platform in platforms:
        if re.search(r"_\d+_\d+_", platform):
            return platform
    return platforms[0]


def _python_above(folder: Path) -> str | None:
    """Return the Python of the virtual environment whose site-packages this is."""
    if folder.resolve().name == "site-packages":
        for parent in folder.resolve().parents[:3]:
            if (parent / "pyvenv.cfg").is_file():
                return python_in(parent)
    return None


def _python_of(packages: list[InstalledPackage]) -> Python | None:
    """Return the one CPython that the packages' wheels were for, if there is one."""
    pythons = set()
    for package in packages:
        for abi in wheel_name(package).abis:
            match = re.fullmatch(r"cp3(\d+)(t?)", abi)
            if match:
                pythons.add(Python("cp", int(match[1]), is_free_threaded=bool(match[2])))
    if len(pythons) != 1:
        return None
    return pythons.pop()


def _gpus(rules: GpuRules, options: VerifyOptions) -> list[GpuTarget]:
    def detected() -> list[str]:
        names = []
        for gpu in detect().gpus:
            name = gpu.runs_as or gpu.target
            if gpu.visible and name and rules.vendor(GpuTarget.parse(name)):
                names.append(name)
        return names

    return rules.parse_flags(options.gpu or ["native"], detected)


def _installed_set(
    environment: _Installation, plans: list[Plan], catalog: Catalog, options: VerifyOptions
) -> WheelSet:
    target = Target.from_tag(environment.platform_tag)
    platform = platform_for_set(plans)
    if not platform.target.overlaps(target):
        platform = platform_for_target(target)
    folders = Counter(package.dist_info.parent for package in environment.packages)
    packages_folder = folders.most_common(1)[0][0].resolve().as_posix()
    excluded = Patterns("--exclude", options.exclude, target.system.ignores_case)
    graph = EnvironmentGraph(
        EnvironmentSite(plans, packages_folder), platform, catalog, excluded, environment.executable
    )
    return WheelSet(graph, User(environment.python))


def _remedies(findings: Sequence[Finding]) -> tuple[str, ...]:
    """Return what to do about the errors, or about the warnings if there is no error."""
    errors = [finding for finding in findings if finding.severity == "error"]
    warnings = [finding for finding in findings if finding.severity == "warning"]
    mismatched = {finding.project for finding in errors if finding.code == codes.BUILD_MISMATCH}
    hints = []
    for finding in errors or warnings:
        follows_from_mismatch = finding.code in _SIGNS_OF_ANOTHER_BUILD and finding.project in mismatched
        if finding.hint and not follows_from_mismatch:
            hints.append(finding.hint)
    return tuple(dict.fromkeys(hints))


def _for_a_user(findings: list[Finding], *, gpus_were_named: bool) -> Iterator[Finding]:
    """Yield what bears on this machine, and what was not checked."""
    for finding in findings:
        if finding.severity == "note" and finding.code != codes.NOT_CHECKED:
            continue
        if finding.severity == "warning" and finding.code in _FOR_PUBLISHERS:
            continue
        # An environment need not hold any GPU code.
        if finding.code == codes.GPU_UNKNOWN and not finding.path and not gpus_were_named:
            continue
        yield finding
