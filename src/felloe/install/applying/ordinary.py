"""Installing packages that are part of no set, such as a build's requirements, under the user's settings."""

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from felloe.environment import Interpreter
from felloe.install.applying.routes import ordinary_route
from felloe.install.applying.tools import Job, Log, Setup, ToolRequirement, tool_for
from felloe.install.request import Request
from felloe.install.sources import PackageSources
from felloe.repository import InstallerSettings
from felloe.requirements import Dependency


def install_ordinary(
    dependencies: Sequence[Dependency],
    interpreter: Interpreter,
    request: Request,
    settings: InstallerSettings,
    *,
    log: Log,
    pins: Sequence[Dependency] = (),
    target: Path | None = None,
    has_terminal: bool = False,
) -> None:
    """Install `dependencies` for an interpreter, or into the folder `target`, from the request's sources.

    `pins` hold for whatever those lead to. With `has_terminal`, the installer shows its own progress.
    """
    with (
        tempfile.TemporaryDirectory(prefix="felloe-") as scratch,
        closing(PackageSources(request, settings)) as sources,
    ):
        setup = Setup(
            request=request,
            interpreter=interpreter,
            settings=settings,
            sdists=(),
            working_folder=None,
            scratch=Path(scratch),
            log=log,
            has_terminal=has_terminal,
        )
        job = Job(
            requirements=list(map(ToolRequirement, dependencies)),
            pins=list(map(ToolRequirement, pins)),
            route=ordinary_route(request, sources, setup.scratch),
            target=target,
        )
        tool_for(setup).install(job)
