"""Another Python, as it describes itself, and the packages that are installed for it."""

from felloe.interpreter.packages import ORIGIN_FILE, InstalledPackage, read_installed_packages
from felloe.interpreter.probe import Interpreter, find_python, inspect_interpreter, python_in

__all__ = [
    "ORIGIN_FILE",
    "InstalledPackage",
    "Interpreter",
    "find_python",
    "inspect_interpreter",
    "python_in",
    "read_installed_packages",
]
