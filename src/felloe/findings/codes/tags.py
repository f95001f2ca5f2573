"""Finding codes: platform tags."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Platform tags",
    codes=(
        Code(
            "tag-not-earned",
            "error",
            "It needs a symbol version or library that the platform tag does not promise; a warning"
            " if another variant keeps the promise",
            also=("warning", "note"),
        ),
        Code(
            "isa-level",
            "error",
            "It needs a newer x86-64 processor; a warning for v2 from manylinux_2_34 on",
            also=("warning",),
        ),
        Code(
            "wrong-architecture",
            "error",
            "The extensions are for another machine than the tag; a warning if the tag is `any`",
            also=("warning",),
        ),
    ),
)
