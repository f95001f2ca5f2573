"""Finding codes: installing."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Installing",
    codes=(
        Code("nightly-taken", "warning", "The index has no complete stable set"),
        Code("cpu-build", "warning", "The given index has only a CPU build"),
        Code("label-missing", "warning", "The build's version names no SDK"),
        Code("builds-tie", "warning", "Two builds differ only by a commit, so nothing says which is newer"),
        Code("yanked", "warning", "A file that you pinned is yanked"),
        Code("device-extra-missing", "warning", "A package other than torch has no extra for the GPU"),
        Code(
            "dependency-missing",
            "warning",
            "Neither the index nor the environment has an ordinary dependency",
        ),
        Code(
            "package-left-over",
            "warning",
            "A package of an earlier set is still installed, and does not match",
        ),
        Code(
            "file-misnamed",
            "warning",
            "A wheel in a folder or on a flat page has a name that a browser changed",
        ),
        Code(
            "sidecar-broken",
            "warning",
            "A `.metadata` file could not be used, so the wheel's own metadata was read",
        ),
        Code(
            "no-ranges",
            "warning",
            "The server ignores ranges, so whole wheels were fetched for their metadata",
        ),
        Code("page-unclosed", "warning", "A page lacks its closing tags, so it may be cut short"),
        Code("file-damaged", "warning", "A file's metadata cannot be read, so its release was passed over"),
        Code(
            "index-unreachable",
            "warning",
            "One of several indexes could not be reached, and another had a set",
        ),
        Code("dependent-broken", "warning", "An installed package needs the torch that is being replaced"),
        Code("slimmed-unchecked", "warning", "A wheel was slimmed for some GPUs, and no GPU is known"),
        Code("project-status", "warning", "The project is archived, deprecated or quarantined"),
        Code("index-newer", "warning", "The index has a newer format than felloe knows"),
    ),
)
