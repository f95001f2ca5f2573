"""The registry of every command's finding codes."""

from functools import cache
from importlib import import_module

from felloe.findings.code import Code, Subject

# The modules of `felloe.findings.codes`, in the manual's order. Most runs need none, so they load late.
_MODULES = (
    "archive",
    "loading",
    "tags",
    "gpu",
    "cleanroom",
    "bundle",
    "macos",
    "slim",
    "index",
    "install",
    "hardware",
    "building",
)


def all_subjects() -> list[Subject]:
    """Return each subject with its codes."""
    return [import_module(f"felloe.findings.codes.{name}").SUBJECT for name in _MODULES]


@cache
def all_codes() -> dict[str, Code]:
    """Return every code by name. Of a code that several subjects list, the first entry is given."""
    codes: dict[str, Code] = {}
    for subject in all_subjects():
        for code in subject.codes:
            codes.setdefault(code.name, code)
    return codes
