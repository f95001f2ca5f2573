"""Finding codes: GPU code."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="GPU code",
    codes=(
        Code("gpu-not-covered", "error", "A library or data folder has nothing for the `--gpu` target"),
        Code("gpu-unknown", "warning", "The device code lies elsewhere, or cannot be read"),
    ),
)
