"""Runs in the target interpreter, which may be as old as 3.8, and describes it.

Its arguments are the folder of felloe's `packaging`, and the file to write.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import json
import os
import site
import sys
import sysconfig


def load_packaging(folder: str) -> str:
    """Import `packaging` without putting felloe's other packages on the path, and return its name."""
    try:
        spec = importlib.util.spec_from_file_location("felloe_packaging", os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for part in ("tags", "markers"):
            importlib.import_module(f"{spec.name}.{part}")
        return spec.name
    except (SyntaxError, ImportError, TypeError):
        # felloe's copy is too new for this interpreter.
        return "pip._vendor.packaging"


def add_site_folders() -> None:
    """Do what `site` does at start-up, but run no line of a .pth file and no sitecustomize."""
    for name in ("exec", "execsitecustomize", "execusercustomize"):
        setattr(site, name, lambda *arguments: None)
    site.main()


def main(packaging_folder: str, output: str) -> None:
    """Write the fields of `Interpreter` to `output`, as JSON."""
    if sys.flags.no_site:
        add_site_folders()
    packaging = load_packaging(packaging_folder)
    is_virtual = sys.prefix != sys.base_prefix
    base_paths = sysconfig.get_paths(vars={"base": sys.base_prefix, "platbase": sys.base_exec_prefix})
    guard = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    own_folder = os.path.dirname(os.path.realpath(__file__))
    user_folders = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
    description = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "base_executable": os.path.realpath(getattr(sys, "_base_executable", sys.executable)),
        "base_prefix": sys.base_prefix,
        "abi": sysconfig.get_config_var("SOABI") or "",
        "extension_suffixes": importlib.machinery.EXTENSION_SUFFIXES,
        "tags": [str(tag) for tag in importlib.import_module(f"{packaging}.tags").sys_tags()],
        "markers": importlib.import_module(f"{packaging}.markers").default_environment(),
        "is_managed": not is_virtual and os.path.isfile(guard),
        "has_pip": importlib.util.find_spec("pip") is not None,
        "import_path": [entry for entry in sys.path if entry and os.path.realpath(entry) != own_folder],
        "package_folders": [*user_folders, *site.getsitepackages()],
        "library_folders": sorted({base_paths["stdlib"], base_paths["platstdlib"]}),
        "base_package_folders": site.getsitepackages([sys.base_prefix]),
        "script_folders": [sysconfig.get_path("scripts"), os.path.join(site.getuserbase(), "bin")],
    }
    with open(output, "w", encoding="utf-8") as file:
        json.dump(description, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
