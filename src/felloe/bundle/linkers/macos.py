"""Editing macOS binaries so that each names its libraries by their paths in the wheel."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from felloe.binary.macho import SignatureChange
from felloe.bundle.graph import BundleGraph, Layout, differ
from felloe.bundle.linkers.linker import Linker, command_home, launchers
from felloe.bundle.linkers.load_commands import MachOWiring
from felloe.bundle.naming import Names, is_shared, own_names, with_hash
from felloe.bundle.options import MACOS, BundleOptions, parse_globs
from felloe.bundle.self_checks import self_checking
from felloe.errors import DefectError, Error, SettingsError
from felloe.findings import Finding, codes
from felloe.globs import Match
from felloe.platforms import (
    Files,
    Installed,
    InWheel,
    Loader,
    Node,
    OnDisk,
    Site,
    Source,
    macos,
    split_path_list,
)
from felloe.rewrite import AUTO, with_tags
from felloe.settings import IgnoreList
from felloe.verify.systems.macos import check_minor_versions
from felloe.wheel import Plan, is_extension_name

_DEFAULT_FOLDER = ".dylibs"
_DEPLOYMENT_TARGET = "MACOSX_DEPLOYMENT_TARGET"


class _DeploymentTarget(NamedTuple):
    release: tuple[int, int]
    # The flag or variable that gave it.
    origin: str


class MacOSLinker(Linker):
    """Puts libraries in `PACKAGE/.dylibs` under their own names, and keeps every signature valid."""

    flag_group = MACOS

    def adapt_options(self, options: BundleOptions) -> BundleOptions:
        if options.strip or options.runpath or options.clear_execstack:
            raise SettingsError(
                "--strip, --runpath and --clear-execstack edit ELF files, and this is a macOS wheel",
                "leave them out; to strip a Mach-O file, link it with -Wl,-S,-x",
            )
        if options.executable_path is not None and not os.path.isdir(options.executable_path):
            raise SettingsError(
                f"--executable-path names {options.executable_path}, which is not a folder",
                "give the folder that holds the program",
            )
        # A value that cannot be read is refused now, and not after the work.
        _required_architectures(options)
        _deployment_target(options)
        if options.peer_rules.only_warns_of_missing:
            options = structs.replace(options, ignore=(*options.ignore, codes.LIBRARY_MISSING))
        return super().adapt_options(options)

    def host_loader(self, files: Files, options: BundleOptions) -> Loader:
        assert isinstance(self.platform, macos.MacOS)
        ldpaths = options.ldpaths
        library_path = None if ldpaths is None else split_path_list(ldpaths)
        return self.platform.host_loader(files, library_path, options.executable_path)

    def roots(self, site: Site, options: BundleOptions) -> list[Installed]:
        roots = super().roots(site, options)
        if options.peer_rules.reads_libraries_only:
            return [node for node in roots if self.platform.is_library_name(node.path)]
        return roots

    def leaves_out(self, name: str, path: str, options: BundleOptions) -> bool:
        for text in options.peer_rules.excluded_texts:
            if text in name:
                return True
            if path and (text in path or text in os.path.realpath(path)):
                return True
        return False

    def choose_names(self, graph: BundleGraph, options: BundleOptions) -> Names:
        """Keep each library's name. It gets a hash only on request, or if a different file has that name."""
        names = own_names(graph)
        # No small file can stand for a library here, so one that is opened by name must bear that name.
        for name, node in _opened(graph):
            if node in names:
                names[node] = posixpath.basename(name)
        by_name = defaultdict(list)
        for node, name in names.items():
            by_name[name.lower()].append(node)

        clashing = {name for name, namesakes in by_name.items() if differ(namesakes)}

        globs = parse_globs(options, self.platform)
        public = _public_copies(graph, options)
        matched: set[Match] = set()
        for node, name in dict(names).items():
            spellings = (name, graph.loaded[node].name)
            forced = globs.mangle.matching(*spellings)
            spared = globs.no_mangle.matching(*spellings)
            matched |= forced | spared
            may_rename = not options.no_mangle_all and node not in public
            if not spared and (forced or (may_rename and name.lower() in clashing)):
                digest = hashlib.sha256(options.salt.encode() + node.entry.blob.sha256()).digest()
                names[node] = with_hash(name, digest)
        return Names(names, frozenset(matched))

    def library_folder(self, plan: Plan, options: BundleOptions) -> str:
        """Return delocate's folder: in the wheel's namesake package, else in its first, else beside them."""
        folder = options.lib_sdir
        if folder == BundleOptions().lib_sdir:
            folder = _DEFAULT_FOLDER
        package = _home_package(plan)
        if package is None:
            path = posixpath.normpath(plan.name.distribution + folder)
        else:
            path = posixpath.normpath(f"{package}/{folder}")
        if path.split("/")[0] in ("..", ".") or ":" in path or "\\" in path:
            raise Error(f"-L {folder} does not give a folder inside the wheel", "write it like .dylibs")
        return path

    def choose_path(self, graph: BundleGraph, node: InWheel) -> str:
        return command_home(graph, node)

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout, options: BundleOptions) -> Plan:
        plan = plan.with_entries(launchers(plan, graph, layout))
        public = _public_copies(graph, options)
        wiring = MachOWiring(plan, graph, layout, public=public, sanitize_rpaths=options.sanitize_rpaths)
        changed = {}
        findings = []
        checking = self_checking(graph)
        for node, path in layout.paths.items():
            # Its install name can stay, since its users name it by a path.
            if node in checking and not graph.needs(node):
                continue
            changed[path], signature_changes = macos.edit_entry(
                path, plan.entries[path], wiring.edit_for(node)
            )
            if SignatureChange.CERTIFICATE_DROPPED in signature_changes:
                message = "the edit voids its vendor's signature, so it is signed ad hoc instead"
                hint = "that is enough for pip; an application that is notarised must sign it again"
                findings.append(codes.SIGNATURE_REPLACED.at(path, message, hint))
        return plan.with_entries(changed).with_findings([*findings, *_named_by_python(graph, layout)])

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        for node in provided:
            is_needed = any(isinstance(edge.needer, InWheel | OnDisk) for edge in graph.edges_to(node))
            if is_needed and node.binary.soname != f"{macos.RPATH}/{node.name}":
                message = (
                    f"its install name is not {macos.RPATH}/{node.name}, so it is found only when both "
                    "wheels are installed under one root"
                )
                hint = "install both in one environment, which is what pip and uv do"
                yield codes.NO_PRELOADER.at(graph.label(node), message, hint)

    def finish(self, plan: Plan, graph: BundleGraph, options: BundleOptions) -> Plan:
        """Hold the plan to `--require-archs` and the deployment target, and raise its tag to that target."""
        required = _required_architectures(options)
        target = _deployment_target(options)
        errors = list(_lacking_architectures(plan, required))
        if target:
            errors += _newer_than_target(plan, target)
        if options.peer_rules.checks_users_architectures or required:
            errors += _narrower_than_users(graph)
        errors = IgnoreList(options.ignore).keep(errors)
        if errors:
            lines = [f"{plan.name.distribution}-{plan.name.version} does not run where it should"]
            for error in errors:
                lines.append(f"  [{error.code}] {error.path}: {error.message}")
            raise DefectError("\n".join(lines), errors[0].hint, findings=errors)

        if options.peer_rules.only_warns_of_missing:
            plan = plan.with_findings(_missing_libraries(graph))
        if target is None:
            return plan.with_findings(check_minor_versions(plan))
        if options.plat != AUTO or options.no_update_tags:
            return plan
        releases = macos.promised_releases(plan.name.platforms)
        raised = {name: max(release, target.release) for name, release in releases.items()}
        return with_tags(plan, macos.format_tags(raised), None)


