"""Wheels cannot hold links. One real file stays, and its other names become aliases or copies."""

import posixpath
import shlex
import stat

from felloe.binary import Elf, read_binary
from felloe.binary.elf.alias import alias_library
from felloe.blob import BytesBlob
from felloe.findings import Finding
from felloe.platforms.site import origin_entry, relative_path
from felloe.wheel import Entry, Plan
from felloe.wheel.plan import PROGRAM

_MOST_HOPS = 40
# bash, because programs such as clang and lld act on the name that they were called by.
_LAUNCHER = (
    '#!/usr/bin/env bash\n# Added by felloe, in place of a link.\nexec -a "$0" "${BASH_SOURCE[0]%/*}"/'
)


def alias_of(real: Entry, real_path: str, alias_path: str) -> Entry:
    """A second name for a library or a program. Anything else, or what cannot have one, is copied."""
    role = real.binary.role if isinstance(real.binary, Elf) else ""
    folder = relative_path(posixpath.dirname(real_path), posixpath.dirname(alias_path))
    route, name, own_name = (
        origin_entry(folder),
        posixpath.basename(real_path),
        posixpath.basename(alias_path),
    )
    # Beside the wheel's own program a copy works as well, and patterns that name it go on matching.
    if role in ("program", "static") and not (real.origin and folder == "."):
        launcher = _LAUNCHER + shlex.quote(f"{folder}/{name}") + ' "$@"\n'
        return Entry(
            BytesBlob(launcher.encode("utf-8", "surrogateescape")), PROGRAM, reason=f"starts {real_path}"
        )
    if role != "library":
        return real._replace(origin="", reason=f"a copy of {real_path}")
    # An alias that asked for its own name would be given itself.
    needed, soname = (f"{route}/{name}", "") if name == own_name else (name, own_name)
    image = alias_library(real.blob.reader(), needed, route, soname, linkable=alias_path.endswith(".so"))
    if image is None:
        return real._replace(origin="", reason=f"a copy of {real_path}")
    blob = BytesBlob(image)
    return Entry(blob, real.mode, read_binary(blob), reason=f"another name for {real_path}")


def under_all_names(entry: Entry, paths: list[str]) -> dict[str, Entry]:
    """`paths` all lead to `entry`, the first directly. A library lives under its SONAME if that is one."""
    soname = entry.binary.soname if isinstance(entry.binary, Elf) else ""
    by_soname = posixpath.join(posixpath.dirname(paths[0]), soname)
    home = by_soname if soname and by_soname in paths else paths[0]
    return {path: entry if path == home else alias_of(entry, home, path) for path in paths}


def broken_link(path: str, target: str, problem: str) -> Finding:
    message = f"it is a link to {target}, which {problem}, so it is left out"
    return Finding("link-broken", "warning", path, message, "mend or remove the link if it matters")


def resolve_links(plan: Plan) -> Plan:
    """Replace the link entries that some archivers store."""
    links = {
        path: entry.blob.reader().read(0, 4096).decode(errors="replace")
        for path, entry in plan.entries.items()
        if stat.S_ISLNK(entry.mode)
    }
    names: dict[str, list[str]] = {}
    findings = []
    for path, text in links.items():
        target = _follow(path, links)
        inside = [target] if target in plan.entries else []
        if target and not inside and not path.startswith(f"{target}/"):
            inside = [file for file in plan.entries if file.startswith(f"{target}/")]
        files = {file: real for file in inside if (real := _follow(file, links)) in plan.entries}
        for file, real in files.items():
            names.setdefault(real, [real]).append(path + file.removeprefix(target))
        if not files:
            loops = target in ("", ".") or path.startswith(f"{target}/")
            findings.append(
                broken_link(path, text, "leads round in a loop" if loops else "is not in the wheel")
            )
    resolved = {
        path: entry
        for real, paths in names.items()
        for path, entry in under_all_names(plan.entries[real], paths).items()
    }
    return plan.changing(resolved, removed=links).noting(findings) if links else plan


def _follow(path: str, links: dict[str, str]) -> str:
    """Empty for a loop."""
    for _ in range(_MOST_HOPS):
        parts = path.split("/")
        link = next((p for end in range(1, len(parts) + 1) if (p := "/".join(parts[:end])) in links), None)
        if link is None:
            return path
        path = posixpath.normpath(
            posixpath.join(posixpath.dirname(link), links[link]) + path.removeprefix(link)
        )
    return ""
