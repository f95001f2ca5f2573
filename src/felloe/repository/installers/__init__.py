"""Which of pip and uv the user has set up."""

from collections.abc import Sequence
from pathlib import Path

from felloe.repository.installers.pip import read_pip_settings
from felloe.repository.installers.settings import Installer, InstallerSettings
from felloe.repository.installers.uv import read_uv_settings


def read_installer_settings(
    installers: Sequence[Installer], prefix: Path | None = None, start: Path | None = None
) -> InstallerSettings:
    """Return the settings of the installer that has the stricter ones, or else of the first.

    Neither installer reads the other's settings. So running the one that has none would go to the public
    index, past a company's own.

    `prefix` is the environment, and `start` the folder that the installer runs in.
    """
    start = start or Path.cwd()
    candidates = []
    for installer in installers:
        candidates.append(read_pip_settings(prefix, start) if installer == "pip" else read_uv_settings(start))
    return max(candidates, key=lambda settings: settings.strictness)
