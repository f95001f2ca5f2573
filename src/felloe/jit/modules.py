"""Importing a compiled source as a Python extension module."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from felloe.errors import Error
from felloe.jit.folders import is_marked
from felloe.jit.loading import load
from felloe.jit.request import Request

_modules: dict[str, ModuleType] = {}
_names: set[str] = set()


def import_module(request: Request) -> ModuleType:
    library, path = load(request, sys.getdlopenflags())
    package, _, short = request.name.rpartition(".")
    if path not in _modules:
        if short.isascii() and not hasattr(library, f"PyInit_{short}"):
            raise Error(
                f"{request.source} defines no Python module called {short!r}",
                f"write PYBIND11_MODULE({short}, m), pass the module's own name in name=, or use load_lib",
            )
        # pybind11 answers a name it has seen with the module it made then. Only the last part must match.
        taken = request.name in _names or request.name in sys.modules
        name = ".".join(filter(None, [package, f"_build{len(_modules)}", short])) if taken else request.name
        _modules[path] = _execute(name, path, request.source)
        _names.add(request.name)
    module = _modules[path]
    if sys.modules.get(request.name) in (None, *_modules.values()):
        sys.modules[request.name] = module
    return module


def _execute(name: str, path: str, source: str) -> ModuleType:
    loader = ExtensionFileLoader(name, path)
    spec = ModuleSpec(name, loader, origin=path)
    spec.has_location = True
    try:
        module = module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        again = "already registered" in str(error)
        raise Error(
            f"the module built from {source} cannot be imported: {error}",
            "pybind11 binds a type once a process: start a new one, or mark the class py::module_local()"
            if again
            else "mend the code that sets the module up",
        ) from error
    sys.modules[name] = module
    return module


class MarkedSources:
    """Finds and loads `name.cpp` for `import name`, if no Python module answers and the file is marked."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        for folder in sys.path if path is None else path:
            for suffix in (".cpp", ".c"):
                source = os.path.join(folder, name.rpartition(".")[2] + suffix)
                if is_marked(source):
                    return ModuleSpec(name, cls, origin=source)  # type: ignore[arg-type]
        return None

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        return None

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        # The import system returns whatever stands in sys.modules afterwards.
        spec = placeholder.__spec__
        assert spec and spec.origin
        del sys.modules[spec.name]
        import_module(Request(spec.origin, 300, None, {"name": spec.name}))
