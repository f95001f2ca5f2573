"""`load` and `load_inline`, with the arguments and results of those in `torch.utils.cpp_extension`."""

from __future__ import annotations

import ctypes
import logging
import os
import re
import shlex
import warnings
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from felloe.errors import Error, SettingsError
from felloe.jit import loading
from felloe.jit.errors import CompileError, NoModuleError, SecondRegistrationError, for_torch_calls
from felloe.jit.request import require_linux, words_of
from felloe.jit.torch import ExtensionRequest

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator, Mapping
    from types import ModuleType

    from felloe.jit.request import Paths, StrPath
    from felloe.jit.torch.build_directory import BuildDirectory

    Flags = Iterable[str] | None

# Where sources that are given as text are said to be, if no build folder is named. Nothing is there.
_NO_FOLDER = "/<inline>"
_MOST_VERSIONS = 1000
# The extensions whose ops have needed a second namespace.
_versioned_names: set[str] = set()


class _Default(int):
    """torch's default of False, which can be told from a False that the caller gives."""

    def __repr__(self) -> str:
        return "False"


_NOT_GIVEN: Any = _Default()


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
    directory = _directory(build_directory, name)
    call = _Call(
        sources=paths,
        texts={},
        options=_options(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths, directory),
        directory=directory,
        with_gpu=bool(with_cuda),
        is_module=bool(is_python_module),
        is_program=bool(is_standalone),
    )
    return call.run(name, verbose)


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
    use_pch: bool = _NOT_GIVEN,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """Compile sources that are given as text and load them, as `torch.utils.cpp_extension.load_inline` does.

    Each of `functions` gets a Python binding; a dict gives their docstrings. The other arguments and the
    result are those of `load`. torch's headers are precompiled unless `use_pch=False` is passed.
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
    directory = _directory(build_directory, name)
    options = _options(extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths, directory)
    options["pch"] = use_pch is _NOT_GIVEN or bool(use_pch)
    # The last is the main source, after which the library is named.
    files = {"cuda.cu": cuda_lines} if cuda_lines else {}
    files["main.cpp"] = cpp_lines
    texts = {}
    for file, lines in files.items():
        text = "\n".join(lines)
        # They are compiled from memory, and left where torch leaves them for people to read.
        path = f"{_NO_FOLDER}/{name}/{file}"
        if directory is not None:
            path = directory.leave_source(file, text)
        texts[path] = text
    call = _Call(
        sources=list(texts),
        texts=texts,
        options=options,
        directory=directory,
        with_gpu=bool(with_cuda),
        is_module=bool(is_python_module),
        is_program=False,
    )
    return call.run(name, verbose)


class _Call(NamedTuple):
    """One call of either function."""

    sources: list[str]
    # Those of the sources that are given as text.
    texts: dict[str, str]
    options: dict[str, Any]
    directory: BuildDirectory | None
    with_gpu: bool
    is_module: bool
    is_program: bool

    def run(self, name: str, verbose: bool) -> ModuleType | str:
        with _showing_progress(verbose):
            try:
                return self._load_under_free_name(name)
            except NoModuleError as error:
                hint = "write PYBIND11_MODULE(TORCH_EXTENSION_NAME, m), or pass is_python_module=False"
                raise NoModuleError(error.message, hint) from None
            except Error as error:
                error.hint = for_torch_calls(error.hint)
                if not isinstance(error, CompileError):
                    raise
                failure = ExtensionBuildError(
                    f"Error building extension '{name}': {error.message}", error.hint
                )
                failure.command, failure.output = error.command, error.output
                raise failure from None

    def _load_under_free_name(self, name: str) -> ModuleType | str:
        """Load as `name`, or as torch does, as `name_v1` and so on if its op namespace is taken."""
        for version in range(_MOST_VERSIONS):
            versioned = f"{name}_v{version}" if version else name
            try:
                result = self._load(versioned)
            except SecondRegistrationError as error:
                if not error.follows_name or version == _MOST_VERSIONS - 1:
                    raise
                continue
            break
        if version or name in _versioned_names:
            from felloe.jit.torch.ops import point_name_at

            _versioned_names.add(name)
            point_name_at(_identifier(name), _identifier(versioned))
        if version:
            message = f"torch.ops.{name} is an earlier build, so these ops are in torch.ops.{versioned}"
            warnings.warn(f"{message}; torch.ops.{name}.OP now leads there too", stacklevel=4)
        return result

    def _load(self, name: str) -> ModuleType | str:
        request = ExtensionRequest(
            self.sources,
            {**self.options, "name": _identifier(name)},
            texts=self.texts,
            with_gpu=self.with_gpu,
            is_program=self.is_program,
        )
        directory = self.directory
        if directory is not None:
            # Another name would not do: whoever opens this one would take it for the new build.
            directory.require_replaceable(name if self.is_program else f"{name}.so", request)
        if self.is_program:
            path = str(loading.fill_cache(request).library)
            return directory.link_program(name, path, request) if directory else path
        if self.is_module:
            from felloe.jit.importing import module_of

            module = module_of(request)
            if directory is not None:
                directory.link_module(name, str(module.__file__), request)
            return module
        _, path = loading.load(request, ctypes.RTLD_LOCAL)
        import torch

        # As torch.ops.load_library does.
        torch.ops.loaded_libraries.add(path)
        return directory.link_library(name, path, request) if directory else path


def _identifier(name: str) -> str:
    if name.isascii() and name.isidentifier():
        return name
    # torch takes a name such as "my-ops" for anything but a module.
    return re.sub(r"\W|^(?=\d)", "_", name)


def _directory(build_directory: StrPath | None, name: str) -> BuildDirectory | None:
    if not build_directory:
        return None
    require_linux()
    from felloe.jit.torch.build_directory import BuildDirectory

    return BuildDirectory(os.fsdecode(build_directory), name)


def _options(
    cflags: Flags,
    cuda_cflags: Flags,
    ldflags: Flags,
    include_paths: Paths | None,
    directory: BuildDirectory | None,
) -> dict[str, Any]:
    options = {
        "extra_compile_args": _shell_words("extra_cflags", cflags),
        "extra_device_args": _shell_words("extra_cuda_cflags", cuda_cflags),
        "extra_link_args": _shell_words("extra_ldflags", ldflags),
    }
    if directory is not None:
        directory.create()
        for key, words in options.items():
            options[key] = directory.spell_out(words)
    folders = words_of("extra_include_paths", _without_empty(include_paths))
    options["include_dirs"] = [path.strip() for path in folders]
    return options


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
