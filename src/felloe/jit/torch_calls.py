"""`load` and `load_inline`, with the arguments and results of those in `torch.utils.cpp_extension`."""

from __future__ import annotations

import ctypes
import logging
import os
import re
import shlex
import warnings
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.jit import loading
from felloe.jit.errors import CompileError, NoModuleError, SecondRegistrationError
from felloe.jit.extension import ExtensionRequest
from felloe.jit.modules import module_of
from felloe.jit.request import absolute, words_of

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from types import ModuleType

    from felloe.jit.request import Paths, StrPath

    Flags = Iterable[str] | None

# Where sources that are given as text are said to be, if no build folder is named. Nothing is there.
_NO_FOLDER = "/<inline>"
_MOST_VERSIONS = 1000


class ExtensionBuildError(CompileError, RuntimeError):
    """The compiler or linker failed. torch raises a RuntimeError then, and callers catch that."""


class ArgumentError(SettingsError, ValueError):
    """An argument cannot be used. torch raises a ValueError then."""


def load(
    name: str,
    sources: Paths,
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Paths | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Compile a torch extension if need be and load it, as `torch.utils.cpp_extension.load` does.

    The result is the Python module. Without `is_python_module` it is the path of the library, whose ops
    are then in `torch.ops`, and with `is_standalone` it is the path of a program. `build_directory` gets
    a link to the result. Objects always stay in the cache, whatever `keep_intermediates` is.
    """
    if is_python_module and is_standalone:
        raise ArgumentError(
            "`is_python_module` and `is_standalone` are mutually exclusive", "pass is_python_module=False"
        )
    paths = words_of("sources", sources)
    if not paths:
        raise ArgumentError(f"the extension {name!r} has no sources", "name at least one")
    _refuse_sycl(with_sycl or any(path.endswith(".sycl") for path in paths))
    call = _Call(
        sources=paths,
        texts={},
        options=_options(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths),
        with_gpu=bool(with_cuda),
        is_module=bool(is_python_module),
        is_program=bool(is_standalone),
    )
    return call.run(name, build_directory, verbose)


def load_inline(
    name: str,
    cpp_sources: str | Iterable[str],
    cuda_sources: str | Iterable[str] | None = None,
    sycl_sources: str | Iterable[str] | None = None,
    functions: str | Iterable[str] | Mapping[str, str] | None = None,
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Paths | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """Compile sources that are given as text and load them, as `torch.utils.cpp_extension.load_inline` does.

    Each of `functions` gets a Python binding; a dict gives their docstrings. The other arguments and the
    result are those of `load`. torch's headers are precompiled whatever `use_pch` is.
    """
    _refuse_sycl(with_sycl or sycl_sources)
    cpp_lines = _lines("cpp_sources", cpp_sources)
    cuda_lines = _lines("cuda_sources", cuda_sources)
    if not no_implicit_headers:
        cpp_lines.insert(0, "#include <torch/extension.h>")
        if cuda_lines:
            cuda_lines[:0] = ["#include <torch/types.h>", "#include <cuda.h>", "#include <cuda_runtime.h>"]
    if functions is not None:
        cpp_lines += _bindings(functions, with_pytorch_error_handling, gil_not_used)
    folder = absolute(os.fspath(build_directory)) if build_directory else f"{_NO_FOLDER}/{name}"
    texts = {f"{folder}/main.cpp": "\n".join(cpp_lines)}
    if cuda_lines:
        # The last is the main source, after which the library is named.
        texts = {f"{folder}/cuda.cu": "\n".join(cuda_lines), **texts}
    call = _Call(
        sources=list(texts),
        texts=texts,
        options=_options(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths),
        with_gpu=bool(with_cuda),
        is_module=bool(is_python_module),
        is_program=False,
    )
    return call.run(name, build_directory, verbose)


class _Call(NamedTuple):
    """One call of either function."""

    sources: list[str]
    # Those of the sources that are given as text.
    texts: dict[str, str]
    options: dict[str, list[str]]
    with_gpu: bool
    is_module: bool
    is_program: bool

    def run(self, name: str, build_directory: StrPath | None, verbose: bool) -> ModuleType | str:
        if build_directory:
            self._write_texts(build_directory)
        with _showing_progress(verbose):
            try:
                name, module, path = self._load_under_free_name(name)
            except CompileError as error:
                failure = ExtensionBuildError(
                    f"Error building extension '{name}': {error.message}", error.hint
                )
                failure.command, failure.output = error.command, error.output
                raise failure from None
            except NoModuleError as error:
                hint = "write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or pass is_python_module=False"
                raise NoModuleError(error.message, hint) from None
        if build_directory:
            path = _link_into(build_directory, name if self.is_program else f"{name}.so", path)
        return path if module is None else module

    def _load_under_free_name(self, name: str) -> tuple[str, ModuleType | None, str]:
        """Load as `name`, or as torch does, as `name_v1` and so on if its op namespace is taken."""
        for version in range(_MOST_VERSIONS):
            versioned = f"{name}_v{version}" if version else name
            try:
                module, path = self._load(versioned)
            except SecondRegistrationError as error:
                if not error.follows_name or version == _MOST_VERSIONS - 1:
                    raise
                continue
            if version:
                message = f"torch.ops.{name} is an earlier build, so these ops are in torch.ops.{versioned}"
                warnings.warn(message, stacklevel=4)
            break
        return versioned, module, path

    def _load(self, name: str) -> tuple[ModuleType | None, str]:
        # torch takes a name such as "my-ops" for anything but a module.
        identifier = re.sub(r"\W|^(?=\d)", "_", name)
        request = ExtensionRequest(
            self.sources,
            {**self.options, "name": identifier},
            texts=self.texts,
            with_gpu=self.with_gpu,
            is_program=self.is_program,
        )
        if self.is_program:
            from felloe.jit import cache

            return None, str(cache.build(request).library)
        if self.is_module:
            module = module_of(request)
            return module, str(module.__file__)
        _, path = loading.load(request, ctypes.RTLD_LOCAL)
        import torch

        # As torch.ops.load_library does.
        torch.ops.loaded_libraries.add(path)
        return None, path

    def _write_texts(self, build_directory: StrPath) -> None:
        """Leave the generated sources where torch does, for people to read. They are compiled from memory."""
        from felloe.text import write_if_changed

        with _writing_to(build_directory):
            for path, text in self.texts.items():
                write_if_changed(Path(path), text)


def _options(
    cflags: Flags, cuda_cflags: Flags, ldflags: Flags, include_paths: Paths | None
) -> dict[str, list[str]]:
    return {
        "extra_compile_args": _shell_words("extra_cflags", cflags),
        "extra_device_args": _shell_words("extra_cuda_cflags", cuda_cflags),
        "extra_link_args": _shell_words("extra_ldflags", ldflags),
        "include_dirs": [
            path.strip() for path in words_of("extra_include_paths", _without_empty(include_paths))
        ],
    }


def _shell_words(key: str, flags: Flags) -> list[str]:
    """Split flags as they are split on torch's way to the compiler, through Ninja and a shell."""
    line = " ".join(words_of(key, _without_empty(flags)))
    try:
        words = shlex.split(line.replace("$$", "$"))
    except ValueError as error:
        raise ArgumentError(f"{key} cannot be split into words: {error}", "correct its quotes") from error
    return [word for word in words if word]


def _without_empty(items: Any) -> Any:
    """Drop the empty strings that conditional expressions leave in lists of flags."""
    if isinstance(items, list | tuple):
        return [item for item in items if item != ""]
    return items or None


def _lines(key: str, sources: str | Iterable[str] | None) -> list[str]:
    if not sources:
        return []
    lines = [sources] if isinstance(sources, str) else list(sources)
    if not all(isinstance(line, str) for line in lines):
        raise ArgumentError(f"{key} must be text, or a list of texts", "give files to `load`")
    return lines


def _bindings(functions: object, translates_errors: bool, gil_not_used: bool) -> list[str]:
    if isinstance(functions, str):
        functions = [functions]
    if isinstance(functions, list | tuple):
        functions = {function: function for function in functions}
    if not isinstance(functions, dict):
        raise ArgumentError(
            f"Expected 'functions' to be a list or dict, but was {type(functions)}",
            "give the functions' names",
        )
    option = ", pybind11::mod_gil_not_used()" if gil_not_used else ""
    lines = [f"PYBIND11_MODULE(TORCH_EXTENSION_NAME, m{option}) {{"]
    for function, docstring in functions.items():
        bound = f"torch::wrap_pybind_function({function})" if translates_errors else function
        lines.append(f'm.def("{function}", {bound}, "{_in_literal(str(docstring))}");')
    return [*lines, "}"]


def _in_literal(text: str) -> str:
    """Escape what would end a C++ string. Escapes stay, since torch takes the text as C++ spells it."""
    escapes = {'"': '\\"', "\n": "\\n", "\r": "\\r", "\\": "\\\\"}
    return re.sub(r'\\.|["\n\r\\]', lambda match: escapes.get(match[0], match[0]), text)


def _refuse_sycl(is_wanted: object) -> None:
    if is_wanted:
        raise ArgumentError("felloe.jit does not compile SYCL", "use torch.utils.cpp_extension for this one")


def _link_into(build_directory: StrPath, name: str, path: str) -> str:
    """Give the cached file a name in the build folder.

    It must be the same file and not a copy, or loading it by that name would register its ops again.
    """
    target = os.path.join(build_directory, name)
    if os.path.exists(target) and os.path.exists(path) and os.path.samefile(target, path):
        return target
    partial = os.path.join(build_directory, f".{name}.{os.urandom(4).hex()}")
    with _writing_to(build_directory):
        try:
            os.link(path, partial)
        except OSError:  # Another file system, or a cache of someone else's.
            os.symlink(path, partial)
        try:
            os.replace(partial, target)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
    return target


@contextmanager
def _writing_to(build_directory: StrPath) -> Iterator[None]:
    try:
        os.makedirs(build_directory, exist_ok=True)
        yield
    except OSError as error:
        raise Error(
            f"cannot write to build_directory, {os.fspath(build_directory)}: {error.strerror}",
            "name another folder, or leave it out",
        ) from error


@contextmanager
def _showing_progress(verbose: bool) -> Iterator[None]:
    """Send the log to standard error for one call, with every command."""
    if not verbose:
        yield
        return
    logger, handler = logging.getLogger("felloe.jit"), logging.StreamHandler()
    level, propagates = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.DEBUG)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagates
