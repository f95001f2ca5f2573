"""Finding codes: slimming and splitting."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Slimming and splitting",
    codes=(
        Code(
            "slim-not-covered",
            "warning",
            "A folder of kernel data never had any for the GPUs, or `split` made no folder for a GPU that"
            " the wheels serve only in part",
        ),
        Code("slim-arch-list", "note", "torch's `get_arch_list()` was cut to the GPUs that are still served"),
        Code("slim-orphans", "note", "Containers with nothing for the GPUs were left; see `--empty-orphans`"),
        Code("slim-unwrapped", "note", "Containers with no wrapper were left; see `--include-unwrapped`"),
        Code("slim-protected", "note", "A licence or signature kept a file whole; see `--include-protected`"),
        Code("slim-unreadable", "warning", "GPU code that is damaged or of an unknown version was left"),
        Code("slim-untried", "note", "From `bundle --slim`: no slimmed kernel has been launched on a GPU"),
    ),
)
