"""delvewheel's `--custom-patch`: running the start-up code where a comment says."""

import posixpath
import re

from felloe.bundle.start_up import MODULE, StartUp, importable_path, with_start_up_module
from felloe.errors import Error
from felloe.wheel import Plan

_MARK = re.compile(rb"(?:^|(?<=\r)|(?<=^\xef\xbb\xbf))# *delvewheel *: *patch *(?=\r|$)", re.MULTILINE)
_ADDED = "  # noqa: E402, F401  (added by felloe)"


def patch_at_marks(plan: Plan, start_up: StartUp) -> Plan:
    """Replace every line `# delvewheel: patch` by an import of the start-up code."""
    marked = {}
    for path, entry in plan.entries.items():
        is_importable = not importable_path(plan, path).startswith((plan.data_folder, plan.dist_info))
        if path.endswith(".py") and is_importable and _MARK.search(entry.read()):
            marked[path] = entry.read()
    if not marked:
        raise Error(
            "--custom-patch was given, and no module has the line `# delvewheel: patch`",
            "put that comment, not indented, where the DLLs must become available",
        )
    for path, source in marked.items():
        if "/" in importable_path(plan, path):
            module, statement = MODULE, f"from . import {MODULE}"
        else:
            # The top folder is shared with every other wheel.
            module = f"{MODULE}_{plan.name.project.replace('-', '_')}"
            statement = f"import {module}"
        plan = with_start_up_module(plan, posixpath.join(posixpath.dirname(path), f"{module}.py"), start_up)
        patched = _MARK.sub((statement + _ADDED).encode(), source)
        plan = plan.with_file(path, patched, "runs the start-up code")
    return plan
