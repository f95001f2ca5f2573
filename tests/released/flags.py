"""Lists each command's flags, and asks felloe whether it takes them without letting a command run."""

import re

from released.workshop import felloe, succeed

OPERANDS = {
    "bundle": "a.whl",
    "repair": "a.whl",
    "relocate": "a.whl",
    "retag": "a.whl",
    "slim": "a.whl",
    "split": "a.whl",
    "merge": "a.whl b.whl",
    "inspect": "a.whl",
    "verify": "a.whl",
    "index": "house",
    "detect": "",
    "install": "--index-url {url}",
    "jit": "list",
    "new": "project",
}
# felloe names the first flag or key that it does not know, so it names this one only if it knew the others.
UNKNOWN = "zz-unknown"


def describe_flags(command):
    """Return each flag in the command's help, with a value that it takes, or None for a switch."""
    flags = {}
    for line in re.findall(r"^  (-\S+(?: \S+)*)", succeed(f"{command} --help").stdout, re.MULTILINE):
        for spelling in line.split(", "):
            flag, _, placeholder = spelling.partition(" ")
            choices = re.fullmatch(r"\{(\w+),.*", placeholder)
            if choices:
                flags[flag] = choices[1]
            else:
                flags[flag] = "1" if placeholder else None
    del flags["-h"], flags["--help"]
    return flags


def refusal(command, url, words=""):
    """Return the message with which felloe refuses to start the command."""
    outcome = felloe(f"{command} {OPERANDS[command].replace('{url}', url)} {words} --json")
    assert outcome.status == 2
    return outcome.json["error"]["message"]
