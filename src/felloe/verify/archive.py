"""Whether one wheel will upload, install the same way everywhere, and keep the promise of its tags."""

import contextlib
import stat
import unicodedata
from collections.abc import Iterator

from packaging.tags import Tag, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from felloe.archive import FLAG_DESCRIPTOR, strict_breaches
from felloe.binary import HostBinary, System
from felloe.findings import Finding, Severity, codes
from felloe.platforms import platform_for, platform_for_target
from felloe.verify.systems import checks_for
from felloe.wheel import Plan, Wheel, is_extension_name
from felloe.wheel.metadata import fields_of

_REPACK = "`felloe retag` writes the archive afresh"


def check_archive(wheel: Wheel) -> Iterator[Finding]:
    """Report what PyPI or uv refuses in the ZIP archive itself."""
    for path, breach in strict_breaches(wheel.archive):
        yield codes.ZIP_STRICT.at(path, f"{breach}, so PyPI or uv refuses the wheel", _REPACK)
    streamed = [member.name for member in wheel.archive.members if member.flags & FLAG_DESCRIPTOR]
    if streamed:
        message = f"{len(streamed)} members have data descriptors, which PyPI refuses in new uploads"
        yield codes.ZIP_DESCRIPTOR.at(streamed[0], message, _REPACK)
    for path, member in wheel.members.items():
        if path != member.name:
            yield codes.ZIP_STRICT.at(path, f"it is stored under the irregular name {member.name!r}", _REPACK)


def check_contents(plan: Plan) -> Iterator[Finding]:
    """Report metadata that disagrees with the file name, links, lost run bits and unfit names."""
    yield from _check_identity(plan)
    yield from _check_tags_agree(plan)
    yield from _check_modes(plan)
    yield from check_names(plan)


def _check_identity(plan: Plan) -> Iterator[Finding]:
    name, metadata = plan.name, f"{plan.dist_info}/METADATA"
    project = ", ".join(fields_of(plan, "METADATA", "Name"))
    version = ", ".join(fields_of(plan, "METADATA", "Version"))
    folder_project, _, folder_version = plan.dist_info.removesuffix(".dist-info").rpartition("-")
    for path, found in ((metadata, project), (plan.dist_info, folder_project)):
        if canonicalize_name(found) != name.project:
            message = f"it names the project {found!r}, and the file name says {name.distribution!r}"
            yield codes.NAME_MISMATCH.at(path, message, "restore the file's name")
    for path, found in ((metadata, version), (plan.dist_info, folder_version)):
        if _version(found) != name.version:
            message = f"it gives the version {found!r}, and the file name says {str(name.version)!r}"
            yield codes.VERSION_MISMATCH.at(path, message, "`felloe retag` makes them agree")


def _check_tags_agree(plan: Plan) -> Iterator[Finding]:
    name, path = plan.name, f"{plan.dist_info}/WHEEL"
    hint = "`felloe retag` makes them agree"
    lines = fields_of(plan, "WHEEL", "Tag")
    listed: set[Tag] = set()
    for line in lines:
        with contextlib.suppress(ValueError):
            listed |= parse_tag(line)
    if listed != name.tags:
        named = ", ".join(sorted(map(str, name.tags)))
        message = f"it lists {', '.join(lines) or 'no tag'}, and the file name says {named}"
        # Installers are misled only if the two have nothing in common.
        severity: Severity = "warning" if listed & name.tags else "error"
        yield codes.TAG_MISMATCH.at(path, message, hint, severity=severity)
    build = "".join(fields_of(plan, "WHEEL", "Build"))
    if build != name.build:
        message = f"it gives the build tag {build!r}, and the file name says {name.build!r}"
        yield codes.TAG_MISMATCH.at(path, message, hint, severity="warning")


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _check_modes(plan: Plan) -> Iterator[Finding]:
    programs = set(plan.programs())
    for path, entry in plan.entries.items():
        if stat.S_ISLNK(entry.mode):
            target = entry.blob.reader().read(0, 200).decode(errors="replace")
            message = f"it is a link to {target}, which installers write as a text file"
            yield codes.LINK.at(path, message, "`felloe retag` resolves links")
        elif path in programs and not (entry.mode & 0o111 and stat.S_ISREG(entry.mode)):
            message = f"it is a program, and with the mode {entry.mode:o} pip installs it without run bits"
            yield codes.NOT_EXECUTABLE.at(path, message, "`felloe retag` restores them")


def check_names(plan: Plan) -> Iterator[Finding]:
    """Report members whose names collide, or cannot be created, where the wheel's tag lets it install."""
    platform = platform_for_target(plan.name.target)
    seen: dict[str, str] = {}
    folders: dict[str, None] = {}
    for path in plan.entries:
        folder = path.rpartition("/")[0]
        while folder and folder not in folders:
            folders[folder] = None
            folder = folder.rpartition("/")[0]
    folder_names = {folded_name(folder): folder for folder in folders}
    for path in plan.entries:
        folded = folded_name(path)
        if folded in folder_names:
            message = f"it and the folder {folder_names[folded]} have one name on Windows and macOS"
            yield codes.NAME_COLLISION.at(
                path, message, "rename one of them", severity=platform.case_collision
            )
        other = seen.setdefault(folded, path)
        if other != path:
            message = f"it and {other} are one file on Windows and macOS"
            yield codes.NAME_COLLISION.at(
                path, message, "rename one of them", severity=platform.case_collision
            )
    yield from platform.check_paths(plan)


def folded_name(path: str) -> str:
    """Return a key that is equal for names which differ only in case or Unicode form."""
    return path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()


def check_platform_tag(plan: Plan) -> Iterator[Finding]:
    """Report binaries that are for another machine than the tag names, or need more than it promises."""
    yield from _check_architecture(plan)
    yield from checks_for(platform_for(plan)).check_tags(plan)


def _check_architecture(plan: Plan) -> Iterator[Finding]:
    tagged = plan.name.target
    if tagged.system is System.OTHER:
        return
    extensions = {}
    for path, entry in plan.entries.items():
        if isinstance(entry.binary, HostBinary) and entry.binary.is_dynamic and is_extension_name(path):
            extensions[path] = entry.binary
    # Some wheels carry builds for several machines and choose one at run time.
    if not extensions or any(binary.target.overlaps(tagged) for binary in extensions.values()):
        return
    if plan.target == tagged and plan.host_binaries():
        return
    path, binary = next(iter(extensions.items()))
    message = f"it is built for {binary.target}, and the wheel is tagged {'.'.join(plan.name.platforms)}"
    severity: Severity = "warning" if tagged.system is System.ANY else "error"
    hint = "tag the wheel for the machine that it was built for"
    yield codes.WRONG_ARCHITECTURE.at(path, message, hint, severity=severity)
