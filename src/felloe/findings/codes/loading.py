"""Finding codes: binaries and loading."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Binaries and loading",
    codes=(
        Code(
            "library-missing",
            "error",
            "A needed library is nowhere; a warning if it is delay-loaded. Bundle it, or pass `--exclude`",
            also=("warning",),
        ),
        Code(
            "library-off-path",
            "error",
            "It is in the set, but off the search path; a warning if something else may load it first",
            also=("warning",),
        ),
        Code(
            "library-from-requirement",
            "note",
            "It is expected from a declared requirement; a warning if only an extra installs that. Verify "
            "that wheel with this one to be sure",
            also=("warning",),
        ),
        Code("library-from-driver", "note", "It comes from the user's GPU driver"),
        Code("library-excluded", "note", "`--exclude` declares it the host's"),
        Code(
            "requirement-missing",
            "error",
            "An extension needs torch's libraries, and METADATA does not require torch. In `bundle`, a "
            "warning",
        ),
        Code("needs-libpython", "warning", "It links libpython, which a statically linked Python lacks"),
        Code(
            "symbol-version-missing",
            "error",
            "The library in the set lacks a needed symbol version; a warning if it has no versions at all",
            also=("warning",),
        ),
        Code(
            "version-need-orphaned",
            "error",
            "It needs versions from a library that it does not load, so the loader aborts",
        ),
        Code(
            "search-path-leak",
            "warning",
            "Its search path names a folder of the build machine, or the current folder; an error if a "
            "program's loader lies in one",
            also=("error",),
        ),
        Code(
            "segment-layout",
            "error",
            "Its segments are misaligned or overlap, or its headers lie where old kernels do not look. Edit"
            " the original file again",
        ),
        Code(
            "executable-stack", "warning", "glibc 2.41 and later refuse to open it. See `--clear-execstack`"
        ),
        Code(
            "page-size",
            "warning",
            "An aarch64 or POWER kernel with 64 KiB pages cannot load it. Link it again",
        ),
        Code("bundled-driver", "error", "The wheel holds a library that must match the user's driver"),
        Code(
            "bundled-stub",
            "error",
            "The wheel holds a link stub; a warning if nothing loads it",
            also=("warning",),
        ),
        Code(
            "duplicate-runtime",
            "error",
            "The set holds two copies of a one-per-process runtime; a warning if they share a name, so that"
            " only one loads",
            also=("warning",),
        ),
        Code(
            "runtime-renamed", "note", "Such a runtime has a hashed name, so it loads beside any other copy"
        ),
        Code(
            "msvc-runtime-missing", "warning", "It needs the Visual C++ runtime, which Python does not supply"
        ),
        Code(
            "msvc-runtime-old",
            "warning",
            "The bundled runtime is older than the toolset that built this file",
        ),
        Code("load-flags", "warning", "Its DependentLoadFlags may hide the wheel's DLLs"),
        Code(
            "companion-missing",
            "error",
            "A library that it opens by name is absent or cannot be found; a warning if only an outside "
            "caller's search path could lead there",
            also=("warning",),
        ),
        Code(
            "companion-renamed",
            "error",
            "That library is there only under another name. In `relocate`, a warning",
        ),
        Code("data-missing", "error", "Data that it reads from beside itself is absent"),
    ),
)
