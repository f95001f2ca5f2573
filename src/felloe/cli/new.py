"""`felloe new`."""

import argparse
import os
import shlex
from importlib.util import find_spec

from felloe.cli.terminal import Terminal
from felloe.errors import SettingsError

EXAMPLE = """\
felloe new torch_acme --device acme
pip install --no-build-isolation ./torch_acme
python -c 'import torch; print(torch.ones(2, device="acme") + 1)'"""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--device",
        metavar="NAME",
        help="required: the device's name in torch; the package is torch_NAME",
    )


def run(args: argparse.Namespace, terminal: Terminal) -> int:
    from felloe.backend.scaffold import TESTED_TORCH, installed_torch, new_project

    # Checked here, since argparse would report its absence before a mistyped flag could get its hint.
    if args.device is None:
        raise SettingsError("the device has no name", "give one, as in --device acme")
    files = new_project(args.folder, args.device)
    package = f"torch_{args.device}"
    terminal.line(f"wrote {package} to {args.folder} ({len(files)} files)")
    terminal.json({"path": args.folder, "package": package, "device": args.device, "files": files})
    root, torch = installed_torch()
    if root is None:
        terminal.note("torch is not installed here", f"the project builds against torch=={torch}")
    elif torch.release[:2] != TESTED_TORCH.release[:2]:
        terminal.warn(f"the project asks for this torch, {torch}, but its C++ was written for {TESTED_TORCH}")
    if find_spec("scikit_build_core") is None:
        terminal.note("scikit-build-core is not installed here", "building needs felloe's `backend` extra")
    # Without a slash, pip would take the folder's name for a package on an index.
    path = shlex.quote(os.path.join(".", args.folder))
    terminal.status(f"next: pip install --no-build-isolation {path}")
    return 0
