"""Will the archive upload, and install the same way everywhere?"""

import re
import stat
import unicodedata
from collections.abc import Iterator

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from felloe.archive.records import FLAG_DESCRIPTOR
from felloe.archive.strict import strict_breaches
from felloe.binary import Elf
from felloe.findings import Finding, Severity
from felloe.wheel import Plan, Wheel
from felloe.wheel.metadata import fields_of

# 260 characters in all, less a usual site-packages folder.
WINDOWS_PATH_BUDGET = 180
_REPACK = "`felloe retag` writes the archive afresh"
_UNFIT_FOR_WINDOWS = re.compile(
    r'[<>:"|?*]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE
)


def check_archive(wheel: Wheel) -> Iterator[Finding]:
    for path, breach in strict_breaches(wheel.archive):
        yield Finding("zip-strict", "error", path, f"{breach}, so PyPI or uv refuses the wheel", _REPACK)
    if streamed := [member.name for member in wheel.archive.members if member.flags & FLAG_DESCRIPTOR]:
        message = f"{len(streamed)} members have data descriptors, which PyPI refuses in new uploads"
        yield Finding("zip-descriptor", "warning", streamed[0], message, _REPACK)
    for path, member in wheel.members.items():
        if path != member.name:
            yield Finding(
                "zip-strict", "error", path, f"it is stored under the irregular name {member.name!r}", _REPACK
            )


def check_contents(plan: Plan) -> Iterator[Finding]:
    yield from _check_identity(plan)
    yield from _check_modes(plan)
    yield from check_names(plan)


def _check_identity(plan: Plan) -> Iterator[Finding]:
    name, metadata, wheel = plan.name, f"{plan.dist_info}/METADATA", f"{plan.dist_info}/WHEEL"
    project, version = (", ".join(fields_of(plan, "METADATA", key)) for key in ("Name", "Version"))
    folder_project, _, folder_version = plan.dist_info.removesuffix(".dist-info").rpartition("-")
    for path, found in ((metadata, project), (plan.dist_info, folder_project)):
        if canonicalize_name(found) != name.project:
            message = f"it names the project {found!r}, and the file name says {name.distribution!r}"
            yield Finding("name-mismatch", "error", path, message, "restore the file's name")
    for path, found in ((metadata, version), (plan.dist_info, folder_version)):
        if _version(found) != name.version:
            message = f"it gives the version {found!r}, and the file name says {str(name.version)!r}"
            yield Finding("version-mismatch", "error", path, message, "`felloe retag` makes them agree")
    listed = fields_of(plan, "WHEEL", "Tag")
    expanded = {
        f"{python}-{abi}-{platform}".lower()
        for fields in (tag.split("-") for tag in listed if tag.count("-") == 2)
        for python in fields[0].split(".")
        for abi in fields[1].split(".")
        for platform in fields[2].split(".")
    }
    if expanded != (tags := set(map(str, name.tags))):
        message = (
            f"it lists {', '.join(listed) or 'no tag'}, and the file name says {', '.join(sorted(tags))}"
        )
        # Installers are misled only if the two have nothing in common.
        severity: Severity = "warning" if expanded & tags else "error"
        yield Finding("tag-mismatch", severity, wheel, message, "`felloe retag` makes them agree")
    if (build := "".join(fields_of(plan, "WHEEL", "Build"))) != name.build:
        message = f"it gives the build tag {build!r}, and the file name says {name.build!r}"
        yield Finding("tag-mismatch", "warning", wheel, message, "`felloe retag` makes them agree")


def _version(text: str) -> Version | None:
    try:
        return Version(text)
    except InvalidVersion:
        return None


def _check_modes(plan: Plan) -> Iterator[Finding]:
    for path, entry in plan.entries.items():
        if stat.S_ISLNK(entry.mode):
            target = entry.blob.reader().read(0, 200).decode(errors="replace")
            message = f"it is a link to {target}, which installers write as a text file"
            yield Finding("link", "error", path, message, "`felloe retag` resolves links")
        elif is_program(path, entry.binary, plan) and not (entry.mode & 0o111 and stat.S_ISREG(entry.mode)):
            message = f"it is a program, and with the mode {entry.mode:o} pip installs it without run bits"
            yield Finding("not-executable", "error", path, message, "`felloe retag` restores them")


def is_program(path: str, binary: object, plan: Plan) -> bool:
    return (
        isinstance(binary, Elf)
        and binary.role in ("program", "static")
        and ("linux", binary.architecture) == (plan.name.system, plan.name.architecture)
        and not re.search(r"\.so($|\.)", path)
    )


def check_names(plan: Plan) -> Iterator[Finding]:
    on_windows = plan.name.system in ("windows", "any")
    seen: dict[str, str] = {}
    for path in plan.entries:
        folded = path.lower() if path.isascii() else unicodedata.normalize("NFC", path).casefold()
        if (other := seen.setdefault(folded, path)) != path:
            message = f"it and {other} are one file on Windows and macOS"
            yield Finding(
                "name-collision",
                "warning" if plan.name.system == "linux" else "error",
                path,
                message,
                "rename one of them",
            )
        if on_windows and _UNFIT_FOR_WINDOWS.search(path):
            severity: Severity = "error" if plan.name.system == "windows" else "warning"
            yield Finding(
                "name-invalid", severity, path, "Windows cannot create a file of this name", "rename it"
            )
    longest = max(plan.entries, key=len)
    if on_windows and len(longest) > WINDOWS_PATH_BUDGET:
        count = sum(len(path) > WINDOWS_PATH_BUDGET for path in plan.entries)
        message = (
            f"it has {len(longest)} characters, the longest of {count} over {WINDOWS_PATH_BUDGET}, "
            f"which leaves {max(0, 258 - len(longest))} of Windows' 260 for the environment's folder"
        )
        yield Finding(
            "path-too-long", "warning", longest, message, "shorten it, or have users enable long paths"
        )
