"""Which commit a source tree is: from git, or from the record that an sdist carries."""

import subprocess
from pathlib import Path

import msgspec
import tomli_w

from felloe.backend.log import warn
from felloe.settings import Table, check_format, convert, read_toml

RECORD = "felloe-source.toml"
FORMAT = 1


class SourceRecord(Table, frozen=True):
    """The commit that is being built. An sdist carries it as felloe-source.toml."""

    format: int = FORMAT
    commit: str = ""
    # YYYYMMDD, in the committer's time zone.
    date: str = ""
    # What PACKAGE_VERSION or FIX_VERSION made of the local version when the sdist was built.
    label: str | None = None

    def as_toml(self) -> str:
        """Return the text of felloe-source.toml."""
        fields = msgspec.structs.asdict(self)
        if self.label is None:
            del fields["label"]
        return tomli_w.dumps(fields)


def describe_source(root: Path) -> SourceRecord:
    """Return the record of an unpacked sdist, or what git says of a checkout, or else an empty one."""
    if (root / "PKG-INFO").is_file() and (root / RECORD).is_file():
        table = read_toml(root / RECORD)
        check_format(table, FORMAT, RECORD)
        return convert(table, SourceRecord, RECORD)
    # A project that merely lies inside someone else's checkout must not take its commit.
    if not (root / ".git").exists() and not _git(root, "ls-files", "pyproject.toml"):
        return SourceRecord()
    words = _git(root, "log", "-1", "--no-show-signature", "--date=format:%Y%m%d", "--format=%H %cd").split()
    if len(words) != 2:
        warn(
            f"git names no commit for {root}, so the version has no date",
            "run `git log -1` there to see why, or set PACKAGE_VERSION and PACKAGE_COMMITID",
        )
        return SourceRecord()
    return SourceRecord(commit=words[0], date=words[1])


def _git(root: Path, *words: str) -> str:
    try:
        return subprocess.run(
            ["git", *words], cwd=root, capture_output=True, stdin=subprocess.DEVNULL, check=True
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return ""
