"""What lies outside a wheel: another Python, what is installed for it, and which package owns a file."""

from felloe.environment.installed import ORIGIN_FILE, InstalledPackage, read_installed_packages
from felloe.environment.interpreter import (
    Interpreter,
    default_python,
    find_python,
    inspect_interpreter,
    python_in,
)
from felloe.environment.owners import Owners
from felloe.environment.packages import Kind, Package

__all__ = [
    "ORIGIN_FILE",
    "InstalledPackage",
    "Interpreter",
    "Kind",
    "Owners",
    "Package",
    "default_python",
    "find_python",
    "inspect_interpreter",
    "python_in",
    "read_installed_packages",
]
