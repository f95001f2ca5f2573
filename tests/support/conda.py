"""Installing conda-forge's packages for tests."""

import shutil

from support.commands import run


def create_environment(prefix, *packages, platform=None):
    """Install `packages` into `prefix`, replacing what is there. The platform is the host's by default."""
    shutil.rmtree(prefix, ignore_errors=True)
    options = [f"--platform={platform}"] if platform else []
    if platform == "win-64":
        # The prefix is written into binaries such as _tkinter.pyd, and a long one shifts the rest of them.
        options.append("--relocate-prefix=/py")
    run("micromamba", "create", "-qy", "-p", prefix.resolve(), *options, "-c", "conda-forge", *packages)
