"""Finding codes: macOS wheels."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="macOS wheels",
    codes=(
        Code("signature-missing", "error", "arm64 code has no signature. `bundle` writes an ad hoc one"),
        Code(
            "signature-invalid",
            "error",
            "A file was changed after it was signed, so macOS kills the process. `bundle` signs it anew",
        ),
        Code(
            "signature-replaced",
            "warning",
            "An edit cost a file its certificate. It is signed ad hoc instead, which is enough to load it",
        ),
        Code(
            "duplicate-load-command",
            "error",
            "An rpath or a library is named twice, which dyld refuses; a warning for a library in a file "
            "built with an SDK before 15",
            also=("warning",),
        ),
        Code(
            "install-name-collision",
            "warning",
            "Two different libraries have the install name that a file asks for, and it gets whichever is "
            "loaded first",
        ),
        Code(
            "opened-from-python",
            "warning",
            "Python code names a bundled library, which `ctypes` finds on macOS only by its path",
        ),
        Code(
            "macos-minor-version",
            "warning",
            "A file needs a release such as 12.3, and its tag can say only 12",
        ),
        Code(
            "flag-unused", "note", "A flag for macOS wheels was given for another system's, and had no effect"
        ),
        Code(
            "merge-conflict",
            "error",
            "A file differs between the two wheels of `merge`, and cannot be joined. Choose one with "
            "`--keep-first` or `--keep-second`",
        ),
    ),
)
