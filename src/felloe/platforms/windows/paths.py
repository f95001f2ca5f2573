"""The file names that Windows cannot create."""

import re
from collections.abc import Iterator

from felloe.findings import Finding, Severity, codes
from felloe.wheel import Plan

# 260 characters in all, less a usual site-packages folder.
PATH_BUDGET = 180
_UNFIT = re.compile(r'[<>:"|?*]|[. ](?:/|$)|(?:^|/)(?:con|prn|aux|nul|com\d|lpt\d)(?:[./]|$)', re.IGNORECASE)


def check_windows_paths(plan: Plan, severity: Severity) -> Iterator[Finding]:
    """Report members whose names are reserved or too long. `severity` is that of a reserved name."""
    for path in filter(_UNFIT.search, plan.entries):
        yield codes.NAME_INVALID.at(
            path, "Windows cannot create a file of this name", "rename it", severity=severity
        )
    too_long = [path for path in plan.entries if len(path) > PATH_BUDGET]
    if too_long:
        longest = max(too_long, key=len)
        message = (
            f"it has {len(longest)} characters, the longest of {len(too_long)} over {PATH_BUDGET}, "
            f"which leaves {max(0, 258 - len(longest))} of Windows' 260 for the environment's folder"
        )
        hint = "shorten it, or have users enable long paths"
        yield codes.PATH_TOO_LONG.at(longest, message, hint)
