"""Running a profile's version probes."""

import glob
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from felloe.globs import matches
from felloe.sdk.profile import VersionProbe
from felloe.text import decode_text

_PROBE_SECONDS = 30
_LARGEST_FILE = 8 << 20

# Runs in a child, so that a vendor's library can neither crash felloe nor stay loaded in it.
_CALL = """
import ctypes, os, sys
library, name, returns = sys.argv[1:]
# What the library itself prints is not the answer.
sys.stdout = open(os.dup(1), "w", encoding="utf-8", buffering=1)
os.dup2(2, 1)
function = getattr(ctypes.CDLL(library), name)
if returns == "string":
    function.restype = ctypes.c_char_p
    print(function().decode(errors="replace"))
elif returns == "int":
    print(function())
else:
    value = ctypes.c_int()
    if function(ctypes.byref(value)) == 0:
        print(value.value)
"""


def probe_version(probes: Iterable[VersionProbe], root: Path) -> str | None:
    if root.is_file():
        return _version_in_wheel(probes, root)
    answer = first_answer(probes, root)
    return answer[1] if answer else None


def first_answer(probes: Iterable[VersionProbe], root: Path) -> tuple[VersionProbe, str] | None:
    """The first probe that gives a version for the SDK in the folder `root`, and that version."""
    for probe in probes:
        if version := _extract(probe, _answer(probe, root)):
            return probe, version
    return None


def describe_probe(probe: VersionProbe) -> str:
    if probe.command:
        return f"the command `{' '.join(probe.command)}`"
    return f"the file {probe.file}" if probe.file else f"{probe.function} in {probe.library}"


def _answer(probe: VersionProbe, root: Path) -> bytes:
    if probe.command:
        program = root / probe.command[0]
        return _output([str(program) if "/" in probe.command[0] else probe.command[0], *probe.command[1:]])
    for match in sorted(glob.glob(probe.file or probe.library or "", root_dir=root)):
        if probe.function:
            return _output(
                [sys.executable, "-I", "-c", _CALL, str(root / match), probe.function, probe.returns]
            )
        try:
            with (root / match).open("rb") as file:
                return file.read(_LARGEST_FILE)
        except OSError:
            continue
    return b""


def _output(command: list[str]) -> bytes:
    import subprocess

    try:
        return subprocess.run(
            command, capture_output=True, stdin=subprocess.DEVNULL, timeout=_PROBE_SECONDS, check=True
        ).stdout
    except (OSError, subprocess.SubprocessError):
        return b""


def _extract(probe: VersionProbe, answer: bytes) -> str | None:
    text = decode_text(answer, errors="replace")
    # To a pattern's `$` and `.`, a carriage return is part of the line.
    text = "\n".join(text.strip().splitlines())
    if not probe.patterns:
        return text.splitlines()[0].strip() if text else None
    parts: list[str] = []
    for pattern in probe.patterns:
        if not (match := re.search(pattern, text, re.MULTILINE)):
            return None
        parts += filter(None, match.groups() or [match[0]])
    return ".".join(parts)


def _version_in_wheel(probes: Iterable[VersionProbe], path: Path) -> str:
    from felloe.wheel import Wheel

    with Wheel(path) as wheel:
        for probe in probes:
            for name, member in wheel.members.items():
                found = probe.file and matches(name, f"**/{probe.file}")
                if found and (version := _extract(probe, member.reader().read(0, _LARGEST_FILE))):
                    return version
        return str(wheel.name.version)
