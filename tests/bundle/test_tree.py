"""`bundle --tree` on Linux wheels."""

import shutil

import pytest

from support import sdks
from support.commands import run
from support.native import call, compile_c, dynamic, library, program
from support.sdks import wheel_needing
from support.wheels import bundle, findings, members, names, unpack


@pytest.fixture
def sdk(tmp_path):
    root = sdks.rocm(tmp_path / "rocm")
    program(root / "bin/rocminfo", needs=[root / "lib/librocblas.so"], flags=[f"-Wl,-rpath,{root}/lib"])
    return root


@pytest.fixture
def wheel(tmp_path, sdk):
    return wheel_needing(tmp_path, sdk / "lib/libamdhip64.so", rpath=sdk / "lib", version="1.0+cpu")


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_the_tree_works_with_the_sdk_gone(tmp_path, sdk, wheel):
    before = snapshot(sdk)
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree")
    assert snapshot(sdk) == before
    assert outcome.wheel.name.startswith("demo-1.0+rocm.cpu-")
    assert not any(".libs" in name for name in names(outcome.wheel))
    shutil.rmtree(sdk)
    site = unpack(outcome.wheel, tmp_path / "site")
    assert call(site / "demo/ext.so") == 101
    assert run(site / "demo/lib/rocm/bin/rocminfo").stdout == "7\n"
    assert findings(outcome.wheel, status=0) == []


def test_a_chain_of_links_is_one_real_file(tmp_path, sdk, wheel):
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree")
    large = [
        name for name, data in members(outcome.wheel).items() if "librocblas" in name and len(data) > 2000
    ]
    assert large == ["demo/lib/rocm/lib/librocblas.so.4"]
    assert call(unpack(outcome.wheel, tmp_path / "site") / "demo/lib/rocm/lib/librocblas.so") == 7


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_programs_can_be_linked_against_the_tree(tmp_path, sdk, wheel, linker):
    sdks.versioned(sdk / "lib", "libcount.so.1", source="int total = 5; int count(void) { return ++total; }")
    lib = (
        unpack(bundle(wheel, "--sdk", f"rocm={sdk}", "--tree").wheel, tmp_path / "site") / "demo/lib/rocm/lib"
    )
    shutil.rmtree(sdk)
    source = "extern int total; int count(void); int main(void) { return count() == 6 ? total : 0; }"
    flags = [f"-fuse-ld={linker}", f"-L{lib}", f"-Wl,-rpath,{lib},--as-needed,--fatal-warnings", "-lcount"]
    run(compile_c(tmp_path / "user", source, *flags), status=6)
    assert dynamic(lib / "libcount.so")["NEEDED"] == ["libcount.so.1"]
    run("strip", lib / "libcount.so")
    run(tmp_path / "user", status=6)


def test_broken_links_are_reported_and_folder_links_followed(tmp_path, sdk, wheel):
    (sdk / "lib/dangling.so").symlink_to("nowhere")
    (sdk / "lib/loop").symlink_to("loop")
    (sdk / "lib/up").symlink_to("..")
    (sdk / "doc").symlink_to("share/doc")
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree")
    assert "dangling.so: it is a link to nowhere, which does not exist" in outcome.stderr
    assert "loop: it is a link to loop, which leads round in a loop" in outcome.stderr
    assert "up: it is a link to .., which leads round in a loop" in outcome.stderr
    assert members(outcome.wheel)["demo/lib/rocm/doc/rocblas/LICENSE.md"] == b"terms"


def test_flags_choose_the_place_the_label_and_the_files(sdk, wheel):
    flags = ["--tree-dir", "demo/sdk", "--local", "amd", "--exclude", "share/**", "--include", "LICENSE.md"]
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree", *flags, "--gpu", "gfx900")
    assert outcome.wheel.name.startswith("demo-1.0+amd.cpu-")
    assert [name for name in names(outcome.wheel) if "/share/" in name or "Kernels" in name] == [
        "demo/sdk/lib/rocblas/library/Kernels_gfx900.dat",
        "demo/sdk/share/doc/rocblas/LICENSE.md",
    ]
    assert "matched nothing" not in outcome.stderr


def test_a_second_run_changes_nothing(tmp_path, sdk, wheel):
    first = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree").wheel
    second = bundle(first, "--sdk", f"rocm={sdk}", "--tree", into=tmp_path / "again").wheel
    assert (second.name, members(second)) == (first.name, members(first))


def test_an_unused_tool_with_a_missing_library_is_a_warning(tmp_path, sdk, wheel):
    program(sdk / "bin/rocgdb", needs=[library(tmp_path / "elsewhere/libcurses9.so")])
    stderr = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree").stderr
    assert "warning[library-missing]: demo/lib/rocm/bin/rocgdb: it needs libcurses9.so" in stderr


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--tree"], "pass --sdk PROFILE=PATH"),
        (["--tree", "--sdk", "rocm=/usr"], "among the system's own files"),
        (["--tree-dir", "x"], "no effect without --tree"),
        (["--tree", "--sdk", "rocm=/absent"], "does not exist"),
    ],
)
def test_refusals(wheel, flags, expected):
    assert expected in bundle(wheel, *flags, status=2).stderr


def test_a_linked_program_is_stored_once_and_knows_both_its_names(tmp_path, sdk, wheel):
    source = """#include <stdio.h>
    #include <stdlib.h>
    int main(int count, char **words) {
        printf("%s %s %s", words[0], words[1], realpath("/proc/self/exe", 0));
    }"""
    compile_c(sdk / "llvm/it's $clang", source)
    (sdk / "bin/clang++").symlink_to("../llvm/it's $clang")
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree")
    tree = unpack(outcome.wheel, tmp_path / "site") / "demo/lib/rocm"
    assert (tree / "bin/clang++").stat().st_size < 300
    assert run(tree / "bin/clang++", "a b").stdout == f"{tree}/bin/clang++ a b {tree}/llvm/it's $clang"


def test_what_is_excluded_by_its_path_does_not_come_back_as_a_dependency(sdk, wheel):
    outcome = bundle(wheel, "--sdk", f"rocm={sdk}", "--tree", "--exclude", "lib/libamdhip64*")
    assert not any("amdhip64" in name for name in names(outcome.wheel))


def test_a_name_that_no_wheel_may_hold_is_refused(sdk, wheel):
    sdks.write(sdk / "a\\b")
    assert "cannot go into a wheel" in bundle(wheel, "--sdk", f"rocm={sdk}", "--tree", status=2).stderr
