"""Getting packages from indexes and from conda-forge, under the user's settings for both.

A run that finds all in the cache needs no installer, so each is imported where it is used.
"""

import os
import platform
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from felloe.build.options import ToolchainOptions
from felloe.build.store import Say, digest, make_once, remove, require_room
from felloe.cache import cache_folder
from felloe.errors import Error, SettingsError
from felloe.sdk.building import TOOLCHAINS

if TYPE_CHECKING:
    from felloe.environment import Interpreter
    from felloe.install import Request
    from felloe.repository import InstallerSettings

_FORGE = "conda-forge"
_CONDA_PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}
# The largest part, a compiler with its sysroot, while its archives are still there.
PART_BYTES = 1_200_000_000


def require_extra(module: str, purpose: str) -> None:
    """Raise Error unless a module of the extra `build` is installed."""
    if find_spec(module) is None:
        raise Error(
            f"{purpose} needs {module}, which is not installed",
            "install felloe with its extra: felloe[build]",
        )


def conda_platform() -> str:
    """Return conda's name for this machine."""
    return _CONDA_PLATFORMS.get(platform.machine(), f"linux-{platform.machine()}")


@dataclass(frozen=True, kw_only=True)
class Fetcher:
    """Fetches what the options allow, and says so."""

    options: ToolchainOptions
    # The Python whose environment may hold settings of pip's.
    python: str
    say: Say
    # Installers may draw progress bars on stderr.
    has_terminal: bool = False

    def request(self, **fields: Any) -> "Request":
        """Return a request to `felloe install` with the options' sources."""
        from felloe.install import Request

        options = self.options
        return Request(
            index_url=options.index_url,
            find_links=options.find_links,
            extra_index_urls=options.extra_index_url,
            channel=options.channel,
            installer=options.installer,
            allow_build=options.allow_build,
            **fields,
        )

    @cached_property
    def settings(self) -> "InstallerSettings":
        """The settings of the installer that will run."""
        from felloe.install.destination import installer_settings_for

        return installer_settings_for(self.request(), None, None)

    def install(
        self, requirements: Sequence[str], interpreter: "Interpreter", log: Say, pins: Sequence[str] = ()
    ) -> None:
        """Install ordinary packages into an environment of felloe's own."""
        from felloe.install.applying.ordinary import install_ordinary
        from felloe.requirements import parse_dependency

        dependencies = list(map(parse_dependency, requirements))
        limits = list(map(parse_dependency, pins))
        install_ordinary(dependencies, interpreter, self.request(), self.settings, log=log, pins=limits)

    def part(
        self,
        name: str,
        title: str,
        source: str,
        packages: Sequence[str],
        finish: Callable[[Path], None] | None = None,
    ) -> Path:
        """Return the cache's folder with some packages, from "wheels" or "conda". It is fetched only once.

        `finish` makes any changes to what was fetched.
        """
        folder = part_folder(name, packages)

        def fill(folder: Path) -> None:
            require_room(folder, PART_BYTES, title)
            self.say(f"fetching {title} into {folder}")
            try:
                if source == "conda":
                    self._fetch_conda(packages, folder)
                else:
                    self._fetch_wheels(packages, folder)
            except Error as error:
                raise Error(f"cannot fetch {title}: {error.message}", error.hint) from error
            if finish is not None:
                finish(folder)

        return make_once(folder, fill, self.say)

    def _fetch_wheels(self, requirements: Sequence[str], folder: Path) -> None:
        from felloe.environment import inspect_interpreter
        from felloe.install.applying.ordinary import install_ordinary
        from felloe.install.destination import installer_settings_for
        from felloe.requirements import parse_dependency

        request = self.request()
        install_ordinary(
            list(map(parse_dependency, requirements)),
            inspect_interpreter(self.python),
            request,
            installer_settings_for(request, self.python, None),
            log=lambda line: None,
            target=folder,
            has_terminal=self.has_terminal,
        )

    def _fetch_conda(self, specs: Sequence[str], folder: Path) -> None:
        channel = self._conda_channel()
        require_extra("rattler", "a package of conda-forge's")
        import asyncio

        import rattler

        from felloe.repository import redact_text

        downloads = folder / ".downloads"

        async def fetch() -> None:
            records = await rattler.solve(
                [channel],
                specs,
                gateway=rattler.Gateway(cache_dir=downloads / "repodata"),
                virtual_packages=rattler.VirtualPackage.detect(),
            )
            await rattler.install(
                records, folder, cache_dir=downloads / "packages", show_progress=self.has_terminal
            )

        try:
            asyncio.run(fetch())
        except Exception as error:
            # rattler's errors have no base class of their own.
            problem = redact_text(str(error).strip(), [channel])
            raise Error(
                problem, "check the network, or name a mirror of conda-forge with --conda-channel"
            ) from None
        remove(downloads)

    def _conda_channel(self) -> str:
        """Return the channel to ask, or refuse if the user has closed the way to it."""
        from felloe.repository import read_installer_settings
        from felloe.text import is_off

        given = self.options.conda_channel
        if given is not None and (os.path.isdir(given) or given.startswith("file:")):
            return given if given.startswith("file:") else Path(given).resolve().as_uri()
        if given is not None and "://" not in given:
            raise SettingsError(
                f"{given}, which --conda-channel gives, is neither a URL nor a folder", "correct it"
            )
        conda, path = _read_condarc()
        mirror = given or conda.get("custom_channels", {}).get(_FORGE)
        mirror = mirror or os.environ.get("CONDA_CHANNEL_ALIAS") or conda.get("channel_alias")
        settings = read_installer_settings(["uv", "pip"])
        closed_by = settings.network.offline
        if not is_off(os.environ.get("CONDA_OFFLINE", "")):
            closed_by = "CONDA_OFFLINE"
        elif conda.get("offline"):
            closed_by = path
        elif not mirror:
            closed_by = closed_by or settings.no_index
        if closed_by:
            raise Error(
                f"conda-forge was not asked, since {closed_by} rules out the network",
                "name a folder with --conda-channel, or fill FELLOE_CACHE_DIR on a machine that is online",
            )
        if given or not mirror:
            return given or _FORGE
        return f"{str(mirror).rstrip('/')}/{_FORGE}"


def part_folder(name: str, packages: Sequence[str]) -> Path:
    """Return the folder that `Fetcher.part` keeps some packages in."""
    return cache_folder(TOOLCHAINS) / f"{name}-{digest(platform.machine(), list(packages))}"


def _read_condarc() -> tuple[dict[str, Any], str]:
    """Return conda's settings, and the last file that had any."""
    from felloe.text import read_text

    paths = [
        "/etc/conda/.condarc",
        f"{sys.base_prefix}/.condarc",
        "~/.config/conda/.condarc",
        "~/.condarc",
        "~/.mambarc",
    ]
    paths += filter(None, [os.environ.get("CONDARC")])
    settings: dict[str, Any] = {}
    last = ""
    for path in filter(os.path.isfile, map(os.path.expanduser, paths)):
        require_extra("yaml", f"reading {path}")
        import yaml

        try:
            settings |= yaml.safe_load(read_text(Path(path))) or {}
        except (yaml.YAMLError, TypeError, ValueError):
            raise SettingsError(f"{path} is not a YAML table of conda's settings", "correct it") from None
        last = path
    return settings, last
