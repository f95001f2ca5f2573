"""The flags of the link."""

import os
import re
from collections.abc import Sequence

from felloe.jit import flags
from felloe.jit.project import Project
from felloe.jit.recorder import Recorder
from felloe.jit.unit import Unit

_NEEDED_AT_LINK_TIME = re.compile(r"-fopenmp(=.*)?|-pthread|-flto(=.*)?|-fsanitize=.*|--coverage|-stdlib=.*")


def link_flags(project: Project, inputs: Recorder) -> list[str]:
    """Return the flags that follow the objects."""
    torch, sdk, lists = project.torch, project.sdk, project.lists
    folders = list(lists["library_dirs"])
    if torch is not None:
        # Before the SDK's: a ROCm torch may bring its own HIP runtime, and a process can hold only one.
        folders.append(str(torch.library_dir))
    folders += _cudnn_dirs(project, inputs)
    run_time_dirs = list(folders)
    sdk_flags = []
    # Each of these is linked only if the code uses it.
    optional: list[str] = []
    if sdk is not None:
        folders += map(str, sdk.found.library_dirs)
        run_time_dirs += map(str, sdk.found.run_time_dirs)
        sdk_flags = sdk.link_flags
        optional += (f"-l:{name}" for name in sdk.libraries)
    if torch is not None:
        is_program = project.extension is not None and project.extension.is_program
        for name in torch.libraries(python=not is_program):
            if (torch.library_dir / f"lib{name}.so").exists():
                optional.append(f"-l{name}")
    from_environment = []
    if project.extension is None:
        inputs.add_fact("variable", "LDFLAGS")
        from_environment = flags.from_variable("LDFLAGS")
    return [
        # A library calls its own functions, even if an earlier build of it is loaded globally.
        "-Wl,-Bsymbolic-functions",
        # RPATH, unlike RUNPATH, outranks LD_LIBRARY_PATH and serves the SDK's own dependencies.
        "-Wl,--disable-new-dtags",
        *(f"-L{folder}" for folder in folders),
        *flags.each("-Xlinker", (f"-rpath={folder}" for folder in run_time_dirs)),
        *from_environment,
        *(f"-l{name}" for name in lists["libraries"]),
        *lists["extra_link_args"],
        *sdk_flags,
        *("-Wl,--as-needed", *optional, "-lm"),
    ]


def link_time_flags(units: Sequence[Unit]) -> list[str]:
    """Return the compile flags that do nothing, or leave symbols undefined, unless the link has them too."""
    words = [word for unit in units for word in unit.command]
    return list(dict.fromkeys(filter(_NEEDED_AT_LINK_TIME.fullmatch, words)))


def missing_links(project: Project, inputs: Recorder) -> dict[str, str]:
    """Return the links, such as libcublas.so, that -l needs and an SDK from wheels lacks, with targets."""
    if project.sdk is None:
        return {}
    links = {name: str(path) for name, path in project.sdk.found.missing_links().items()}
    if links:
        inputs.add_search(set(map(os.path.dirname, links.values())), None)
    return links


def _cudnn_dirs(project: Project, inputs: Recorder) -> list[str]:
    """Return the folders of the cuDNN that the variables of torch's `load` name."""
    if project.extension is None or project.sdk is None or project.sdk.name != "cuda":
        return []
    root = inputs.add_fact("variable", "CUDNN_HOME") or inputs.add_fact("variable", "CUDNN_PATH")
    return [] if root is None else [os.path.join(root, "lib64"), os.path.join(root, "lib")]
