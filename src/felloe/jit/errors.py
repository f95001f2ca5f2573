"""The ways a build or a load can fail, and the hints in the words of each way to call the JIT."""

import errno
import os
import re
import shlex
from collections.abc import Sequence

from felloe.errors import Error

CACHE_HINT = "set FELLOE_CACHE_DIR to a folder that you may write to, on a disk with room"
_TO_COMPILE = "add the file that defines it to sources, or its library to libraries"
_TO_FIND_HEADER = "add the header's folder to include_dirs, or name its SDK"
_TO_FIND_LIBRARY = "add the library's folder to library_dirs, or name its SDK"

_COMPILE_HINTS = (
    (r"No space left|Disk quota exceeded|File too large|File size limit", CACHE_HINT),
    (
        r"Killed signal|unable to execute command: Killed|out of memory|virtual memory exhausted",
        "the compiler was killed, most likely for lack of memory; set MAX_JOBS=1, or give it more",
    ),
    (r"stray .\\37[67]|UTF-16 \(.E\) byte order mark", "a header is in UTF-16; save it as UTF-8"),
    (r"fatal error: '?(torch|ATen|c10)/", "pass torch=True (--torch) to compile against the installed torch"),
    (r"fatal error: '?pybind11/", "install pybind11, which felloe[jit] brings"),
    (r"fatal error: '?Python\.h", "install Python's headers: python3-dev or python3-devel"),
    (r"fatal error: .*(No such file|file not found)", _TO_FIND_HEADER),
    (
        r"(cannot find|unable to find library) -l(-l|lib|\S*\.(so|a)\b)",
        "name libNAME.so as NAME in libraries",
    ),
    (r"cannot find -l|unable to find library", _TO_FIND_LIBRARY),
)


# Patterns in the hints for `load_lib` and its relatives, and what stands for each elsewhere.
_FOR_TORCH_CALLS = {
    _TO_COMPILE: "compile in the code that defines it, or add -lNAME for its library to extra_ldflags",
    _TO_FIND_HEADER: "add the header's folder to extra_include_paths; for CUDA's, pass with_cuda=True",
    _TO_FIND_LIBRARY: "add -LFOLDER to extra_ldflags; for CUDA's libraries, pass with_cuda=True",
    r"name libNAME\.so as NAME in libraries": "name libNAME.so as -lNAME in extra_ldflags",
    "add its folder to library_dirs or": "add -Wl,-rpath,FOLDER to extra_ldflags, or its folder to",
    r"pass torch=True .*": "check that the installed torch has this header",
    "pass a larger timeout, or end": "end",
    "; load_folder takes a folder": "",
    r", or name targets in gpu=\[\.\.\.\] or with --gpu": "",
    r"with sdk='cuda=PATH'": "in CUDA_HOME",
    r"with sdk='rocm=PATH'": "in ROCM_HOME",
    r"pass --sdk \w+=PATH, or ": "",
    r"pass sdk='\w+'": "give each SDK's sources an extension of their own",
    r"objects and libraries are link flags": "objects and libraries go in extra_ldflags",
    r"run `felloe jit build` without it.*": "make this call once without it, where there is a compiler",
}
_FOR_THE_COMMAND = {
    _TO_FIND_HEADER: "name the header's folder with --include-dir, or its SDK with --sdk",
    _TO_FIND_LIBRARY: "name the library's folder with --library-dir, or its SDK with --sdk",
    "as NAME in libraries": "as --library NAME",
    r"torch=True \(--torch\)": "--torch",
    "torch=False": "--no-torch",
    "a larger timeout": "a larger --timeout",
    "; load_folder takes a folder": "",
    r"in gpu=\[\.\.\.\] or with": "with",
    r"sdk='([^']+)'": r"--sdk \1",
}


class CompileError(Error):
    """The compiler or linker failed. `command` is what was run and `output` is what it printed."""

    command: tuple[str, ...] = ()
    output: str = ""