def _required_architectures(options: BundleOptions) -> set[str]:
    return macos.parse_architectures(options.require_archs or "", "--require-archs")


def _deployment_target(options: BundleOptions) -> _DeploymentTarget | None:
    text, origin = options.macos_target, "--macos-target"
    if not text:
        text, origin = os.environ.get(_DEPLOYMENT_TARGET), _DEPLOYMENT_TARGET
    if not text:
        return None
    return _DeploymentTarget(macos.parse_release(text, origin), origin)


def _public_copies(graph: BundleGraph, options: BundleOptions) -> set[Node]:
    """Return the copies that code outside the graph may ask for by name, so that they must keep it."""
    no_mangle = parse_globs(options, graph.platform).no_mangle
    public = {node for _, node in _opened(graph)} | set(graph.named)
    for node in graph.copies():
        name = graph.loaded[node].name
        if is_shared(graph, node, name) or no_mangle.match(name):
            public.add(node)
    return public


def _lacking_architectures(plan: Plan, required: set[str]) -> Iterator[Finding]:
    for path, binary in plan.host_binaries().items():
        absent = sorted(required - set(binary.target.architectures))
        if absent and (plan.entries[path].is_new or is_extension_name(path)):
            message = f"it has no code for {' or '.join(absent)}, which --require-archs asks for"
            hint = "build it for each architecture, or make one wheel for each and use `felloe merge`"
            yield codes.WRONG_ARCHITECTURE.at(path, message, hint)


