"""The machine's libraries that a package's Python code opens at import, as with ctypes or cffi."""

import re
from collections.abc import Iterator
from itertools import pairwise

import stringzilla

from felloe.binary import System
from felloe.errors import Error
from felloe.findings import Finding, codes
from felloe.platforms.python_flow import Module, Reach
from felloe.platforms.python_outline import Guard, Outline, Spot, Text
from felloe.verify.audience import NOWHERE
from felloe.verify.environment.installed_set import InstalledSet
from felloe.wheel import Plan

_FINDING_CALL = "find_library"
_OPENING_CALLS = ("CDLL", "LoadLibrary", "dlopen")
_FILE_NAME = re.compile(r"(lib[\w+-]+(?:\.\d+)*)\.so(?:\.\d+)*")
_BARE_NAME = re.compile(r"[A-Za-z][\w.+-]*")


def check_opened_by_python(installed: InstalledSet) -> Iterator[Finding]:
    """Report each library that an import must open, and that is on this machine under none of its names."""
    if installed.graph.platform.target.system is not System.LINUX or not installed.graph.machine_names:
        return
    for plan in installed.site.plans:
        # A package with libraries of its own asks for the machine's only as a second choice.
        if installed.contents(plan).library_names or not _may_open_libraries(plan):
            continue
        outlined: dict[str, tuple[Module, Outline]] = {}
        for word in (_FINDING_CALL, *_OPENING_CALLS):
            for module, outline in installed.flow.outlines_holding(plan, word):
                outlined[module.name] = module, outline
        for module, outline in outlined.values():
            names = list(_needed_and_absent(installed, module, outline))
            if names:
                heading = f"it opens these at import, {NOWHERE}:"
                yield codes.LIBRARY_MISSING.at(
                    installed.site.place(plan, module.path), heading, details=names
                )


def _may_open_libraries(plan: Plan) -> bool:
    """Return whether some source holds one of the calls. No source is kept, since every package is asked."""
    needles = [word.encode() for word in (_FINDING_CALL, *_OPENING_CALLS)]
    for path, entry in plan.entries.items():
        if not path.endswith(".py") or "/tests/" in path:
            continue
        try:
            source = entry.read()
        except Error:
            continue
        if any(stringzilla.contains(source, needle) for needle in needles):
            return True
    return False


def _needed_and_absent(installed: InstalledSet, module: Module, outline: Outline) -> Iterator[str]:
    """Yield one name for each function that an import runs, and that finds no library that it tries."""
    by_function: dict[str, dict[str, Text]] = {}
    for text in outline.texts:
        name = _library_name(text)
        if name:
            by_function.setdefault(text.spot.function, {})[name] = text
    for function, tried in by_function.items():
        if any(_is_present(installed, name, text) for name, text in tried.items()):
            continue
        is_unguarded = any(
            text.passed_to in _OPENING_CALLS and text.spot.guard is Guard.NONE for text in tried.values()
        )
        is_certain = any(text.spot.guard is not Guard.CONDITIONAL for text in tried.values())
        if not is_unguarded and not (is_certain and function in outline.raising):
            continue
        if _opens_whatever_is_found(outline, function):
            continue
        use = installed.flow.use_of_spot(module, Spot(function))
        fails_many = use.reach is Reach.SUBMODULE and installed.flow.are_many(module.plan, use.modules)
        if use.reach is Reach.IMPORT or fails_many:
            # The name with a version tells the system's package.
            yield max(tried, key=lambda name: not name.endswith(".so"))


def _opens_whatever_is_found(outline: Outline, function: str) -> bool:
    """Return whether code tries to open what it looked for, found or not. Opening None gives the program."""
    calls = [call for call in outline.calls if call.spot.function == function]
    for call, following in pairwise(calls):
        is_unchecked = following.name == "CDLL" and following.spot.guard is not Guard.CONDITIONAL
        if call.name == _FINDING_CALL and is_unchecked:
            return True
    return False


def _library_name(text: Text) -> str | None:
    """Return the file that a string asks for on Linux, if it is passed to a call that finds or opens one."""
    if text.is_loaded and _FILE_NAME.fullmatch(text.value):
        return text.value
    is_for_linux = not text.value.endswith((".dll", ".dylib"))
    if text.passed_to.endswith(_FINDING_CALL) and is_for_linux and _BARE_NAME.fullmatch(text.value):
        return f"lib{text.value}.so"
    return None


def _is_present(installed: InstalledSet, name: str, text: Text) -> bool:
    graph = installed.graph
    # Code may look in the folder of a package that it requires.
    if graph.platform.unversioned(name) in installed.libraries_by_unversioned or graph.excluded.match(name):
        return True
    if text.passed_to.endswith(_FINDING_CALL):
        return any(f"{other}.".startswith(f"{name}.") for other in graph.machine_names)
    return graph.finds(name)
