"""Editing macOS binaries so that each names its libraries by their paths in the wheel."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec import structs

from felloe.binary.macho import SignatureChange
from felloe.bundle.graph import BundleGraph
from felloe.bundle.layout import Layout
from felloe.bundle.linkers.commands import command_home, launchers
from felloe.bundle.linkers.linker import Linker
from felloe.bundle.linkers.load_commands import Wiring
from felloe.bundle.naming import Names, is_shared, own_names
from felloe.bundle.options import MACOS, BundleOptions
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
    Platform,
    Site,
    Source,
    macos,
    split_path_list,
)
from felloe.rewrite import AUTO, with_tags
from felloe.verify.systems.macos import check_minor_versions
from felloe.wheel import Plan, is_extension_name

_DEFAULT_FOLDER = ".dylibs"
_DEPLOYMENT_TARGET = "MACOSX_DEPLOYMENT_TARGET"
_HASH_DIGITS = 8


class MacOSLinker(Linker):
    """Puts libraries in `PACKAGE/.dylibs` under their own names, and keeps every signature valid."""

    flag_group = MACOS

    def __init__(self, platform: Platform, options: BundleOptions) -> None:
        if options.peer_rules.only_warns_of_missing:
            options = structs.replace(options, ignore=(*options.ignore, codes.LIBRARY_MISSING))
        super().__init__(platform, options)
        self._required_architectures = macos.parse_architectures(
            options.require_archs or "", "--require-archs"
        )
        self._target_origin = "--macos-target" if options.macos_target else _DEPLOYMENT_TARGET
        target = options.macos_target or os.environ.get(_DEPLOYMENT_TARGET)
        self._deployment_target = macos.parse_release(target, self._target_origin) if target else None

    def check_options(self) -> None:
        options = self.options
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

    def host_loader(self, files: Files) -> Loader:
        assert isinstance(self.platform, macos.MacOS)
        ldpaths = self.options.ldpaths
        library_path = None if ldpaths is None else split_path_list(ldpaths)
        return self.platform.host_loader(files, library_path, self.options.executable_path)

    def roots(self, site: Site) -> list[Installed]:
        roots = super().roots(site)
        if self.options.peer_rules.reads_libraries_only:
            return [node for node in roots if self.platform.is_library_name(node.path)]
        return roots

    def leaves_out(self, name: str, path: str) -> bool:
        spellings = (name, path, os.path.realpath(path)) if path else (name,)
        return any(
            text in spelling for text in self.options.peer_rules.excluded_texts for spelling in spellings
        )

    def choose_names(self, graph: BundleGraph) -> Names:
        """Keep each library's name. It gets a hash only on request, or if a different file has that name."""
        names = own_names(graph)
        # No small file can stand for a library here, so one that is opened by name must bear that name.
        for name, node in _opened(graph):
            if node in names:
                names[node] = posixpath.basename(name)
        by_name = defaultdict(list)
        for node, name in names.items():
            by_name[name.lower()].append(node)
        public = self._public_copies(graph)
        matched: set[Match] = set()
        for node, name in dict(names).items():
            spellings = (name, graph.loaded[node].name)
            forced = self.settings.mangle.matching(*spellings)
            spared = self.settings.no_mangle.matching(*spellings)
            matched |= forced | spared
            may_rename = not self.options.no_mangle_all and node not in public
            if not spared and (forced or (may_rename and _differ(by_name[name.lower()]))):
                names[node] = self._hashed_name(node, name)
        return Names(names, frozenset(matched))

    def library_folder(self, plan: Plan) -> str:
        """Return delocate's folder: in the wheel's namesake package, else in its first, else beside them."""
        folder = self.options.lib_sdir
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

    def connect(self, plan: Plan, graph: BundleGraph, layout: Layout) -> Plan:
        plan = plan.with_entries(launchers(plan, graph, layout))
        public = self._public_copies(graph)
        wiring = Wiring(plan, graph, layout, public=public, sanitize_rpaths=self.options.sanitize_rpaths)
        changed = {}
        findings = []
        for node, path in layout.paths.items():
            changed[path], signature_changes = macos.edit_entry(
                path, plan.entries[path], wiring.edit_for(node)
            )
            if SignatureChange.CERTIFICATE_DROPPED in signature_changes:
                message = "the edit voids its vendor's signature, so it is signed ad hoc instead"
                hint = "that is enough for pip; an application that is notarised must sign it again"
                findings.append(codes.SIGNATURE_REPLACED.at(path, message, hint))
        return plan.with_entries(changed).with_findings([*findings, *_named_by_python(graph, layout)])

    def check_provided(self, graph: BundleGraph, provided: Sequence[Node]) -> Iterable[Finding]:
        needed = {edge.target for edge in graph.all_edges() if isinstance(edge.needer, InWheel | OnDisk)}
        for node in provided:
            if node in needed and node.binary.soname != f"{macos.RPATH}/{node.name}":
                message = (
                    f"its install name is not {macos.RPATH}/{node.name}, so it is found only when both "
                    "wheels are installed under one root"
                )
                hint = "install both in one environment, which is what pip and uv do"
                yield codes.NO_PRELOADER.at(graph.label(node), message, hint)

    def finish(self, plan: Plan, graph: BundleGraph) -> Plan:
        """Hold the plan to `--require-archs` and the deployment target, and raise its tag to that target."""
        errors = [*self._lacking_architectures(plan), *self._newer_than_target(plan)]
        if self.options.peer_rules.checks_users_architectures or self._required_architectures:
            errors += _narrower_than_users(graph)
        errors = self.settings.ignored.keep(errors)
        if errors:
            listed = "".join(f"\n  [{error.code}] {error.path}: {error.message}" for error in errors)
            message = f"{plan.name.distribution}-{plan.name.version} does not run where it should{listed}"
            raise DefectError(message, errors[0].hint, findings=errors)
        plan = plan.with_findings(self._warnings(graph))
        if self._deployment_target is None:
            return plan.with_findings(check_minor_versions(plan))
        if self.settings.plat != AUTO or self.options.no_update_tags:
            return plan
        releases = macos.promised_releases(plan.name.platforms)
        raised = {name: max(release, self._deployment_target) for name, release in releases.items()}
        return with_tags(plan, macos.format_tags(raised), None)

    def _public_copies(self, graph: BundleGraph) -> set[Node]:
        """Return the copies that code outside the graph may ask for by name, so that they must keep it."""
        public = {node for _, node in _opened(graph)} | set(graph.named)
        for node in graph.copies():
            name = graph.loaded[node].name
            if is_shared(graph, node, name) or self.settings.no_mangle.match(name):
                public.add(node)
        return public

    def _hashed_name(self, node: Node, name: str) -> str:
        digest = hashlib.sha256(self.options.salt.encode() + node.entry.blob.sha256()).hexdigest()
        stem, dot, rest = name.partition(".")
        return f"{stem}-{digest[:_HASH_DIGITS]}{dot}{rest}"

    def _lacking_architectures(self, plan: Plan) -> Iterator[Finding]:
        for path, binary in plan.host_binaries().items():
            absent = sorted(self._required_architectures - set(binary.target.architectures))
            if absent and (plan.entries[path].is_new or is_extension_name(path)):
                message = f"it has no code for {' or '.join(absent)}, which --require-archs asks for"
                hint = "build it for each architecture, or make one wheel for each and use `felloe merge`"
                yield codes.WRONG_ARCHITECTURE.at(path, message, hint)

    def _newer_than_target(self, plan: Plan) -> Iterator[Finding]:
        if self._deployment_target is None:
            return
        newest = macos.format_release(max(macos.needed_releases(plan).values()))
        hint = f"use builds for an older macOS, or set {self._target_origin} to {newest}"
        for architecture in plan.target.architectures:
            target = macos.on_architecture(self._deployment_target, architecture)
            for path, needed in macos.slice_releases(plan, architecture).items():
                if needed > target:
                    message = (
                        f"it needs macOS {macos.format_release(needed)} on {architecture}, and "
                        f"{self._target_origin} is {macos.format_release(self._deployment_target)}"
                    )
                    yield codes.TAG_NOT_EARNED.at(path, message, hint)

    def _warnings(self, graph: BundleGraph) -> Iterator[Finding]:
        if self.options.peer_rules.only_warns_of_missing:
            for edge in graph.all_edges():
                if edge.source is Source.MISSING and isinstance(edge.needer, InWheel | OnDisk):
                    message = f"it needs {edge.name}, which was not found"
                    hint = "the wheel works only on machines that have it"
                    yield codes.LIBRARY_MISSING.at(
                        graph.label(edge.needer), message, hint, severity="warning"
                    )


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


def _differ(nodes: Sequence[Node]) -> bool:
    return len(nodes) > 1 and len({node.entry.blob.sha256() for node in nodes}) > 1
