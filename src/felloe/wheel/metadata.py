"""Reading and changing the fields of METADATA and WHEEL, leaving every other byte as it is."""

import re
from collections.abc import Iterable
from dataclasses import replace

from packaging.version import InvalidVersion, Version

from felloe.wheel.name import WheelName
from felloe.wheel.plan import Plan


def read_fields(content: bytes, name: str) -> list[str]:
    """Return the value of every `name` field in `content`, each on one line."""
    head, _, _ = _split(content)
    return [b" ".join(match[1].split()).decode(errors="replace") for match in _field(name).finditer(head)]


def set_fields(content: bytes, name: str, values: Iterable[str]) -> bytes:
    """Replace every `name` field by `values`, in the place of the first, or else after the last field."""
    head, newline, body = _split(content)
    lines = b"".join(f"{name}: {value}".encode() + newline for value in values)
    first = _field(name).search(head)
    at = first.start() if first else len(head)
    return head[:at] + lines + _field(name).sub(b"", head[at:]) + body


def fields_of(plan: Plan, file: str, name: str) -> list[str]:
    """Return the values of a field in a plan's METADATA or WHEEL, which `file` names."""
    return read_fields(plan.entries[f"{plan.dist_info}/{file}"].read(), name)


def with_fields(plan: Plan, file: str, name: str, values: list[str]) -> Plan:
    """Return the plan with `values` for a field of METADATA or WHEEL. No values remove the field."""
    if fields_of(plan, file, name) == values:
        return plan
    path = f"{plan.dist_info}/{file}"
    return plan.with_file(path, set_fields(plan.entries[path].read(), name, values), f"{name} changed")


def renamed(plan: Plan, name: WheelName) -> Plan:
    """Make METADATA, WHEEL, `.dist-info` and `.data` agree with the file name `name`."""
    try:
        same_version = [Version(v) for v in fields_of(plan, "METADATA", "Version")] == [name.version]
    except InvalidVersion:
        same_version = False
    if not same_version:
        plan = with_fields(plan, "METADATA", "Version", [str(name.version)])
    tags = sorted(map(str, name.tags))
    if sorted(fields_of(plan, "WHEEL", "Tag")) != tags:
        plan = with_fields(plan, "WHEEL", "Tag", tags)
    plan = with_fields(plan, "WHEEL", "Build", [name.build] if name.build else [])

    old_stem = plan.dist_info.removesuffix(".dist-info")
    stem = f"{name.distribution}-{name.version}"
    if same_version and old_stem.endswith(f"-{name.version}"):
        return replace(plan, name=name)
    entries = {}
    for path, entry in plan.entries.items():
        top, slash, rest = path.partition("/")
        if slash and top in (plan.dist_info, plan.data_folder):
            path = f"{stem}{top.removeprefix(old_stem)}/{rest}"
        entries[path] = entry
    return replace(plan, name=name, dist_info=f"{stem}.dist-info", entries=entries)


def _field(name: str) -> re.Pattern[bytes]:
    """A field with its continuation lines."""
    return re.compile(rb"^%b:(.*\n(?:[ \t].*\n)*)" % re.escape(name.encode()), re.IGNORECASE | re.MULTILINE)


def _split(content: bytes) -> tuple[bytes, bytes, bytes]:
    """The fields, the line ending in use, and the rest from the first empty line."""
    content = content.removeprefix(b"\xef\xbb\xbf")
    newline = b"\r\n" if content.partition(b"\n")[0].endswith(b"\r") else b"\n"
    blank = re.search(rb"(?<=\n)\r?\n", content)
    head, body = (content[: blank.start()], content[blank.start() :]) if blank else (content, b"")
    return head if head.endswith(b"\n") or not head else head + newline, newline, body
