"""Byte counts as people write them."""

import re

_UNITS = {"": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", 1)
    for suffix, base in (("", 1000), ("i", 1024))
}


def format_size(count: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count} B"


def parse_size(text: str) -> int | None:
    """Reads 900MB, 1.5GiB or a plain number. None if it is none of those."""
    match = re.fullmatch(r"(\d{1,18}(?:\.\d+)?) ?([kmgt]i?)?b?", text.strip().lower())
    return int(float(match[1]) * _UNITS[match[2] or ""]) if match else None
