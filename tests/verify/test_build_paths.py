"""The folders of a build machine are one finding, however they differ from file to file."""

import pytest

from support import macos
from support.native import library
from support.verifying import verified
from support.wheels import make_wheel

FOLDERS = {"a": ["/opt/sdk-1/lib"], "b": ["/opt/sdk-2/lib", "/opt/sdk-1/lib"], "c": ["/home/build"]}


def elf_files(folder):
    return [library(folder / f"lib{name}.so", runpath=":".join(paths)) for name, paths in FOLDERS.items()]


def macho_files(folder):
    return [macos.dylib(folder / f"lib{name}.dylib", rpaths=paths) for name, paths in FOLDERS.items()]


@pytest.mark.parametrize(("build", "tag"), [(elf_files, "py3-none-linux_x86_64"), (macho_files, macos.TAG)])
def test_they_are_joined_and_can_be_ignored_by_file(tmp_path, build, tag):
    wheel = make_wheel(tmp_path, {f"demo/{path.name}": path for path in build(tmp_path)}, tag=tag)
    (found,) = verified(wheel)
    assert len(found.files) == 3 and found.details == ("/opt/sdk-1/lib", "/opt/sdk-2/lib", "/home/build")
    (found,) = verified(wheel, ignore=["search-path-leak:demo/libc.*"])
    assert len(found.files) == 2 and "/home/build" not in found.message
