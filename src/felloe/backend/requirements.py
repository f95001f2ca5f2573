"""Reading dependencies from a requirements.txt."""

import re
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from felloe.errors import SettingsError
from felloe.text import read_text

_INCLUDE = re.compile(r"(?:-r\s*|--requirement[=\s]\s*)(.+)")
# These tell an installer where and how to look, and say nothing of what the wheel needs.
_INSTALLER_OPTION = re.compile(
    r"-[icf]|--(index-url|extra-index-url|no-index|find-links|constraint|trusted-host|pre"
    r"|prefer-binary|no-binary|only-binary|require-hashes|use-feature)\b"
)


def read_requirements(path: Path, including: tuple[Path, ...] = ()) -> list[Requirement]:
    """Return the requirements in a file, and in those that it includes. `including` led to this one."""
    if path.resolve() in including:
        raise SettingsError(f"{path} includes itself", "remove one of the -r lines")
    found: list[Requirement] = []
    line = ""
    named_by = f"the -r line in {including[-1]}" if including else "`requirements`"
    for number, part in enumerate([*read_text(path, f"correct {named_by}").splitlines(), ""], 1):
        line += re.sub(r"(^|\s)#.*", "", part)
        if line.endswith("\\"):
            line = line[:-1]
            continue
        text = re.sub(r"\s--hash[=\s]\s*\S+", "", line).strip()
        line = ""
        include = _INCLUDE.fullmatch(text)
        if include:
            found += read_requirements(path.parent / include[1].strip("'\""), (*including, path.resolve()))
        elif text and not _INSTALLER_OPTION.match(text):
            try:
                found.append(Requirement(text))
            except InvalidRequirement as error:
                raise SettingsError(
                    f"{path}, line {number}: a wheel cannot depend on {text!r}",
                    "write a name with an optional version, such as 'numpy>=2', or 'NAME @ URL'",
                ) from error
    return found