def _newer_than_target(plan: Plan, target: _DeploymentTarget) -> Iterator[Finding]:
    newest = macos.format_release(max(macos.needed_releases(plan).values()))
    hint = f"use builds for an older macOS, or set {target.origin} to {newest}"
    for architecture in plan.target.architectures:
        oldest = macos.on_architecture(target.release, architecture)
        for path, needed in macos.slice_releases(plan, architecture).items():
            if needed > oldest:
                message = (
                    f"it needs macOS {macos.format_release(needed)} on {architecture}, and "
                    f"{target.origin} is {macos.format_release(target.release)}"
                )
                yield codes.TAG_NOT_EARNED.at(path, message, hint)


def _missing_libraries(graph: BundleGraph) -> Iterator[Finding]:
    for edge in graph.all_edges():
        if edge.source is Source.MISSING and isinstance(edge.needer, InWheel | OnDisk):
            message = f"it needs {edge.name}, which was not found"
            hint = "the wheel works only on machines that have it"
            yield codes.LIBRARY_MISSING.at(graph.label(edge.needer), message, hint, severity="warning")


def _narrower_than_users(graph: BundleGraph) -> Iterator[Finding]:
    """Report each copy that lacks an architecture of a file that needs it, if only in another slice.

    The linker passes over such a library with a warning, and leaves that slice's symbols unresolved.
    """
    for edge in graph.all_edges():
        if not isinstance(edge.target, OnDisk):
            continue
        absent = sorted(
            set(edge.needer.binary.target.architectures) - set(edge.target.binary.target.architectures)
        )
        if absent:
            message = f"it needs {graph.label(edge.target)}, which has no code for {' or '.join(absent)}"
            hint = "bundle a universal build of that library, or make two wheels and use `felloe merge`"
            yield codes.WRONG_ARCHITECTURE.at(graph.label(edge.needer), message, hint)


def _named_by_python(graph: BundleGraph, layout: Layout) -> Iterator[Finding]:
    """Report each copy that Python code may open by its name. dlopen then searches only Python's rpaths."""
    for node in graph.copies():
        name = graph.loaded[node].name
        modules = graph.python.naming(name)
        if modules:
            message = f"it names {name}; opening it by that name alone does not find {layout.paths[node]}"
            yield codes.OPENED_FROM_PYTHON.at(modules[0], message, "open it by a path from __file__")


def _home_package(plan: Plan) -> str | None:
    """Return the top-level package that is named like the wheel, or else the first."""
    packages = []
    for path in sorted(plan.entries):
        top, _, rest = path.partition("/")
        if rest == "__init__.py":
            packages.append(top)
    for package in packages:
        if package.lower() == plan.name.distribution.lower():
            return package
    return packages[0] if packages else None


def _opened(graph: BundleGraph) -> Iterator[tuple[str, Node]]:
    """Yield each library that is opened at run time or was included, with the name that is used for it."""
    yield from graph.included.items()
    for node in graph.edges:
        yield from graph.opens(node).items()
