"""Translating CUDA sources to HIP with a torch's own hipify, leaving the originals' folders untouched.

hipify writes its results beside the files that it is given, and renames them. So it is given copies, each
alone in a folder. The translations then go into a mirror of the file system under their old names, where
every `#include` means what it meant before.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from felloe.errors import Error
from felloe.includes import line_directive, scan_includes
from felloe.pytorch.installed import UNREADABLE_HINT, TorchBuild

# Importing hipify as a package of its own spares the import of torch.
_RUN_HIPIFY = """
import contextlib, importlib.util, json, sys
package, folder = sys.argv[1:]
files = json.load(sys.stdin)
spec = importlib.util.spec_from_file_location("hipify", package + "/__init__.py")
sys.modules["hipify"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["hipify"])
from hipify.hipify_python import hipify
with contextlib.redirect_stdout(sys.stderr):
    results = hipify(
        project_directory=folder, output_directory=folder, includes=(), extra_files=files,
        is_pytorch_extension=True, hipify_extra_files_only=True, show_progress=False,
    )
json.dump([results[file].hipified_path or file for file in files], sys.stdout)
"""
# nvcc's spellings whose value follows, and Clang's for each.
_PREPROCESSOR_FLAGS = {
    "-D": "-D",
    "--define-macro": "-D",
    "-U": "-U",
    "--undefine-macro": "-U",
    "-I": "-I",
    "--include-path": "-I",
}


class Hipified(NamedTuple):
    """A translated project."""

    # What to compile in the place of each source, in their order. A `.cu` has become a `.cu.hip`.
    sources: list[Path]
    # To be searched before the original folders.
    include_dirs: list[Path]
    # The sources and headers that were translated. A change to one calls for a new translation.
    originals: list[Path]


def hipify_sources(
    torch: TorchBuild, sources: Sequence[Path], include_dirs: Sequence[Path], out: Path
) -> Hipified:
    """Translate the sources, and the headers that they include from their own folders or `include_dirs`.

    A file under `out` whose content is already right keeps its date.
    """
    paths = [os.path.abspath(source) for source in sources]
    folders = [os.path.abspath(folder) for folder in include_dirs]
    scan = scan_includes({path: _read(path) for path in paths}, folders, _read)
    translations = translate_to_hip(torch, {path: _read(path) for path in scan.texts})
    write_mirror(translations, out)
    compiled = []
    for path in paths:
        if path.endswith(".cu"):
            # CMake goes by the suffix. The `.cu` stays, since another file may include it.
            write_mirror({f"{path}.hip": translations[path]}, out)
            path += ".hip"
        compiled.append(mirrored(path, out))
    return Hipified(compiled, [mirrored(folder, out) for folder in folders], list(map(Path, translations)))


def translate_to_hip(torch: TorchBuild, texts: Mapping[str, str]) -> dict[str, str]:
    """Return the HIP form of each file's text. Messages about it will name the original's path and lines."""
    package = torch.hipify_dir
    if not (package / "hipify_python.py").is_file():
        raise Error(f"torch {torch.version} has no hipify in {package}", UNREADABLE_HINT)
    with tempfile.TemporaryDirectory(prefix="felloe-hipify-") as folder:
        copies = []
        for number, (path, text) in enumerate(texts.items()):
            copy = Path(folder, str(number), f"felloe-input{Path(path).suffix}")
            copy.parent.mkdir()
            # hipify reads UTF-8 only. As Latin-1, every byte of any encoding passes through it.
            data = (line_directive(1, "") + text).encode("utf-8", "surrogateescape")
            copy.write_bytes(data.decode("latin-1").encode())
            copies.append(str(copy))
        done = subprocess.run(
            [sys.executable, "-I", "-B", "-c", _RUN_HIPIFY, package, folder],
            input=json.dumps(copies),
            capture_output=True,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise Error(f"the hipify of torch {torch.version} failed:\n{done.stderr}", UNREADABLE_HINT)
        translations = {}
        for path, result in zip(texts, json.loads(done.stdout), strict=True):
            data = Path(result).read_bytes().decode().encode("latin-1")
            text = data.decode("utf-8", "surrogateescape")
            translations[path] = text.replace(line_directive(1, ""), line_directive(1, path), 1)
    return translations


def hip_library(name: str) -> str:
    """Return the library that hipify's translation of calls to a CUDA library needs."""
    if name in ("cuda", "cudart"):
        return "amdhip64"
    return re.sub(r"^(cu|nv)(?=blas|fft|rand|solver|sparse|rtc)", "hip", name).replace("Lt", "lt")


def hip_preprocessor_flags(nvcc_flags: Iterable[str]) -> list[str]:
    """Return the flags that decide what code is compiled. nvcc's others would mean nothing to Clang."""
    kept = []
    words = iter(nvcc_flags)
    for word in words:
        name, has_value, value = word.partition("=")
        if name in _PREPROCESSOR_FLAGS:
            kept.append(_PREPROCESSOR_FLAGS[name] + (value if has_value else next(words, "")))
        elif word.startswith(("-D", "-U", "-I")):
            kept.append(word)
    return kept


def mirrored(path: str, out: Path) -> Path:
    """Return where the file or folder at an absolute path lies in the mirror `out`."""
    return out / os.path.normpath(path).lstrip("/")


def write_mirror(texts: Mapping[str, str], out: Path) -> None:
    """Write each text at its path's place in the mirror `out`, unless the file there already holds it."""
    for path, text in texts.items():
        target = mirrored(path, out)
        data = text.encode("utf-8", "surrogateescape")
        if not target.is_file() or target.read_bytes() != data:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(data)


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}", "check the path and its permissions") from error
