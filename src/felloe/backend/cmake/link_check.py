"""Runs a link command, and fails if it leaves a symbol undefined that nothing will supply at run time.

Usage: python link_check.py ALLOWED_PREFIXES LINKER ARGUMENT...

An extension module gets Python's symbols from the interpreter, so the linker's own `-z defs` cannot be
used alone. The command turns its errors into warnings, and this script judges them.
"""

import os
import re
import subprocess
import sys

_UNDEFINED = re.compile(r"undefined (?:references? to [`'](.+)'|symbol: (.+))")
# The lines with which GNU ld and lld say where a symbol was used.
_CONTEXT = re.compile(r": in function [`'].*':$|^>>> ")


def main(allowed: str, command: list[str]) -> int:
    """Run the linker, and return its status, or 1 if a symbol is undefined and not allowed."""
    done = subprocess.run(
        command, stderr=subprocess.PIPE, text=True, errors="replace", env=os.environ | {"LC_ALL": "C"}
    )
    undefined = set()
    for line in done.stderr.splitlines():
        match = _UNDEFINED.search(line)
        if match:
            symbol = match[1] or match[2]
            if not re.fullmatch(rf"({allowed})\w*", symbol):
                undefined.add(symbol)
        elif line and (done.returncode or not _CONTEXT.search(line)):
            sys.stderr.write(f"{line}\n")
    for symbol in sorted(undefined):
        sys.stderr.write(f"error: undefined reference to `{symbol}'\n")
    if undefined and done.returncode == 0:
        os.unlink(command[command.index("-o") + 1])
        return 1
    return done.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
