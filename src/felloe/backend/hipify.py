"""Translates a target's CUDA sources for a ROCm torch. FelloeGpu.cmake runs this as CMake configures.

Usage: python -m felloe.backend.hipify TORCH OUT SOURCES INCLUDE_DIRS

The last two are CMake lists. The results are left in OUT/result.cmake.
"""

import sys
from pathlib import Path

from felloe.backend.cmake.package import set_variables
from felloe.errors import Error
from felloe.pytorch import find_torch, hipify_sources
from felloe.text import write_if_changed


def main(torch_dir: str, out: str, sources: str, include_dirs: str) -> None:
    """Translate the sources into `out`, and write the variables that say what to compile."""
    result = hipify_sources(find_torch(Path(torch_dir)), _paths(sources), _paths(include_dirs), Path(out))
    variables = {
        "hipified_sources": result.sources,
        "hipified_include_dirs": result.include_dirs,
        "hipified_originals": result.originals,
    }
    write_if_changed(Path(out, "result.cmake"), set_variables(variables))


def _paths(cmake_list: str) -> list[Path]:
    return [Path(item) for item in cmake_list.split(";") if item]


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except Error as error:
        sys.exit(f"error: {error}")
