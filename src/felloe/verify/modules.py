"""Whether Python can import a wheel's extension modules: their names, init functions and ABI."""

import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

from felloe.binary import HostBinary
from felloe.errors import FormatError
from felloe.findings import Finding, Severity, codes
from felloe.platforms import (
    ExtensionName,
    Installed,
    Python,
    init_functions,
    is_modelled,
    is_python_api,
    linked_python,
    parse_extension_name,
)
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Plan

_NOT_LOADABLE = {
    "program": "a program",
    "static": "a file without a dynamic section",
    "object": "an object file",
    "debug": "a file of debugging data",
    "gpu": "GPU code",
}


class _Module(NamedTuple):
    path: str
    name: ExtensionName
    binary: HostBinary


def check_modules(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the extension modules that a Python which installs their wheel cannot import."""
    for plan in wheel_set.site.wheels:
        pythons = wheel_set.audience.pythons(plan)
        if pythons and is_modelled(plan.target):
            for builds in _builds_by_module(plan).values():
                yield from _check_builds(wheel_set, plan, builds, pythons)


def check_stable_abi(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the symbols that an abi3 wheel uses, and that the stable ABI of its oldest Python lacks."""
    for plan in wheel_set.site.wheels:
        if "abi3" not in plan.name.abis or not is_modelled(plan.target):
            continue
        pythons = wheel_set.audience.pythons(plan)
        if pythons:
            yield from _check_stable_abi(wheel_set, plan, pythons[0])


def _builds_by_module(plan: Plan) -> dict[tuple[str, str], list[_Module]]:
    """Return the files that stand for each module. Folders such as py311/ and py312/ count as one."""
    builds: dict[tuple[str, str], list[_Module]] = {}
    for path, entry in plan.entries.items():
        if not isinstance(entry.binary, HostBinary):
            continue
        folder, _, file_name = path.rpartition("/")
        name = parse_extension_name(file_name, plan.target)
        packages = filter(None, _import_path(plan, folder).split("/"))
        if name and all(map(str.isidentifier, packages)):
            key = re.sub(r"3[._]?\d+t?", "", folder), name.module
            builds.setdefault(key, []).append(_Module(path, name, entry.binary))
    return builds


def _import_path(plan: Plan, path: str) -> str:
    """Return a member's path from the top of site-packages, if it is installed there."""
    return re.sub(rf"^{re.escape(plan.data_folder)}/(?:pure|plat)lib/?", "", path)


def _check_builds(
    wheel_set: WheelSet, plan: Plan, builds: list[_Module], pythons: list[Python]
) -> Iterator[Finding]:
    on_machine = [each for each in builds if each.name.suits_machine(plan.target, plan.name.platforms)]
    left_out = []
    for python in pythons:
        if not any(_suits(module, python) for module in on_machine):
            left_out.append(python)
    if left_out and not _is_loaded_by_path(wheel_set, plan, builds[0]):
        yield _wrong_python(wheel_set, plan, builds, left_out, pythons)
    for module in on_machine:
        if any(_suits(module, python) for python in pythons):
            yield from _check_module(wheel_set, plan, module)


def _is_loaded_by_path(wheel_set: WheelSet, plan: Plan, module: _Module) -> bool:
    """Return whether a file is a library of operators, which torch loads whatever Python its name is for."""
    node = wheel_set.node_at(wheel_set.site.place(plan, module.path))
    if node is None or not wheel_set.graph.frameworks_of(node):
        return False
    return not _is_meant_for_import(wheel_set, node, module.name.module, looks_like_module=True)


def _suits(module: _Module, python: Python) -> bool:
    linked = linked_python(module.binary)
    return module.name.suits(python) and (linked is None or linked[1] == python)


def _wrong_python(
    wheel_set: WheelSet, plan: Plan, builds: list[_Module], left_out: list[Python], pythons: list[Python]
) -> Finding:
    module = builds[0]
    linked = linked_python(module.binary)
    if not module.name.suits_machine(plan.target, plan.name.platforms):
        fact = f"its name is for {module.name.platform}"
    elif linked and module.name.suits(left_out[0]):
        fact = f"it links to {linked[0]}"
    else:
        fact = f"its name is for {module.name.python or 'the stable ABI'}"
    message, hint, _ = wheel_set.audience.wrong_python(plan, fact, left_out[0])

    # A wheel for any Python, or with builds for several, may well mean the module as an accelerator.
    is_deliberate = len(left_out) < len(pythons) and (len(builds) > 1 or "abi3" not in plan.name.abis)
    has_fallback = posixpath.join(posixpath.dirname(module.path), f"{module.name.module}.py") in plan.entries
    severity: Severity = "warning" if is_deliberate or has_fallback else "error"
    return codes.WRONG_PYTHON.at(wheel_set.site.place(plan, module.path), message, hint, severity=severity)


def _check_module(wheel_set: WheelSet, plan: Plan, module: _Module) -> Iterator[Finding]:
    label, binary = wheel_set.site.place(plan, module.path), module.binary
    if module.name.is_marked and not binary.target.overlaps(plan.target):
        # A name without a platform may be one of several builds in folders of their own.
        if module.name.platform or not _has_native_twin(plan, module):
            message = f"it is built for {binary.target}, and the wheel is for {plan.target}"
            yield codes.WRONG_ARCHITECTURE.at(label, message, "build it for the wheel's machine")
    elif module.name.is_marked and binary.role != "library":
        message = f"it is named as a module and is {_NOT_LOADABLE[binary.role]}, which Python cannot load"
        yield codes.LOAD_REFUSED.at(label, message, "link it as a shared library")
    elif binary.role == "library" and module.path in plan.host_binaries():
        node = wheel_set.site.node(plan, module.path)
        try:
            yield from _check_init_function(wheel_set, node, module.name)
        except FormatError as error:
            wheel_set.symbols.unreadable[node] = error.message


def _has_native_twin(plan: Plan, module: _Module) -> bool:
    file_name = posixpath.basename(module.path)
    return any(posixpath.basename(path) == file_name for path in plan.host_binaries())


def _check_init_function(wheel_set: WheelSet, node: Installed, name: ExtensionName) -> Iterator[Finding]:
    if not name.is_marked and name.module.startswith("lib"):
        return
    module = posixpath.basename(node.folder) if name.module == "__init__" else name.module
    expected = init_functions(module)
    exports = wheel_set.symbols.read_exports(node)
    if exports is None or any(function in exports for function in expected):
        return
    others = [each for each in exports.names_containing("PyInit") if each.startswith("PyInit")]
    if not _is_meant_for_import(wheel_set, node, module, looks_like_module=name.is_marked or bool(others)):
        return
    message = f"it does not export {expected[0]}, so importing it fails"
    hint = "define the module's init function with PyMODINIT_FUNC, and do not hide it when linking"
    if others:
        message += f"; it has {others[0]}"
        hint = "give the file and the module in its source the same name"
    yield codes.MODULE_INIT_MISSING.at(wheel_set.graph.place(node), message, hint)


def _is_meant_for_import(
    wheel_set: WheelSet, node: Installed, module: str, *, looks_like_module: bool
) -> bool:
    """Tell a module from a library that was only named like one, for ctypes or `torch.ops.load_library`."""
    if any(edge.target is node for edge in wheel_set.graph.all_edges()):
        return False
    code = wheel_set.contents(node.plan).code
    if looks_like_module and not code.loads_by_path:
        return True
    namesakes = (f"/{module}.py", f"/{module}/__init__.py")
    if any(path.endswith(namesakes) for path in node.plan.entries):
        return False
    package = _import_path(node.plan, node.path).partition("/")[0]
    return code.imports(package, module)


def _check_stable_abi(wheel_set: WheelSet, plan: Plan, oldest: Python) -> Iterator[Finding]:
    binder = wheel_set.graph.platform.binder()
    for node in wheel_set.contents(plan).binaries:
        name = wheel_set.extension_name(node)
        is_for_one_python = linked_python(node.binary) or (name and name.python)
        if binder is None or is_for_one_python or node.binary.role != "library":
            continue
        try:
            imports = binder.read_imports(node.entry.blob, node.binary)
        except FormatError:
            # The check of symbols reports that.
            continue
        faults = []
        for symbol in imports:
            if not is_python_api(symbol.name):
                continue
            fault = _stable_abi_fault(symbol.name, oldest)
            if fault and not _is_defined_in_set(wheel_set, node, symbol.name):
                faults.append(f"{symbol.name} ({fault})")
        if faults:
            heading = f"the wheel promises the stable ABI of {oldest}, and it uses:"
            hint = f"compile with Py_LIMITED_API=0x03{oldest.minor:02X}0000, or change the wheel's tags"
            yield codes.ABI3_VIOLATION.at(wheel_set.graph.place(node), heading, hint, details=sorted(faults))


def _stable_abi_fault(symbol: str, oldest: Python) -> str | None:
    import abi3info  # type: ignore[import-untyped]
    from abi3info.models import Symbol  # type: ignore[import-untyped]

    member = abi3info.FUNCTIONS.get(Symbol(symbol)) or abi3info.DATAS.get(Symbol(symbol))
    if member is None:
        return "not in the stable ABI"
    if member.added.minor > oldest.minor:
        return f"stable from {member.added}"
    return None


def _is_defined_in_set(wheel_set: WheelSet, node: Installed, symbol: str) -> bool:
    """Return whether a library that `node` loads defines the symbol, as PySide's do."""
    for library in wheel_set.graph.reachable([node]):
        if library is not node and wheel_set.symbols.defines(library, symbol):
            return True
    return False
