"""The presets must change what the code does, not only the flags."""

import platform
import re
import runpy
import tarfile

import pytest

from support.backends import TORCH, call_library, readelf
from support.commands import run, unpack_tar
from support.rigs import require

LIBRARY = "torch_tiny/lib/libtiny.so"
FAULTS = """
#include <assert.h>
#include <pthread.h>
static volatile long shared, size = 4;
static void* bump(void*) { for (int i = 0; i < 1000; ++i) shared = shared + 1; return nullptr; }
extern "C" long answer() {
  return 42;
}
extern "C" long fail() {
  assert(size == 0);
  return 1;
}
extern "C" long overflow() {
  volatile char* block = new char[size];
  return block[size];
}
extern "C" long race() {
  pthread_t threads[2];
  for (auto& thread : threads) pthread_create(&thread, nullptr, bump, nullptr);
  for (auto& thread : threads) pthread_join(thread, nullptr);
  return 0;
}
"""


@pytest.fixture(autouse=True)
def _faulty_library(project):
    project.write("core.cpp", FAULTS)


def run_sanitized(project, library, sanitizer, function, compiler="g++"):
    """Call the function from a program that has the sanitizer's runtime."""
    main = project.write("../main.cpp", f'extern "C" long {function}();\nint main() {{ {function}(); }}\n')
    program, search = main.with_suffix(""), f"-Wl,-rpath-link,{TORCH.library_dir}"
    run(compiler, f"-fsanitize={sanitizer}", main, library, search, "-o", program)
    env = {"LD_LIBRARY_PATH": f"{library.parent}:{TORCH.library_dir}", "ASAN_OPTIONS": "detect_leaks=0"}
    # These runtimes predate the kernel's wider address randomization.
    return run(require("setarch"), platform.machine(), "-R", program, env=env, status=None).stderr


@pytest.mark.parametrize(
    ("sanitizer", "function", "report"),
    [("address", "overflow", "heap-buffer-overflow"), ("thread", "race", "data race")],
)
def test_a_sanitizer_finds_the_fault_and_names_its_line(project, sanitizer, function, report):
    require("setarch")
    library = project.wheel(settings={"sanitizer": sanitizer}).unpack() / LIBRARY
    found = run_sanitized(project, library, sanitizer, function)
    assert report in found
    assert re.search(r"core\.cpp:\d+", found)
    assert "Assertion `size == 0' failed" in run_sanitized(project, library, sanitizer, "fail")


def test_coverage_counts_the_lines_that_ran(project, tmp_path):
    project.replace(
        "CMakeLists.txt", "felloe_add_ext", "add_subdirectory(dep _deps/dep-build)\nfelloe_add_ext"
    )
    project.write("dep/CMakeLists.txt", "add_library(dep STATIC dep.c)\n")
    project.write("dep/dep.c", "int dep(void) { return 0; }\n")
    env = {"USE_COVERAGE": "Yes", "DEBUG": "1", "NATIVE_INSTALL_PREFIX": tmp_path / "prefix"}
    library = project.wheel(env=env).unpack() / LIBRARY
    counts = tmp_path / "counts"
    with tarfile.open(tmp_path / "prefix/coverage/gcno.tar") as tar:
        assert sorted(name.rpartition("/")[2] for name in tar.getnames()) == [
            "core.cpp.gcno",
            "module.cpp.gcno",
        ]
    unpack_tar(tmp_path / "prefix/coverage/gcno.tar", counts)
    assert call_library(library, "lib.answer() + lib.answer()").stdout == "84\n"
    (data,) = tmp_path.rglob("core.cpp.gcda")
    data = data.rename(counts / "CMakeFiles/tiny.dir" / data.name)
    listing = run(require("gcov"), "--stdout", data, cwd=counts).stdout
    assert re.search(r" 2: +\d+:  return 42;", listing)
    assert re.search(r"#####: +\d+:  return 1;", listing)


@pytest.mark.parametrize(("switch", "debug"), [("DEBUG", True), ("REL_WITH_DEB_INFO", False)])
def test_builds_with_symbols(project, tmp_path, switch, debug):
    built = project.wheel(env={switch: "on"})
    site = built.unpack()
    assert ".debug_info" in readelf(site / LIBRARY, "--sections")
    assert runpy.run_path(site / "torch_tiny/version.py")["debug"] is debug
    outcome = call_library(site / LIBRARY, "lib.fail()", status=None)
    assert ("Assertion" in outcome.stderr, outcome.stdout) == ((True, "") if debug else (False, "1\n"))
    assert str(tmp_path).encode() not in built.members[LIBRARY]


def test_symbols_kept_apart_belong_to_the_stripped_binaries(project, tmp_path):
    project.configure('debug-symbols-dir = "../symbols"')
    site = project.wheel().unpack()
    for binary in (site / LIBRARY, *site.glob("torch_tiny/_C.*.so")):
        facts = readelf(binary, "--sections", "--notes")
        assert ".debug_info" not in facts and ".symtab" not in facts
        build_id = re.search(r"Build ID: (\w+)", facts)[1]
        by_id = tmp_path / "symbols/.build-id" / build_id[:2] / f"{build_id[2:]}.debug"
        assert by_id.samefile(tmp_path / "symbols" / f"{binary.name}.debug")
    address = re.search(r"(\w+) +\d+ FUNC .* answer$", readelf(site / LIBRARY, "--dyn-syms"), re.MULTILINE)[1]
    line = run(require("addr2line"), "-e", tmp_path / "symbols/libtiny.so.debug", address).stdout
    assert re.search(r"core\.cpp:[678]$", line)
