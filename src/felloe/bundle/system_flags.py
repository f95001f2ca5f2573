"""Saying that a flag for one system's wheels was given for another's.

That is no error, so that one table in pyproject.toml can serve a project's whole matrix.
"""

from collections.abc import Iterator

from felloe.bundle.options import MACOS, BundleOptions
from felloe.findings import Finding, codes
from felloe.settings import settings_of

# The headings of flags that only one linker reads.
_SYSTEM_GROUPS = (MACOS,)


def flags_for_other_systems(options: BundleOptions, own_group: str) -> Iterator[Finding]:
    """Yield a note for each such flag that was given, unless it is under the heading `own_group`."""
    for setting in settings_of(type(options)):
        group = setting.flag.group
        value = getattr(options, setting.name)
        if group in _SYSTEM_GROUPS and group != own_group and value != setting.default:
            flag = f"--{setting.opposite_key}" if value is False else setting.long
            yield codes.FLAG_UNUSED.at("", f"{flag} is for {group}, and had no effect on this one")
