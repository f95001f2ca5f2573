"""Runs in the target interpreter, which may be as old as 3.8, and describes it.

Arguments: the folder of felloe's `packaging`, and the file to write.
"""

from __future__ import annotations

import importlib
import importlib.metadata
import importlib.util
import json
import os
import site
import sys
import sysconfig
from typing import Any


def load_packaging(folder: str) -> str:
    """Import it under another name, without putting felloe's other packages on the path."""
    try:
        spec = importlib.util.spec_from_file_location("felloe_packaging", os.path.join(folder, "__init__.py"))
        assert spec and spec.loader
        sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        for part in ("tags", "markers"):
            importlib.import_module(f"{spec.name}.{part}")
        return spec.name
    except (SyntaxError, ImportError, TypeError):
        # Too new for this interpreter.
        return "pip._vendor.packaging"


def installed() -> list[dict[str, Any]]:
    found = []
    for each in importlib.metadata.distributions():
        try:
            metadata = each.metadata
            found.append(
                {
                    "name": metadata["Name"] or "",
                    "version": metadata["Version"] or "",
                    "requires": metadata.get_all("Requires-Dist") or [],
                    "extras": metadata.get_all("Provides-Extra") or [],
                    "origin": each.read_text("direct_url.json") or "",
                    "folder": str(getattr(each, "_path", "")),
                }
            )
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return found


def main(packaging_folder: str, output: str) -> None:
    packaging = load_packaging(packaging_folder)
    is_virtual = sys.prefix != sys.base_prefix
    guard = os.path.join(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED")
    description = {
        "executable": sys.executable,
        "prefix": sys.prefix,
        "tags": [str(tag) for tag in importlib.import_module(f"{packaging}.tags").sys_tags()],
        "markers": importlib.import_module(f"{packaging}.markers").default_environment(),
        "is_managed": not is_virtual and os.path.isfile(guard),
        "has_pip": importlib.util.find_spec("pip") is not None,
        "script_folders": [sysconfig.get_path("scripts"), os.path.join(site.getuserbase(), "bin")],
        "installed": installed(),
    }
    with open(output, "w", encoding="utf-8") as file:
        json.dump(description, file)


if __name__ == "__main__":
    main(*sys.argv[1:])
