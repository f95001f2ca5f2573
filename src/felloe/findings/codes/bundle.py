"""Finding codes: writing a wheel."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Writing a wheel",
    codes=(
        Code("record-mended", "warning", "The input's RECORD was stale"),
        Code(
            "pattern-unused",
            "warning",
            "A glob, `--provided-by` or `--require-sdk` matched nothing. `verify` reports it too",
        ),
        Code("link-broken", "warning", "A link dangles or loops, and was left out"),
        Code(
            "sdk-version-unknown", "warning", "No probe of the profile gave a version, so the SBOM lacks it"
        ),
        Code("not-redistributable", "error", "The profile marks this file as not to be shipped"),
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
            "copied-from-requirement",
            "warning",
            "A bundled library is one that the wheel's own requirements supply. The hint names the flag "
            "that leaves it to them",
        ),
        Code(
            "sdk-wheel-unknown",
            "warning",
            "With `--require-sdk`, a library of the SDK was copied, since its profile names no wheel of it",
        ),
        Code(
            "opens-unbundled",
            "note",
            "A binary spells out the name of another package's library, which the wheel lacks. "
            "The hint gives the flags that add it",
        ),
        Code(
            "plugin-left-out",
            "note",
            "A plug-in whose own needs cannot be met, such as MPI, is optional and was left out",
        ),
        Code(
            "library-ambiguous",
            "error",
            "Several different libraries could answer one need, and the wheel would bind it to one; a warning"
            " if the wheel's own copy is taken over this machine's, or if the library is opened by name",
            also=("warning",),
        ),
        Code(
            "host-coupled",
            "warning",
            "A bundled library, such as libibverbs, must match the machine that it runs on",
        ),
        Code("edit-risky", "warning", "A file that reads itself was edited in a way that it may notice"),
        Code(
            "licence-missing",
            "warning",
            "The package of a bundled file has no licence file; a note if no package owns it",
            also=("note",),
        ),
        Code(
            "system-library-left-out",
            "note",
            "`--tree` left out the SDK's copy of a library that the system has",
        ),
        Code("companion-optional", "note", "An optional companion was not bundled. `--include` adds it"),
        Code(
            "embedded-path",
            "note",
            "A bundled library has a path of this machine built in, which no edit can change; "
            "a warning if a library lies there",
            also=("warning",),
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
