"""`felloe run`: the variables with which any command compiles for an environment's torch."""

import os
import sys
from pathlib import Path

from felloe.build.fetching import Fetcher
from felloe.build.options import RunOptions
from felloe.build.store import Say, require_linux
from felloe.build.toolchain import find_toolchain, sysroot_version, variables_for
from felloe.environment import default_python, find_python, inspect_interpreter
from felloe.errors import Error
from felloe.hardware import visible_targets
from felloe.pytorch import VERSION_FILE, TorchBuild, find_torch


def toolchain_variables(
    options: RunOptions | None = None, *, say: Say = lambda line: None, has_terminal: bool = False
) -> dict[str, str]:
    """Return the variables that give a command a toolchain for the torch of `options.python`.

    A toolchain that the machine lacks is fetched into felloe's cache, and `say` is told.
    """
    options = options or RunOptions()
    require_linux("run")
    glibc = sysroot_version(options.plat)
    python = find_python(options.python) if options.python else default_python()
    torch = _torch_of(python)
    fetcher = Fetcher(options=options, python=python, say=say, has_terminal=has_terminal)
    toolchain = find_toolchain(torch, fetcher, glibc=glibc, gpus=visible_targets)
    if toolchain.targets.is_default:
        say("no GPU was found, so the targets are all of torch's own; --gpu TARGET compiles less")

    # The command's `python` and `pip` must be those of the torch.
    scripts = Path(python).parent
    is_in_reach = str(scripts) in os.get_exec_path() and options.python is None
    variables = variables_for(
        toolchain, has_gpu_flag=bool(options.gpu), first_on_path=[] if is_in_reach else [str(scripts)]
    )
    if not is_in_reach and (scripts.parent / "pyvenv.cfg").is_file():
        variables["VIRTUAL_ENV"] = str(scripts.parent)
    return variables


def _torch_of(python: str) -> TorchBuild:
    """Return the torch that a Python would import. It is asked only if its folders leave that in doubt."""
    prefix = Path(python).parent.parent
    found = list(prefix.glob(f"lib/python3*/site-packages/torch/{VERSION_FILE}"))
    if len(found) == 1 and (prefix / "pyvenv.cfg").is_file() and not os.environ.get("PYTHONPATH"):
        return find_torch(found[0].parent)
    for folder in sys.path if python == sys.executable else inspect_interpreter(python).import_path:
        if Path(folder, "torch", VERSION_FILE).is_file():
            return find_torch(Path(folder, "torch").absolute())
    raise Error(f"torch is not installed for {python}", "install it with `felloe install`, or pass --python")
