"""Making wheels with the standard library, and checking wheels with tools other than felloe."""

import base64
import csv
import hashlib
import io
import shutil
import stat
import sys
import zipfile
from dataclasses import dataclass
from pathlib import Path

from installer.sources import WheelFile

from support.commands import felloe, run


@dataclass
class Link:
    target: str


def make_wheel(
    folder,
    files,
    *,
    name="demo",
    version="1.0",
    tag="py3-none-linux_x86_64",
    requires=(),
    build="",
    **options,
):
    """`files` maps a path to text, bytes, a Path, a Link, or a pair of one of those and a mode.

    It may also replace METADATA, WHEEL or RECORD, by their bare names.
    """
    info = f"{name}-{version}.dist-info"
    pythons, abis, platforms = (field.split(".") for field in tag.split("-"))
    tags = "".join(f"Tag: {p}-{a}-{plat}\n" for p in pythons for a in abis for plat in platforms)
    files = dict(files)
    metadata = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    files[f"{info}/METADATA"] = files.pop(
        "METADATA", metadata + "".join(f"Requires-Dist: {r}\n" for r in requires)
    )
    files[f"{info}/WHEEL"] = files.pop(
        "WHEEL",
        f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\n{tags}" + (f"Build: {build}\n" if build else ""),
    )
    given_record = files.pop("RECORD", None)
    path = Path(folder, "-".join(filter(None, (name, version, build, tag))) + ".whl")
    path.parent.mkdir(parents=True, exist_ok=True)
    record = io.StringIO()
    with zipfile.ZipFile(options.get("stream") or path, "w") as archive:

        def add(member, content):
            data, mode = _content(content)
            entry = zipfile.ZipInfo(member, (2024, 5, 6, 7, 8, 10))
            entry.external_attr = mode << 16
            archive.writestr(entry, data, options.get("method", zipfile.ZIP_DEFLATED), options.get("level"))
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            if not member.endswith("/"):
                csv.writer(record).writerow([member, f"sha256={digest}", len(data)])

        for member, content in files.items():
            add(member, content)
        add(
            f"{info}/RECORD",
            f"{record.getvalue()}{info}/RECORD,,\n" if given_record is None else given_record,
        )
    return path


def _content(content):
    if isinstance(content, tuple):
        return _content(content[0])[0], content[1]
    if isinstance(content, Link):
        return content.target.encode(), stat.S_IFLNK | 0o777
    if isinstance(content, Path):
        return content.read_bytes(), stat.S_IFREG | stat.S_IMODE(content.stat().st_mode)
    return content.encode() if isinstance(content, str) else content, stat.S_IFREG | 0o644


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def names(wheel):
    """The members outside .dist-info."""
    with zipfile.ZipFile(wheel) as archive:
        return sorted(name for name in archive.namelist() if ".dist-info/" not in name)


def assert_valid(wheel):
    with WheelFile.open(wheel) as source:
        source.validate_record(validate_contents=True)


def unpack(wheel, folder):
    """Lay the files out as an installer does for a wheel with no .data folder."""
    with zipfile.ZipFile(wheel) as archive:
        for entry in archive.infolist():
            path = Path(archive.extract(entry, folder))
            path.chmod(0o755 if entry.external_attr >> 16 & 0o111 else 0o644)
    return Path(folder)


def install(folder, *wheels, installer="uv"):
    """Install into a new virtual environment with a real installer, and return its Python."""
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    python = Path(folder, "bin/python")
    if installer == "uv":
        run("uv", "pip", "install", "--no-cache", "--offline", "--no-deps", "--python", python, *wheels)
    else:
        run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", *wheels)
    return python


def rewrite(command, wheel, *flags, **options):
    """Run bundle, retag or relocate into a fresh folder. The outcome gains `wheel`, the validated result."""
    folder = Path(options.pop("into", Path(wheel).parent / "out"))
    shutil.rmtree(folder, ignore_errors=True)
    outcome = felloe(command, wheel, "-w", folder, *flags, **options)
    written = list(folder.iterdir()) if folder.exists() else []
    if outcome.status or "--dry-run" in flags:
        assert written == []
    else:
        (outcome.wheel,) = written
        assert_valid(outcome.wheel)
    return outcome


def bundle(wheel, *flags, **options):
    return rewrite("bundle", wheel, *flags, **options)


def findings(*arguments, status=None, **options):
    """What `felloe verify` reports, as (severity, code, path, message)."""
    outcome = felloe("verify", "--json", *arguments, status=status, **options)
    assert "findings" in outcome.json, outcome.stderr
    return [(f["severity"], f["code"], f["path"], f["message"]) for f in outcome.json["findings"]]
