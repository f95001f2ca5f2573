"""Finding codes: archive and metadata."""

from felloe.findings.code import Code, Subject

SUBJECT = Subject(
    title="Archive and metadata",
    introduction="`felloe retag` mends the RECORD, ZIP, link, mode, version and tag findings.",
    codes=(
        Code(
            "member-damaged",
            "error",
            "A member's CRC, size or compressed data is wrong. Download or build the wheel again; this one "
            "cannot be ignored",
        ),
        Code(
            "binary-malformed",
            "error",
            "A host binary is cut short or malformed, or a file that will be loaded is no binary",
        ),
        Code("record-malformed", "error", "RECORD is absent, or is not three columns of UTF-8 CSV"),
        Code("record-mismatch", "error", "RECORD gives another hash or size, or too weak a hash"),
        Code("record-missing-file", "error", "RECORD lists a file that the wheel lacks"),
        Code("record-unlisted-file", "error", "RECORD does not list this file"),
        Code("record-lists-folder", "warning", "RECORD lists a folder"),
        Code(
            "zip-strict",
            "error",
            "A ZIP rule of PyPI or uv is broken: trailing bytes, headers that disagree, a stale ZIP64 "
            "field, an irregular name",
        ),
        Code("zip-descriptor", "warning", "Members have data descriptors, which PyPI refuses in new uploads"),
        Code("link", "error", "A symbolic link, which installers write as a text file"),
        Code("not-executable", "error", "pip would install this program without run bits"),
        Code("name-mismatch", "error", "The file name and the metadata name different projects"),
        Code("version-mismatch", "error", "They give different versions, as after a rename"),
        Code(
            "tag-mismatch",
            "error",
            "WHEEL and the file name give different tags; a warning if they share one",
            also=("warning",),
        ),
        Code(
            "name-collision",
            "error",
            "Two names are one file on Windows or macOS; a warning in a Linux wheel",
            also=("warning",),
        ),
        Code(
            "name-invalid",
            "error",
            "Windows cannot create this name; a warning in a wheel for any system",
            also=("warning",),
        ),
        Code("path-too-long", "warning", "A path of over 180 characters leaves too few of Windows' 260"),
    ),
)
