"""Finding codes: writing a wheel."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Writing a wheel",
    codes=(
        Code("record-mended", "warning", "The input's RECORD was stale"),
        Code(
            "pattern-unused",
            "warning",
            "A glob or a `--provided-by` wheel matched nothing. `verify` reports it too",
        ),
        Code("link-broken", "warning", "A link dangles or loops, and was left out"),
        Code(
            "sdk-version-unknown", "warning", "No probe of the profile gave a version, so the SBOM lacks it"
        ),
        Code("not-redistributable", "warning", "The profile marks this file as not to be shipped"),
        Code(
            "not-stripped",
            "warning",
            "`strip` would break this file, so it stays whole; a note if the wheel is for Windows",
            also=("note",),
        ),
        Code(
            "no-preloader",
            "warning",
            "A provider's library is found only under the same root: the module is in no package, or the "
            "library's SONAME is not its file name",
        ),
        Code(
            "opens-unbundled",
            "warning",
            "A bundled library spells out a library name that the wheel lacks; a warning if the wheel has "
            "that library under another name",
            also=("note",),
        ),
        Code("companion-optional", "note", "An optional companion was not bundled. `--include` adds it"),
        Code(
            "embedded-path",
            "note",
            "A bundled library has a folder of this machine built in, which no edit can change",
        ),
        Code("gpu-data-dropped", "note", "What `--gpu` left out"),
        Code(
            "flags-conflict",
            "warning",
            "`--include` and `--exclude` match the same library, which is bundled",
        ),
        Code("signature-dropped", "warning", "A signed DLL had to be edited, and is now unsigned"),
        Code(
            "bundled-twice",
            "warning",
            "`--mangle` renamed a DLL that something asks for by name, so a copy keeps that name",
        ),
        Code("local-version", "note", "The version now has a local label, which PyPI refuses"),
    ),
)
