"""Which commit a source tree is: from git, or from the record that an sdist carries."""

import subprocess
from pathlib import Path

import msgspec

from felloe.backend.report import warn
from felloe.settings import Table, check_format, convert, read_toml

RECORD = "felloe-source.toml"
FORMAT = 1


class Source(Table, frozen=True):
    format: int = FORMAT
    commit: str = ""
    # YYYYMMDD, in the committer's time zone.
    date: str = ""
    # What PACKAGE_VERSION or FIX_VERSION made of the local version when the sdist was built.
    label: str | None = None

    def as_toml(self) -> str:
        # A JSON string is a TOML string.
        fields = msgspec.structs.asdict(self).items()
        return "".join(
            f"{key} = {msgspec.json.encode(value).decode()}\n" for key, value in fields if value is not None
        )


def describe_source(root: Path) -> Source:
    if (root / "PKG-INFO").is_file() and (root / RECORD).is_file():
        table = read_toml(root / RECORD)
        check_format(table, FORMAT, RECORD)
        return convert(table, Source, RECORD)
    # A project that merely lies inside someone else's checkout must not take its commit.
    if not (root / ".git").exists() and not _git(root, "ls-files", "pyproject.toml"):
        return Source()
    words = _git(root, "log", "-1", "--no-show-signature", "--date=format:%Y%m%d", "--format=%H %cd").split()
    if len(words) != 2:
        warn(
            f"git names no commit for {root}, so the version has no date",
            "run `git log -1` there to see why, or set PACKAGE_VERSION and PACKAGE_COMMITID",
        )
        return Source()
    return Source(commit=words[0], date=words[1])


def _git(root: Path, *words: str) -> str:
    try:
        return subprocess.run(
            ["git", *words], cwd=root, capture_output=True, stdin=subprocess.DEVNULL, check=True
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.CalledProcessError):
        return ""
