"""Finding codes: binaries and loading."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Binaries and loading",
    codes=(
        Code(
            "library-missing",
            "error",
            "A needed library is nowhere. Bundle it, or pass `--exclude`. Milder if it is delay-loaded, or"
            " if its needer is [optional](verify.md#optional-libraries)",
            also=("warning", "note"),
        ),
        Code(
            "library-off-path",
            "error",
            "It is in the set, but off the search path; a warning if something else may load it first",
            also=("warning", "note"),
        ),
        Code(
            "library-from-requirement",
            "note",
            "It is expected from a declared requirement, and its symbols were not checked."
            " Give that wheel with `--with`",
        ),
        Code("library-from-driver", "note", "It comes from the user's GPU driver"),
        Code("library-excluded", "note", "`--exclude` declares it the host's"),
        Code(
            "requirement-missing",
            "error",
            "It needs a library of another project, and a plain install does not bring that project on every"
            " Python that the wheel serves. A warning in `bundle`, or if a third wheel requires both",
            also=("warning", "note"),
        ),
        Code(
            "requirement-conflict",
            "error",
            "The version at hand does not meet a requirement; with `--env`, also one that is not installed",
        ),
        Code(
            "build-mismatch",
            "error",
            "Its version's label names another torch, SDK or C++ ABI than the set has; a warning if it loads"
            " another major version of an SDK's library than torch does",
            also=("warning",),
        ),
        Code(
            "symbol-missing",
            "error",
            "No library that it loads defines a symbol that it needs; a warning if that is delay-loaded",
            also=("warning", "note"),
        ),
        Code(
            "not-checked",
            "warning",
            "felloe cannot read a binary or its symbols; a note if it is not for the wheel's platform, or if"
            " a library that was not given may define the symbols",
            also=("note",),
        ),
        Code(
            "wrong-python",
            "error",
            "A Python that may install the wheel does not look for this file name, or is not the one that it"
            " links to; a warning if the wheel has a fallback, or builds for some of its Pythons",
            also=("warning", "note"),
        ),
        Code(
            "module-init-missing",
            "error",
            "An extension module does not export the `PyInit_` function for its name",
            also=("warning", "note"),
        ),
        Code("abi3-violation", "error", "An abi3 wheel uses more than the stable ABI of its oldest Python"),
        Code(
            "load-refused",
            "error",
            "The loader refuses the file for something in its headers, such as too much static TLS",
            also=("warning", "note"),
        ),
        Code(
            "library-clash",
            "error",
            "Two different libraries have one name, and one lacks what the other's user needs; a warning if"
            " either could serve both",
            also=("warning", "note"),
        ),
        Code(
            "file-clash",
            "error",
            "Two packages install different libraries at one path; a warning for Python modules",
            also=("warning",),
        ),
        Code("command-broken", "error", "A script's `#!` line or an entry point leads nowhere"),
        Code("needs-libpython", "warning", "It links libpython, which a statically linked Python lacks"),
        Code(
            "symbol-version-missing",
            "error",
            "The library in the set lacks a needed symbol version; a warning if it has no versions at all",
            also=("warning", "note"),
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
            also=("warning", "note"),
        ),
        Code(
            "companion-renamed",
            "error",
            "That library is there only under another name. In `relocate`, a warning",
        ),
        Code("data-missing", "error", "Data that it reads from beside itself is absent"),
    ),
)
