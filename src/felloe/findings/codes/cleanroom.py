"""Finding codes: the clean room."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="The clean room",
    codes=(
        Code(
            "loaded-from-host",
            "error",
            "A library came from outside the set; a note if a wheel of `--with` asked for it",
            also=("note",),
        ),
        Code(
            "dlopen-failed",
            "error",
            "A library was not found: an error if the code then failed, and a note if it is the driver's or"
            " excluded",
            also=("warning", "note"),
        ),
        Code("run-failed", "error", "The code exited with a status other than 0"),
        Code("run-crashed", "error", "A signal ended it"),
        Code("run-timed-out", "error", "It outlasted `--timeout`"),
    ),
)
