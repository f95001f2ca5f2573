"""Parsing the metadata of a file in an index."""

import re

from packaging.utils import canonicalize_name
from packaging.version import Version

from felloe.errors import FormatError
from felloe.repository.files import FileName
from felloe.requirements import PackageMetadata, parse_dependency


def parse_metadata(data: bytes, name: FileName, build_requires: tuple[str, ...] = ()) -> PackageMetadata:
    """Parse METADATA or PKG-INFO, which must describe the file called `name`."""
    from email.parser import HeaderParser

    # The description can be long, and is not needed.
    head = re.split(rb"\r?\n\r?\n", data, maxsplit=1)[0]
    headers = HeaderParser().parsestr(head.decode("utf-8-sig", "replace"))

    def field(key: str) -> list[str]:
        return [" ".join(str(value).split()) for value in headers.get_all(key, ())]

    version = _check_identity(" ".join(field("Name")), " ".join(field("Version")), name)
    metadata = PackageMetadata(
        requires=tuple(field("Requires-Dist")),
        extras=tuple(map(canonicalize_name, field("Provides-Extra"))),
        requires_python=",".join(field("Requires-Python")),
        build_requires=build_requires,
        omits_label=version != name.version,
    )
    for text in (*metadata.requires, *build_requires):
        try:
            parse_dependency(text)
        except ValueError:
            raise FormatError(
                f"{name.text} has a requirement that is not valid: {text[:200]!r}",
                "correct it and build again",
            ) from None
    return metadata


def _check_identity(project: str, version_text: str, name: FileName) -> Version:
    """Return the stated version, which must be the file's. A wheel's name may add a label to it."""
    allowed = {name.version}
    if name.wheel is not None:
        allowed.add(Version(name.version.public))
    try:
        version = Version(version_text)
        if canonicalize_name(project) == name.project and version in allowed:
            return version
    except ValueError:
        pass
    stated = f"{project or 'no name'} {version_text or 'with no version'}"
    raise FormatError(
        f"the metadata of {name.text} describes {stated[:200]}",
        "installers refuse a renamed file; restore its name, or change its version with `felloe retag`",
    )
