"""Turning a command's operands into files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from felloe.errors import SettingsError


def wheel_paths(operands: Iterable[str]) -> list[Path]:
    """Return the files that the operands name, each once.

    A folder stands for the wheels in it. Globs are expanded here, because shells on Windows do not.
    """
    paths: list[Path] = []
    for operand in operands:
        is_glob = any(character in operand for character in "*?[")
        if os.path.isdir(operand):
            found = sorted(Path(operand).glob("*.whl"))
        elif is_glob and not os.path.exists(operand):
            found = sorted(map(Path, glob.glob(operand)))
        else:
            found = [Path(operand)]
        if not found:
            raise SettingsError(f"there is no wheel at {operand}", "check the path, or build the wheel first")
        paths += found
    return list(dict.fromkeys(paths))