class LoadError(Error, ImportError):
    """The library was built, and cannot be loaded."""


class NoModuleError(LoadError):
    """The library has no Python module of the name that was asked for."""


class SourceNotFoundError(Error, ImportError):
    """No source stands for a module's name."""


class OldCodeError(Error):
    """This process holds earlier code that would run in the place of the new."""


class SecondRegistrationError(OldCodeError):
    """Loading the library would define ops that torch already has."""

    # They are in the namespace TORCH_EXTENSION_NAME, so another name would do.
    follows_name = False


class MissingFileError(Error, FileNotFoundError):
    """A source or a dependency is not there."""

    def __reduce__(self) -> tuple[type, tuple[str, str | None]]:
        # OSError would add the file name to the arguments.
        return type(self), (self.message, self.hint)


class LockTimeoutError(Error, TimeoutError):
    """Another builder took longer than the caller would wait."""


class InputsChangedError(Exception):
    """Something changed under a running build, which must therefore start again."""


def compile_error(action: str, command: Sequence[str], status: int, output: str) -> CompileError:
    """Return the error for a command that failed, with a hint chosen by its output."""
    evidence = output + ("Killed signal" if status in (-9, 137) else "")
    hints = (hint for pattern, hint in _COMPILE_HINTS if re.search(pattern, evidence))
    ending = f"signal {-status}" if status < 0 else f"status {status}"
    error = CompileError(
        f"cannot {action}: this command ended with {ending}\n  {shlex.join(command)}\n{output}".rstrip(),
        next(hints, "mend what the compiler reports above"),
    )
    error.command, error.output = tuple(command), output
    return error


def missing_file(path: str, role: str = "") -> MissingFileError:
    """Return the error for a path that is not a file. `role` is the option that lists it."""
    from felloe.spelling import did_you_mean

    subject = f"{path}, which is listed in {role}," if role else path
    if os.path.isdir(path):
        error = MissingFileError(f"{subject} is a folder", "name a file; load_folder takes a folder")
    else:
        folder, name = os.path.split(path)
        neighbours = []
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            neighbours = os.listdir(folder)
        hint = did_you_mean(name, neighbours)
        if not hint.endswith("?"):
            hint = "check the path"
        problem = "is not a regular file" if os.path.exists(path) else "does not exist"
        error = MissingFileError(f"{subject} {problem}", hint)
    error.errno, error.strerror, error.filename = errno.ENOENT, os.strerror(errno.ENOENT), path
    return error


def load_error(source: str, failure: str, compiler: str) -> LoadError:
    """Return the error for the loader's message `failure`."""
    match = re.search(r"(/.*?): version `((?:GLIBCXX|CXXABI)_[\d.]+)' not found", failure)
    if match:
        hint = (
            f"{compiler} needs {match[2]}, and this process has loaded the older {match[1]}; "
            "update that library, or set CXX to a compiler that matches it"
        )
    elif "undefined symbol" in failure:
        hint = f"{_TO_COMPILE}; c++filt decodes the name"
    elif "failed to map segment" in failure:
        hint = "the cache may be on a noexec mount; set FELLOE_CACHE_DIR to another folder"
    else:
        hint = "if a library is missing, add its folder to library_dirs or LD_LIBRARY_PATH"
    return LoadError(f"the library built from {source} cannot be loaded: {failure}", hint)


def for_torch_calls(hint: str | None) -> str | None:
    """Return a hint with the arguments of torch's `load` and `load_inline`."""
    return _reworded(hint, _FOR_TORCH_CALLS)


def for_the_command(hint: str | None) -> str | None:
    """Return a hint with the flags of `felloe jit build`."""
    return _reworded(hint, _FOR_THE_COMMAND)


def _reworded(hint: str | None, replacements: dict[str, str]) -> str | None:
    if hint is None:
        return None
    for pattern, replacement in replacements.items():
        hint = re.sub(pattern, replacement, hint)
    return hint
