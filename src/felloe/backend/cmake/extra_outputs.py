"""What a build leaves beside the wheel: the native install, debug symbols and coverage notes."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from felloe.atomic import Guard, replacing
from felloe.backend.log import status
from felloe.backend.workspace import WheelBuild
from felloe.errors import Error


def write_extra_outputs(build: WheelBuild) -> None:
    """Write those that were asked for."""
    tools = build.cmake_report()
    binary_dir = Path(tools["binary-dir"])
    prefix = build.install_prefix
    if prefix:
        _run(tools["cmake"], "--install", binary_dir, "--prefix", prefix)
        status(f"installed the native build in {prefix}")
    folder = build.debug_symbols_dir
    if folder:
        binaries = build.binaries()
        for binary in binaries:
            has_namesake = [other.name for other in binaries].count(binary.name) > 1
            name = f"{binary.parent.name}.{binary.name}" if has_namesake else binary.name
            _keep_symbols(binary, name, folder, tools)
        status(f"kept debug symbols in {folder}")
    if build.preset.coverage:
        archive = (prefix or build.work) / "coverage" / "gcno.tar"
        _collect_notes(binary_dir, archive)
        status(f"collected coverage notes in {archive}; counts will be written under {binary_dir}")


def _keep_symbols(binary: Path, name: str, folder: Path, tools: dict[str, str]) -> None:
    """Write `NAME.debug`, and link it where a debugger looks for the binary's build ID."""
    symbols = binary.with_name(f"{name}.debug")
    _run(tools["objcopy"], "--only-keep-debug", binary, symbols)
    guard = Guard(_is_symbol_file, inputs=[binary], hint="name another debug-symbols-dir")
    with replacing(folder / symbols.name, guard) as file, symbols.open("rb") as source:
        shutil.copyfileobj(source, file)
    symbols.unlink()
    match = re.search(r"Build ID: (\w\w)(\w+)", _run(tools["readelf"], "--notes", binary))
    if match:
        link = folder / ".build-id" / match[1] / f"{match[2]}.debug"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(Path("../..", symbols.name))


def _collect_notes(binary_dir: Path, archive: Path) -> None:
    guard = Guard(_is_archive_of_notes, hint="name another install-prefix")
    with replacing(archive, guard) as file, tarfile.open(fileobj=file, mode="w") as tar:
        for note in sorted(binary_dir.rglob("*.gcno")):
            name = note.relative_to(binary_dir)
            if name.parts[0] not in ("_deps", "third_party"):
                tar.add(note, name)


def _is_symbol_file(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _is_archive_of_notes(path: Path) -> bool:
    try:
        with tarfile.open(path, "r:") as tar:
            return all(name.endswith(".gcno") for name in tar.getnames())
    except tarfile.TarError:
        return False


def _run(*command: str | Path) -> str:
    done = subprocess.run(
        command, capture_output=True, text=True, errors="replace", env=os.environ | {"LC_ALL": "C"}
    )
    if done.returncode:
        raise Error(f"{command[0]} failed: {done.stderr.strip()}", "check that the folder is writable")
    return done.stdout
