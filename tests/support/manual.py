"""Running the examples of a page of the manual."""

import re
import subprocess
import sys
from contextlib import suppress
from os import environ, killpg
from signal import SIGKILL

from support.rigs import ROOT

MANUAL = ROOT / "docs"


def read_page(page):
    """Return the text of a page, which is named as in `guides/bundle`."""
    return (MANUAL / f"{page}.md").read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", read_page(page), re.DOTALL | re.MULTILINE)


def examples(page):
    """Return the commands of each `sh` or `console` block, with the lines of output that it shows."""
    found = []
    for text in blocks(page, "(?:sh|console)"):
        if not text.startswith("$ "):
            found.append((text, []))
            continue
        lines = text.splitlines()
        script = "".join(line[2:] + "\n" for line in lines if line.startswith("$ "))
        shown = [line for line in lines if not line.startswith("$ ") and line != "..."]
        found.append((script, shown))
    return found


def comparable(line):
    """Leave out what depends on this machine's compiler and C library: sizes, hashes and glibc's version."""
    line = re.sub(r" *[\d.]+ [kM]?B\b *", " ", line)
    line = re.sub(r"-[0-9a-f]{8,}\.", ".", line)
    line = re.sub(r"(manylinux_|GLIBC_)[\d_.]+", r"\1", line)
    return line.rstrip()


def assert_shown(shown, output):
    """Fail unless `output` has each of the lines `shown`, in that order."""
    remaining = map(comparable, output.splitlines())
    for line in shown:
        assert comparable(line) in remaining, f"the manual shows\n{line}\nbut the output is\n{output}"


def follow(page, folder, *, env=(), edit=lambda script: script, places=()):
    """Save each example whose first line is a comment with a file's name, then run the commands.

    The output must have the lines that the page shows. `places` gives the page's names for real folders.
    """
    for text in blocks(page, "(?:toml|cpp|python)"):
        if named := re.match(r"(?:#|//) (\S+\.\w+)\n", text):
            (folder / named[1]).write_text(text)
    script = edit("".join(commands for commands, _ in examples(page)))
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
    printed = output
    for place, name in dict(places).items():
        printed = printed.replace(str(place), name)
    assert_shown([line for _, shown in examples(page) for line in shown], printed)
    return output
