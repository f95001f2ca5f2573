"""One C++ runtime serves a whole Windows process, whichever wheel it comes from."""

import pytest

from support import windows
from support.native import compile_c
from support.verifying import verified
from support.wheels import make_wheel, unpack
from support.windows import dll, with_linker_version


def wheel_of(tmp_path, name, toolset, *, holds_runtime=True, runtime="msvcp140.dll", is_program=False):
    """Its user() returns the toolset of the runtime that it gets."""
    folder = tmp_path / name
    copy = with_linker_version(
        dll(folder / runtime, source=f"int age(void) {{ return {toolset}; }}"), 14, toolset
    )
    if is_program:
        user = compile_c(
            folder / "tool.exe", "int age(void); int main() { return age(); }", copy, cc=windows.MINGW
        )
    else:
        user = dll(
            folder / f"{name}.dll", source="int age(void); int user(void) { return age(); }", flags=[copy]
        )
    files = [with_linker_version(user, 14, toolset), *[copy] * holds_runtime]
    return make_wheel(tmp_path, {f"{name}/{file.name}": file for file in files}, name=name, tag=windows.TAG)


def too_old(*wheels, **options):
    return [each for each in verified(*wheels, **options) if each.code == "msvc-runtime-old"]


@pytest.mark.parametrize("runtime", ["msvcp140.dll", "msvcp140-0123456789abcdef0123456789abcdef.dll"])
def test_a_copy_of_its_own_helps_only_under_another_name(tmp_path, runtime):
    old, new = wheel_of(tmp_path, "old", 28), wheel_of(tmp_path, "new", 44, runtime=runtime)
    site = unpack(new, unpack(old, tmp_path / "site"))
    code = "import ctypes as c\nfor n in 'old', 'new': print(c.CDLL(f'./{n}/{n}.dll').user())"
    # Wine would take its own runtime.
    outcome = windows.wine_python("-c", code, cwd=site, env={"WINEDLLOVERRIDES": "msvcp140=n"})
    gets_the_old = outcome.stdout.split() == ["28", "28"]
    assert gets_the_old == (runtime == "msvcp140.dll")
    assert [each.path for each in too_old(old, new)] == ["new:new/new.dll"] * gets_the_old


def test_the_old_copy_may_be_in_a_wheel_of_the_context(tmp_path):
    old, new = wheel_of(tmp_path, "old", 28), wheel_of(tmp_path, "new", 44, holds_runtime=False)
    (found,) = too_old(new, with_=[old])
    assert "toolset 14.44, and gets old:old/msvcp140.dll, which is from 14.28" in found.message


def test_a_newer_copy_does_no_harm(tmp_path):
    assert not too_old(wheel_of(tmp_path, "old", 28, holds_runtime=False), wheel_of(tmp_path, "new", 44))


@pytest.mark.parametrize("program", ["old", "new"])
def test_a_program_has_a_process_of_its_own(tmp_path, program):
    old = wheel_of(tmp_path, "old", 28, is_program=program == "old")
    assert not too_old(old, wheel_of(tmp_path, "new", 44, is_program=program == "new"))
