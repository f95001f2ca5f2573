"""Whether the scripts and entry points that a wheel installs as commands can start."""

import configparser
import posixpath
import re
import sys
from collections.abc import Iterator

from felloe.binary import HostBinary
from felloe.findings import Finding, codes
from felloe.platforms import Platform
from felloe.verify.wheel_set import WheelSet
from felloe.wheel import Entry, Plan

_SYSTEM_FOLDERS = ("/bin", "/usr/bin", "/sbin", "/usr/sbin", "/usr/local/bin")


def check_commands(wheel_set: WheelSet) -> Iterator[Finding]:
    """Report the commands that cannot start, for a reason other than their libraries."""
    site = wheel_set.site
    for plan in site.wheels:
        for path, entry in plan.entries.items():
            if ".data/" in path and wheel_set.is_command(site.locate(plan, path)):
                fault = _script_fault(plan, entry, wheel_set.graph.platform)
                if fault:
                    yield codes.COMMAND_BROKEN.at(wheel_set.site.place(plan, path), *fault)
        yield from _check_entry_points(wheel_set, plan)


def _script_fault(plan: Plan, entry: Entry, platform: Platform) -> tuple[str, str] | None:
    """Return what keeps a file in the commands' folder from starting, and a hint."""
    if isinstance(entry.binary, HostBinary):
        is_foreign = entry.binary.needs_run_bits and not entry.binary.target.overlaps(plan.target)
        if is_foreign and entry.binary.system is plan.target.system:
            return (
                f"it is a command for {entry.binary.target}, in a wheel for {plan.target}",
                "build it again",
            )
        return None
    first_line = entry.blob.reader().read(0, 256).partition(b"\n")[0].decode("utf-8", "replace")
    # Installers rewrite "#!python", so only a path can be wrong.
    shebang = re.match(r"#! *(/\S+)", first_line)
    if shebang is None or not platform.reads_shebangs:
        return None
    if posixpath.dirname(shebang[1]) not in _SYSTEM_FOLDERS:
        message = f"it starts through {shebang[1]}, which other machines lack"
        return message, "begin it with #!python, which installers replace, or with #!/usr/bin/env"
    if first_line.endswith("\r"):
        return "its #! line ends with a carriage return", "save it with Unix line endings"
    return None


def _check_entry_points(wheel_set: WheelSet, plan: Plan) -> Iterator[Finding]:
    path = f"{plan.dist_info}/entry_points.txt"
    if path not in plan.entries:
        return
    label = wheel_set.site.place(plan, path)
    parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
    try:
        parser.read_string(plan.entries[path].read().decode("utf-8-sig", "replace"))
    except configparser.Error as error:
        message = f"installers cannot read it: {error.message.splitlines()[0]}"
        yield codes.COMMAND_BROKEN.at(label, message, "build the wheel again")
        return
    for section in ("console_scripts", "gui_scripts"):
        if not parser.has_section(section):
            continue
        for command, reference in parser.items(section):
            module = reference.partition(":")[0].strip()
            if _is_absent(wheel_set, plan, module):
                message = f"the command {command} imports {module}, which the wheel does not hold"
                yield codes.COMMAND_BROKEN.at(label, message, "correct the entry point, or ship the module")


def _is_absent(wheel_set: WheelSet, plan: Plan, module: str) -> bool:
    """Return whether a module is missing that only `plan` could have held."""
    site = wheel_set.site
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names or any(path.endswith(".pth") for path in plan.entries):
        return False
    folder = site.packages
    for part in module.split("."):
        # A module, unlike a folder, may make up its own submodules.
        if any(name.startswith(f"{part}.") for name in site.names_in(folder)):
            return False
        folder = f"{folder}/{part}"
    if folder in site.folders:
        return False
    is_own_package = f"{site.packages}/{package}/__init__.py" in site.files
    return is_own_package or not wheel_set.graph.requirements(plan)
