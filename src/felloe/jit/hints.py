"""Hints that name an option, in the words of each way to call the JIT."""

import re

_TO_COMPILE = "add the file that defines it to sources, or its library to libraries"
_TO_FIND_HEADER = "add the header's folder to include_dirs, or name its SDK"
_TO_FIND_LIBRARY = "add the library's folder to library_dirs, or name its SDK"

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
