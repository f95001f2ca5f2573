"""Importing a compiled source as a Python extension module, by a call or through the import hook."""

import importlib
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType

from felloe.jit.cppimport import is_marked
from felloe.jit.loading import load
from felloe.jit.request import JitRequest

_modules: dict[str, ModuleType] = {}
_names: set[str] = set()


def import_module(request: JitRequest) -> ModuleType:
    """Build the request's extension module if need be, import it, and enter it under its name."""
    package_name, _, short = request.name.rpartition(".")
    package = _import_package(package_name) if package_name else None
    module = module_of(request)
    if package is not None and sys.modules[request.name] is module:
        setattr(package, short, module)
    return module


def module_of(request: JitRequest) -> ModuleType:
    """Return the module of the request's library, which is set up once a process."""
    library, path = load(request, sys.getdlopenflags())
    package, _, short = request.name.rpartition(".")
    if path not in _modules:
        if short.isascii() and not hasattr(library, f"PyInit_{short}"):
            from felloe.jit.errors import NoModuleError

            raise NoModuleError(
                f"{request.source} defines no Python module called {short!r}",
                f"write PYBIND11_MODULE({short}, m), pass the module's own name in name=, or use load_lib",
            )
        name = request.name
        # pybind11 answers a name it has seen with the module it made then. Only the last part must match.
        if name in _names or name in sys.modules:
            name = f"{package}._build{len(_modules)}.{short}".lstrip(".")
        _modules[path] = _execute(name, path, request.source)
        _names.add(request.name)
    module = _modules[path]
    if sys.modules.get(request.name) in (None, *_modules.values()):
        sys.modules[request.name] = module
    return module


def find_source(name: str, *, only_marked: bool) -> str:
    """Return the `.cpp` or `.c` on `sys.path` that stands for the dotted module name."""
    relative = name.replace(".", "/")
    source = _first_source(relative, sys.path, only_marked=only_marked)
    if source is None:
        from felloe.jit.errors import SourceNotFoundError

        marked = " with `cppimport` in its first line" if only_marked else ""
        raise SourceNotFoundError(
            f"no folder on sys.path has a {relative}.cpp or {relative}.c{marked}",
            "add its folder to sys.path, or give its path to load_module",
        )
    return source


def _first_source(relative: str, folders: Sequence[str], *, only_marked: bool) -> str | None:
    for folder in folders:
        for suffix in (".cpp", ".c"):
            source = os.path.join(folder, relative + suffix)
            if is_marked(source) or (not only_marked and os.path.isfile(source)):
                return source
    return None


def _import_package(name: str) -> ModuleType | None:
    """Import the package that a module belongs in. Return None if it exists in name only."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if error.name is not None and f"{name}.".startswith(f"{error.name}."):
            return None
        raise


def _execute(name: str, path: str, source: str) -> ModuleType:
    loader = ExtensionFileLoader(name, path)
    spec = ModuleSpec(name, loader, origin=path)
    spec.has_location = True
    try:
        module = module_from_spec(spec)
        loader.exec_module(module)
    except ImportError as error:
        from felloe.jit.errors import LoadError

        hint = "mend the code that sets the module up"
        if "already registered" in str(error):
            hint = (
                "pybind11 binds a type once a process: start a new one, or mark the class py::module_local()"
            )
        raise LoadError(f"the module built from {source} cannot be imported: {error}", hint) from error
    sys.modules[name] = module
    return module


class MarkedSources:
    """Finds and loads `name.cpp` for `import name`, if no Python module answers and the file is marked."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        """Return the spec of the marked source for `name`, if there is one."""
        folders = sys.path if path is None else path
        source = _first_source(name.rpartition(".")[2], folders, only_marked=True)
        if source is None:
            return None
        return ModuleSpec(name, cls, origin=source)  # type: ignore[arg-type]

    @staticmethod
    def create_module(spec: ModuleSpec) -> None:
        """Leave it to the import system to make a placeholder."""

    @staticmethod
    def exec_module(placeholder: ModuleType) -> None:
        """Put the real module into `sys.modules`. The import system returns what stands there."""
        spec = placeholder.__spec__
        assert spec and spec.origin
        del sys.modules[spec.name]
        try:
            module = module_of(JitRequest(spec.origin, 300, None, {"name": spec.name}))
        except BaseException:
            sys.modules[spec.name] = placeholder
            raise
        if module is not placeholder and placeholder in _modules.values():
            module = _reload_in_place(placeholder, module)
        # A later build was set up under a name of its own, by which `importlib.reload` could not find it.
        module.__spec__ = spec
        sys.modules[spec.name] = module


class BinariesBesideSources:
    """Keeps `import name` from a binary that cppimport once left beside the marked source of `name`."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return what Python would find on the path, unless that is such a binary."""
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or not isinstance(spec.loader, ExtensionFileLoader):
            return spec
        return MarkedSources.find_spec(name, [os.path.dirname(spec.loader.path)]) or spec


def install_finders() -> None:
    """Let the import system find marked sources."""
    if MarkedSources not in sys.meta_path:
        sys.meta_path.append(MarkedSources)
    if BinariesBesideSources not in sys.meta_path and PathFinder in sys.meta_path:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), BinariesBesideSources)


def _reload_in_place(old: ModuleType, new: ModuleType) -> ModuleType:
    """Give `old` the contents of `new`, as `importlib.reload` promises to those who hold it."""
    kept = ModuleType(old.__name__)
    vars(kept).update(vars(old))
    for path, module in _modules.items():
        if module is old:
            _modules[path] = kept
        elif module is new:
            _modules[path] = old
    vars(old).clear()
    vars(old).update(vars(new), __name__=kept.__name__)
    return old
