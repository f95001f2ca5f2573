"""Removing symbols and debug sections with the toolchain's `strip`, before any edit."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

from felloe.binary import Elf, read_binary
from felloe.blob import FileBlob
from felloe.errors import Error, FormatError
from felloe.findings import codes
from felloe.platforms.linux import triplet
from felloe.wheel import Plan


def stripped(plan: Plan, paths: Iterable[str], spool: Path) -> Plan:
    """Strip the binaries at `paths`. The results lie in `spool` until the wheel is written."""
    changed, findings = {}, []
    for path in paths:
        entry = plan.entries[path]
        assert isinstance(entry.binary, Elf)
        with tempfile.NamedTemporaryFile(dir=spool, delete=False) as file:
            file.writelines(entry.blob.chunks())
        _strip(path, Path(file.name), entry.binary.architecture)
        blob = FileBlob(Path(file.name))
        try:
            binary = read_binary(blob)
        except FormatError:
            binary = None
        if not isinstance(binary, Elf) or set(binary.layout_faults) - set(entry.binary.layout_faults):
            message = "strip would break it, as it does some files that were edited before, so it stays whole"
            findings.append(codes.NOT_STRIPPED.at(path, message, "strip it before it is edited"))
        elif blob.size < entry.blob.size:
            changed[path] = entry._replace(blob=blob, binary=binary, reason=entry.reason or "stripped")
    return plan.with_entries(changed).with_findings(findings)


def _strip(path: str, file: Path, architecture: str) -> None:
    tools = (
        [os.environ["STRIP"]]
        if os.environ.get("STRIP")
        else [f"{triplet(architecture)}-strip", "strip", "llvm-strip"]
    )
    complaint = f"none of {', '.join(tools)} is installed"
    for tool in filter(None, map(shutil.which, tools)):
        done = subprocess.run([tool, "-s", str(file)], capture_output=True, text=True, errors="replace")
        if done.returncode == 0:
            return
        complaint = done.stderr.strip().replace(str(file), path)
    raise Error(
        f"cannot strip {path}: {complaint}", f"install a strip for {architecture}, or name one in STRIP"
    )
