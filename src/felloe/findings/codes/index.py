"""Finding codes: publishing and checking an index."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Publishing and checking an index",
    codes=(
        Code("set-incomplete", "error", "A release has no complete set for some Python, system or GPU"),
        Code("extension-unmatched", "error", "An extension's wheel fits no torch in the index"),
        Code(
            "label-in-name-only",
            "warning",
            "pip refuses the wheel from an index, as its metadata lacks its label",
        ),
        Code("build-dependency-missing", "error", "An sdist of a set cannot be built from this index"),
        Code("dependency-missing", "warning", "An ordinary dependency is not on the index"),
        Code("link-broken", "error", "A page or a file is not where its link says"),
        Code("link-unescaped", "warning", "A link holds `+`, which buckets read as a space"),
        Code("hash-mismatch", "error", "A file's size or hash is not the listed one"),
        Code("hash-missing", "warning", "Files are listed without a hash"),
        Code("hashes-unchecked", "note", "Large files were not fetched. `--deep` fetches them"),
        Code("sidecar-broken", "error", "A `.metadata` file is absent or differs from the wheel's"),
        Code("file-damaged", "error", "A file's metadata cannot be read, or describes another release"),
        Code(
            "requires-python-mismatch", "warning", "The page and the metadata give different Python versions"
        ),
        Code("forms-differ", "error", "The HTML and JSON pages list different files"),
        Code("file-skipped", "warning", "An archive in the wheelhouse is not named `NAME-VERSION`"),
        Code("file-missing", "warning", "A listed file is in neither the site nor the wheelhouse"),
        Code("variants-missing", "warning", "A variant wheel lacks its variants file"),
    ),
)
