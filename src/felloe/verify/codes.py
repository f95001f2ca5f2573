"""Every finding code. docs/findings.md explains each, and a test keeps the two in step."""

from collections.abc import Iterable

from felloe.errors import SettingsError
from felloe.settings import suggest

CODES = frozenset(
    """
    member-damaged binary-malformed zip-strict zip-descriptor link not-executable name-collision name-invalid
    path-too-long record-malformed record-mismatch record-missing-file record-unlisted-file
    record-lists-folder name-mismatch version-mismatch tag-mismatch

    library-missing library-off-path library-from-requirement library-from-driver library-excluded
    requirement-missing needs-libpython symbol-version-missing version-need-orphaned search-path-leak
    segment-layout executable-stack page-size bundled-driver bundled-stub duplicate-runtime runtime-renamed
    msvc-runtime-missing msvc-runtime-old load-flags companion-missing companion-renamed data-missing

    tag-not-earned isa-level wrong-architecture gpu-not-covered gpu-unknown

    run-failed run-crashed run-timed-out loaded-from-host dlopen-failed

    record-mended pattern-unused sdk-version-unknown companion-optional opens-unbundled embedded-path
    link-broken not-redistributable local-version gpu-data-dropped not-stripped no-preloader
    """.split()  # noqa: SIM905
)


def known_codes(codes: Iterable[str]) -> frozenset[str]:
    wanted = frozenset(code for value in codes for code in value.split(","))
    for code in sorted(wanted - CODES):
        raise SettingsError(f"there is no finding code {code!r}", suggest(code, CODES))
    if "member-damaged" in wanted:
        raise SettingsError(
            "member-damaged cannot be ignored: no other check can run on such a wheel",
            "download or build it again",
        )
    return wanted
