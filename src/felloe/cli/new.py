"""`felloe new`."""

import os
import shlex
from importlib.util import find_spec

from packaging.version import Version

from felloe.backend import TESTED_TORCH, NewOptions, installed_torch, new_project
from felloe.backend.scaffold import TEMPLATE_STABLE_ABI, has_stable_abi
from felloe.cli.invocation import Invocation, Operand
from felloe.cli.terminal import Terminal

OPTIONS = NewOptions
OPERANDS = [Operand("DIR", None, "a new or empty folder")]
EXAMPLE = """\
felloe new myops --extension myops --sdk cuda
felloe new torch_acme --device acme
pip install --no-build-isolation ./torch_acme"""


def run(invocation: Invocation[NewOptions], terminal: Terminal) -> int:
    """Write the project, and say what is missing to build it."""
    options = invocation.options
    folder = invocation.operands[0]
    files = new_project(
        folder, options.device, extension=options.extension, sdk=options.sdk, cxx_abi=options.cxx_abi
    )
    package = next(path.parent.name for path in files if path.name == "__init__.py")
    terminal.line(f"wrote {package} to {folder} ({len(files)} files)")
    terminal.json(
        {
            "path": folder,
            "package": package,
            "device": options.device,
            "extension": options.extension,
            "sdk": options.sdk,
            "files": files,
        }
    )
    _report_torch(options, terminal)
    if find_spec("scikit_build_core") is None:
        terminal.note("scikit-build-core is not installed here", "building needs felloe's `backend` extra")
    # Without a slash, pip would take the folder's name for a package on an index.
    path = shlex.quote(os.path.join(".", folder))
    terminal.status(f"next: pip install --no-build-isolation {path}")
    return 0


def _report_torch(options: NewOptions, terminal: Terminal) -> None:
    torch = installed_torch()
    if torch is not None and options.extension and not options.cxx_abi and not has_stable_abi(torch):
        terminal.note(
            f"torch {torch.version} is too old for the stable ABI, so the project uses its C++ interface",
            f"with torch {TEMPLATE_STABLE_ABI} or later, one wheel would serve every later torch",
        )
    if torch is None:
        is_stable = options.extension and not options.cxx_abi
        wanted = f">={TEMPLATE_STABLE_ABI}" if is_stable else f"=={TESTED_TORCH}"
        terminal.note("torch is not installed here", f"the project builds against torch{wanted}")
    elif options.device and Version(torch.version).release[:2] != TESTED_TORCH.release[:2]:
        terminal.warn(
            f"the project asks for this torch, {torch.version}, but its C++ was written for {TESTED_TORCH}"
        )
    elif (
        options.extension and options.sdk in ("cuda", "rocm") and torch.sdk_name not in (options.sdk, "rocm")
    ):
        terminal.note(
            f"torch {torch.version} here is not a {options.sdk} build",
            "a build against it leaves out the GPU kernel",
        )
