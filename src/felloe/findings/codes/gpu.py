"""Finding codes: GPU code."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="GPU code",
    codes=(
        Code(
            "gpu-not-covered",
            "error",
            "A library or data folder has nothing for the `--gpu` target, or slimming dropped its code;"
            " a note if another variant covers it",
            also=("note",),
        ),
        Code(
            "gpu-unknown",
            "warning",
            "The device code lies elsewhere, or cannot be read; a note for a wheel with none that"
            " is checked `--with` others",
            also=("note",),
        ),
    ),
)
