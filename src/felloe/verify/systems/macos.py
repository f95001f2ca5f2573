"""What only dyld, the kernel's signature check and macOS's tags find wrong with a wheel."""

from collections import Counter
from collections.abc import Iterator

from felloe.binary.jumps import Jump
from felloe.binary.macho import MachO, Slice, dyld_refusals, needs_signature, read_signature, stale_pages
from felloe.binary.macho.jumps import stray_jumps
from felloe.errors import FormatError
from felloe.findings import Finding, Place, Severity, codes
from felloe.platforms import Edge, Installed, InstalledGraph, Node, Platform, Source, relative_path
from felloe.platforms.macos import (
    RPATH,
    can_match_install_name,
    format_release,
    format_tags,
    is_for_macos,
    is_module,
    is_portable,
    loader_path,
    needed_releases,
    promised_releases,
    slice_releases,
    tag_release,
    unusable_version,
    violations,
)
from felloe.verify.systems.checks import OffPath, SystemChecks
from felloe.wheel import Plan

# dyld refuses a library named twice only in files that were built with this SDK or a later one.
_SDK_THAT_REFUSES_DUPLICATES = (15, 0, 0)


class MacOSChecks(SystemChecks):
    """The checks of Mach-O files."""

    def __init__(self, platform: Platform) -> None:
        super().__init__(platform)
        # By an install name and the content of a file that has it, the other files that have it.
        self._rivals: dict[tuple[str, bytes], list[Installed]] = {}

    def check_tags(self, plan: Plan) -> Iterator[Finding]:
        """Report the files that need a newer macOS than the tags promise."""
        for tag in plan.name.platforms:
            for code, _, message in unusable_version(tag):
                yield code.at("", f"it is tagged {tag}, and {message}", "run `felloe retag`")
        promised = promised_releases(plan.name.platforms)
        for code, path, message in violations(plan, promised):
            if code == codes.TAG_NOT_EARNED:
                earned = ".".join(format_tags(needed_releases(plan)))
                hint = f"build it with an older MACOSX_DEPLOYMENT_TARGET, or retag the wheel {earned}"
                yield code.at(path, f"{message}, which the wheel's tag does not promise", hint)
        yield from check_minor_versions(plan)

    def check_headers(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report what macOS refuses in a file's headers and signatures, or what leads out of the wheel."""
        binary, path = node.binary, graph.place(node)
        assert isinstance(binary, MachO)
        leaked = [rpath or '""' for rpath in binary.search_path if not is_portable(rpath)]
        if leaked:
            message = "its rpaths lead outside the wheel, to:"
            hint = "whatever a user has there is loaded; `felloe bundle` removes such rpaths"
            yield codes.SEARCH_PATH_LEAK.at(path, message, hint, details=leaked)
        yield from _check_own_architectures(graph, node, binary)
        for found in _loaded_slices(node, binary):
            if not is_for_macos(found):
                message = (
                    f"its {found.architecture} code is built for {found.platforms[0]}, and not for macOS"
                )
                yield codes.WRONG_ARCHITECTURE.at(path, message, "build it against the macOS SDK")
            yield from _check_duplicates(path, found)
            if not binary.signatures_checked:
                yield from _check_signature(path, node, found)

    def check_edges(self, graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
        """Report libraries that lack an architecture or share an install name, and a need for libpython."""
        for edge in graph.edges[node]:
            if edge.source in (Source.WHEEL, Source.INHERITED):
                yield from _check_library_architectures(graph, node, edge)
                yield from self._check_install_name(graph, edge)
            elif (
                edge.source is Source.EXCLUDED and edge.name.startswith(RPATH) and not node.binary.search_path
            ):
                message = f"it needs {edge.name} and has no rpath, so it loads only after that library"
                hint = "import the package that holds it first, or keep the rpaths with --no-sanitize-rpaths"
                yield codes.LIBRARY_OFF_PATH.at(graph.place(node), message, hint, severity="warning")
            elif edge.source is Source.INTERPRETER:
                message = f"it needs {edge.name}; under any other Python it fails to load, or crashes"
                hint = "link an extension with `-undefined dynamic_lookup`, and not against Python's library"
                yield codes.NEEDS_LIBPYTHON.at(graph.place(node), message, hint)
        yield from _check_second_runtime(graph, node)

    def _check_install_name(self, graph: InstalledGraph, edge: Edge) -> Iterator[Finding]:
        assert edge.target is not None
        namesakes = graph.named(edge.name)
        if not can_match_install_name(edge.name) or namesakes in ([], [edge.target]):
            return
        digest = edge.target.entry.blob.sha256()
        if (edge.name, digest) not in self._rivals:
            claimants = [other for other in namesakes if other.binary.soname == edge.name]
            rivals = [other for other in claimants if other.entry.blob.sha256() != digest]
            self._rivals[edge.name, digest] = rivals
        for other in self._rivals[edge.name, digest]:
            if other.binary.target.overlaps(edge.target.binary.target):
                meant, loaded = graph.label(edge.target), graph.label(other)
                message = (
                    f"it needs {edge.name} and means {meant}, but gets {loaded}, "
                    "which has that install name, if that is loaded first"
                )
                hint = "run `felloe bundle`, which refers to each library by its path"
                yield codes.INSTALL_NAME_COLLISION.at(graph.place(edge.needer), message, hint)

    def load_refusals(self, node: Node, *, is_opened: bool) -> Iterator[str]:
        """Yield each reason in a library's load commands for which dyld refuses it."""
        return self.start_refusals(node)

    def start_refusals(self, node: Node) -> Iterator[str]:
        assert isinstance(node.binary, MachO)
        for found in node.binary.slices:
            if found.is_dynamic and found.architecture in self.platform.target.architectures:
                yield from dyld_refusals(found)

    def stray_jumps(self, node: Installed) -> Iterator[Jump]:
        assert isinstance(node.binary, MachO)
        reader = node.entry.blob.reader()
        for found in _loaded_slices(node, node.binary):
            yield from stray_jumps(found.open(reader))

    def explain_off_path(self, graph: InstalledGraph, edge: Edge) -> OffPath:
        assert edge.target is not None
        detail = ""
        if edge.name.startswith(RPATH):
            detail = f" ({':'.join(edge.needer.binary.search_path) or 'no rpaths'})"
        name = loader_path(relative_path(edge.target.location, edge.needer.folder))
        return OffPath(detail, f"run `felloe bundle`, which changes that name to {name}")


def check_minor_versions(plan: Plan) -> Iterator[Finding]:
    """Report, for each architecture, a file that needs a later update of macOS than a tag can state."""
    for architecture, release in promised_releases(plan.name.platforms).items():
        later = {}
        for path, needed in slice_releases(plan, architecture).items():
            if needed > release and tag_release(needed) == release:
                later[path] = needed
        if later:
            path = max(later, key=later.__getitem__)
            message = (
                f"it needs macOS {format_release(later[path])} on {architecture}, and a tag cannot say "
                f"more than {release[0]}, so the wheel also installs on {format_release(release)}"
            )
            hint = f"build it for {release[0]}.0, or tell users which release they need"
            yield codes.MACOS_MINOR_VERSION.at(path, message, hint)


def check_architectures(graph: InstalledGraph) -> Iterator[Finding]:
    """Report only the files that lack code for an architecture on which they are wanted."""
    for node in graph.nodes:
        assert isinstance(node.binary, MachO)
        yield from _check_own_architectures(graph, node, node.binary)
        for edge in graph.edges[node]:
            if edge.source in (Source.WHEEL, Source.INHERITED):
                yield from _check_library_architectures(graph, node, edge)


def _loaded_slices(node: Installed, binary: MachO) -> list[Slice]:
    """Return the slices that some machine of the wheel's tags loads."""
    architectures = node.plan.target.architectures
    return [found for found in binary.slices if found.is_dynamic and found.architecture in architectures]


def _check_own_architectures(graph: InstalledGraph, node: Installed, binary: MachO) -> Iterator[Finding]:
    absent = sorted(set(node.plan.target.architectures) - set(binary.target.architectures))
    if not absent:
        return
    is_extension = is_module(node.path, binary)
    # A library that only some slices need may be thin. Whoever needs it is checked for that.
    if not is_extension and graph.edges_to(node):
        return
    severity: Severity = "error" if is_extension else "warning"
    message = f"it has no code for {' or '.join(absent)}, which the wheel's tag promises"
    hint = f"build it for each architecture, or tag the wheel for {binary.architecture} alone with --plat"
    yield codes.WRONG_ARCHITECTURE.at(graph.place(node), message, hint, severity=severity)


def _check_library_architectures(graph: InstalledGraph, node: Installed, edge: Edge) -> Iterator[Finding]:
    assert isinstance(node.binary, MachO) and edge.target is not None
    for found in _loaded_slices(node, node.binary):
        if found.architecture in edge.target.binary.target.architectures:
            continue
        if any(each.name == edge.name and not each.weak for each in found.dependencies):
            library = graph.label(edge.target)
            message = f"its {found.architecture} code needs {library}, which has none for that architecture"
            hint = "bundle a universal build of that library, or make two wheels and use `felloe merge`"
            yield codes.WRONG_ARCHITECTURE.at(graph.place(node), message, hint)


def _check_second_runtime(graph: InstalledGraph, node: Installed) -> Iterator[Finding]:
    """Report an OpenMP runtime in a wheel that extends a framework, which brings its own.

    On Linux the second would answer to the first one's SONAME. dyld loads both.
    """
    if not graph.catalog.one_per_process(node.name):
        return
    for edge in graph.all_edges():
        is_framework = edge.source in (Source.REQUIREMENT, Source.UNDECLARED) and graph.catalog.framework(
            edge.name
        )
        if is_framework and graph.installed(edge.needer).plan is node.plan:
            message = f"{edge.project} loads its own OpenMP runtime, and a process with two of them crashes"
            hint = f"use that one: give {edge.project}'s wheel to `felloe bundle --provided-by`"
            yield codes.DUPLICATE_RUNTIME.at(graph.place(node), message, hint)
            return


def _check_duplicates(path: Place, found: Slice) -> Iterator[Finding]:
    for rpath, count in Counter(found.rpaths).items():
        if count > 1:
            message = f"it has the rpath {rpath} {count} times, which dyld refuses from macOS 15.4"
            yield codes.DUPLICATE_LOAD_COMMAND.at(path, message, "`felloe bundle` removes the repeats")
    is_refused = found.sdk_version is not None and found.sdk_version >= _SDK_THAT_REFUSES_DUPLICATES
    for name, count in Counter(dependency.name for dependency in found.dependencies).items():
        if count > 1:
            severity: Severity = "error" if is_refused else "warning"
            message = f"it names {name} {count} times, which dyld refuses in files built with SDK 15 or later"
            yield codes.DUPLICATE_LOAD_COMMAND.at(
                path, message, "link it with that library once", severity=severity
            )


def _check_signature(path: Place, node: Installed, found: Slice) -> Iterator[Finding]:
    hint = "`felloe bundle` signs it, as does `codesign --force --sign -`"
    if not found.signed:
        if needs_signature(found):
            message = f"its {found.architecture} code is not signed, and macOS runs no such code"
            yield codes.SIGNATURE_MISSING.at(path, message, hint)
        return
    reader = found.open(node.entry.blob.reader())
    try:
        signature = read_signature(reader)
    except FormatError as error:
        yield codes.SIGNATURE_INVALID.at(path, f"on {found.architecture}, {error.message}", hint)
        return
    assert signature is not None
    stale = stale_pages(reader, signature)
    if stale:
        message = (
            f"its {found.architecture} code was changed after it was signed, first in the page at "
            f"{stale[0]:#x}, so macOS kills the process that loads it"
        )
        yield codes.SIGNATURE_INVALID.at(path, message, hint)
