"""Running the examples of a page of the manual."""

import re
import subprocess
import sys
from contextlib import suppress
from os import environ, killpg
from signal import SIGKILL

from support.rigs import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def follow(page, folder, *, env=(), edit=lambda script: script):
    """Save each example whose first line is a comment with a file's name, then run the commands."""
    for text in blocks(page, "(?:toml|cpp|python)"):
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", text):
            (folder / named[1]).write_text(text)
    script = edit("".join(blocks(page, "sh")))
    assert script
    variables = (
        environ | {name: str(value) for name, value in dict(env).items()} | {"VIRTUAL_ENV": sys.prefix}
    )
    with (folder / "shell.log").open("w+") as log:
        shell = subprocess.Popen(
            ["bash", "-exc", script],
            cwd=folder,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            shell.wait()
        finally:
            # A failed example must not leave its server running.
            with suppress(ProcessLookupError):
                killpg(shell.pid, SIGKILL)
        log.seek(0)
        output = log.read()
    assert shell.returncode == 0, output
    return output
