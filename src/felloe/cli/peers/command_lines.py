"""The shapes of the other tools' command lines: abbreviated flags, and no command at all.

An abbreviation is judged against the flags of one of those tools, so a new flag of felloe's never makes a
working script's ambiguous.
"""

from collections.abc import Collection

from felloe.commands import COMMAND_ALIASES, COMMANDS

_FLAGS_BY_TOOL = {
    "auditwheel": """
        --zip-compression-level --plat --lib-sdir --wheel-dir --no-update-tags --strip --exclude --only-plat
        --disable-isa-ext-check --allow-pure-python-wheel --ldpaths --patcher --verbose --json --help""",
    "delvewheel": """
        --add-path --include --add-dll --exclude --no-dll --ignore-existing --ignore-in-wheel
        --analyze-existing --analyze-existing-exes --extract-dir --wheel-dir --no-mangle --no-mangle-all
        --with-mangle --strip --lib-sdir --namespace-pkg --no-diagnostic --custom-patch --include-symbols
        --include-imports""",
    "delocate": """
        --lib-sdir --wheel-dir --verbose --check-archs --dylibs-only --require-archs --exclude
        --executable-path --ignore-missing-dependencies --sanitize-rpaths --no-sanitize-rpaths
        --require-target-macos-version""",
}


def is_delocate_line(words: list[str]) -> bool:
    """Whether a command line is only flags and wheels, as delocate-wheel's is. That means `bundle`."""
    if not any(word.endswith(".whl") for word in words):
        return False
    if any(word in COMMANDS or word in COMMAND_ALIASES for word in words):
        return False
    # Any other first word is a mistyped command.
    return words[0].startswith("-") or words[0].endswith(".whl")


def expand_abbreviations(words: list[str], own_flags: Collection[str]) -> list[str]:
    """Return `words` with each abbreviated flag written out. One of `own_flags` is no abbreviation."""
    expanded: list[str] = []
    for position, word in enumerate(words):
        if word == "--":
            return expanded + words[position:]
        flag, equals, value = word.partition("=")
        # To delvewheel, --with is short for --with-mangle, and its command lines must go on meaning that.
        if flag.startswith("--") and (flag not in own_flags or flag == "--with"):
            flag = _written_out(flag)
        expanded.append(flag + equals + value)
    return expanded


def _written_out(start: str) -> str:
    for flags in _FLAGS_BY_TOOL.values():
        matching = [flag for flag in flags.split() if flag.startswith(start)]
        if len(matching) == 1:
            return matching[0]
    return start
