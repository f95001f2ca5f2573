"""What the watcher of `verify --run` sees and hides, and how a run ends."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from felloe.cleanroom.child.supervise import PROCESSORS
from support import sdks
from support.commands import felloe, run
from support.native import compile_c, library
from support.rigs import require
from support.wheels import make_wheel

INIT = "import ctypes, os\next = ctypes.CDLL(os.path.dirname(__file__) + '/ext.so').ext\n"
HEADERS = """#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>
"""
# Runs a command under a filter that refuses the seccomp call, as a strict sandbox does.
REFUSING = """
import ctypes, os, struct, sys
program = [(0x20, 0, 0, 0), (0x15, 0, 1, NUMBER), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
assert libc.prctl(38, ctypes.c_ulong(1), zero, zero, zero) == 0
assert libc.prctl(22, ctypes.c_ulong(2), struct.pack("HP", len(program), ctypes.addressof(code))) == 0
os.execv(sys.executable, [sys.executable, "-m", "felloe", *sys.argv[1:]])
""".replace("NUMBER", str(PROCESSORS[os.uname().machine].seccomp))


def package(folder, body, **options):
    source = f"{HEADERS}int ext(void) {{ {body} }}"
    files = {"demo/__init__.py": INIT, "demo/ext.so": library(folder / "ext.so", source=source, **options)}
    return make_wheel(folder, files)


def verified(wheel, code, *flags, status, **options):
    words = ["verify", wheel, "--json", "--import", "demo", "--run", code, *flags]
    result = felloe(*words, status=status, **options).json
    return result["trial"], [(each["severity"], each["code"], each["message"]) for each in result["findings"]]


@pytest.fixture(params=["bubblewrap", "watcher"])
def isolation(request):
    """A test that does not declare bubblewrap has none on its PATH."""
    if request.param == "bubblewrap":
        require("bwrap")
    return request.param


@pytest.mark.parametrize(
    "test",
    [
        'fopen("FOLDER/table", "r") != 0',
        'access("FOLDER/table", R_OK) == 0',
        'stat("FOLDER/table", &(struct stat){0}) == 0',
        'statx(AT_FDCWD, "FOLDER/table", 0, 0, &(struct statx){0}) == 0',
        'opendir("FOLDER") != 0',
        'openat(open("/", O_RDONLY), &"FOLDER/table"[1], O_RDONLY) >= 0',
        'syscall(SYS_openat2, AT_FDCWD, "FOLDER/../data/table", (long long[3]){0}, 24) >= 0',
        'system("cat FOLDER/table >/dev/null 2>&1") == 0',
    ],
)
def test_data_that_only_this_machine_has_is_hidden_and_named(tmp_path, isolation, test):
    folder = sdks.write(tmp_path / "sdk/data/table").parent
    wheel = package(tmp_path, f"return {test.replace('FOLDER', str(folder))};")
    trial, found = verified(wheel, "print(demo.ext())", status=1)
    assert (trial["isolation"], trial["output"]) == (isolation, "0\n")
    assert [each[:2] for each in found] == [("error", "file-on-host")] and str(folder) in found[0][2]


def test_a_file_is_an_error_only_if_the_run_needs_it(tmp_path, isolation):
    table = sdks.write(tmp_path / "sdk/table")
    wheel = package(tmp_path, f'return fopen("{table}", "r") != 0;')
    for code, severities in (
        ("demo.ext()", ["warning"]),
        ("import time; demo.ext(); print(time.time())", ["warning"]),
        ("assert demo.ext()", ["error", "error"]),
        ("demo.ext(); 1 / 0", ["error", "warning"]),
    ):
        _, found = verified(wheel, code, status=int("error" in severities))
        assert [each[0] for each in found] == severities
    assert verified(wheel, "assert demo.ext()", "--exclude", table, status=0)[1] == []


def test_with_no_sandbox_the_file_is_read_and_reported(tmp_path):
    table = sdks.write(tmp_path / "sdk/table")
    wheel = package(tmp_path, f'return fopen("{table}", "r") != 0;')
    trial, found = verified(wheel, "print(demo.ext())", "--no-sandbox", status=1)
    assert trial["output"] == "1\n" and found[0][:2] == ("error", "file-on-host")


def test_a_built_in_path_that_this_machine_lacks_too(tmp_path):
    wheel = package(tmp_path, 'return fopen("/opt/acme-7/share/table", "r") || fopen("/etc/acme.conf", "r");')
    _, found = verified(wheel, "demo.ext()", status=0)
    assert [each[:2] for each in found] == [("warning", "file-on-host")] and "acme.conf" not in found[0][2]


def test_what_the_run_makes_is_its_own(tmp_path, isolation):
    code = """
import os, pathlib, shutil, tempfile
for top in ("/tmp", None):
    folder = pathlib.Path(tempfile.mkdtemp(dir=top))
    (folder / "a").write_text("1"); os.rename(folder / "a", folder / "b")
    assert (folder / "b").read_text() == "1" and os.listdir(folder) == ["b"]
    shutil.rmtree(folder)
"""
    assert verified(package(tmp_path, "return 0;"), code, status=0)[1] == []


@pytest.mark.parametrize("name", ["libabsent.so.1", "libbeside.so", "/opt/acme/libabsent.so"])
@pytest.mark.parametrize("mode", ["RTLD_LAZY", "RTLD_NOW | RTLD_GLOBAL"])
def test_asking_whether_a_library_is_loaded_is_no_failure(tmp_path, name, mode):
    body = f'dlopen("{name}", {mode} | RTLD_NOLOAD); return !dlopen("libgone.so.1", RTLD_NOW);'
    source = f"{HEADERS}int ext(void) {{ {body} }}"
    files = {
        "demo/__init__.py": INIT,
        "demo/ext.so": library(tmp_path / "ext.so", source=source, runpath="$ORIGIN"),
        "demo/libbeside.so": library(tmp_path / "libbeside.so"),
    }
    _, found = verified(make_wheel(tmp_path, files), "demo.ext()", status=0)
    assert [each[2] for each in found] == ["it tried to open libgone.so.1, which was not found"]


def test_a_driver_on_the_library_path_stays_in_sight_and_its_neighbours_do_not(tmp_path, isolation):
    folder = tmp_path / "compat"
    helper = library(folder / "libhelper.so.1", value=40)
    library(folder / "libcuda.so.1.2", soname="libcuda.so.1", needs=[helper], value=2)
    (folder / "libcuda.so.1").symlink_to("libcuda.so.1.2")
    library(folder / "libcudart.so.13")
    body = 'int cuda(void); return dlopen("libcudart.so.13", RTLD_NOW) ? -1 : cuda();'
    wheel = package(tmp_path, body, needs=[folder / "libcuda.so.1"])
    trial, _ = verified(wheel, "print(demo.ext())", status=0, env={"LD_LIBRARY_PATH": folder})
    assert trial["output"] == "42\n"
    drivers = {load["path"] for load in trial["loads"] if load["origin"] == "driver"}
    assert drivers == {str(folder / "libcuda.so.1"), str(helper)}


def processes_with(word):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if word.encode() in file.read_bytes() and b"felloe\0verify" not in file.read_bytes():
                found.append(int(file.parent.name))
        except OSError:
            continue
    return found


FORKS_AWAY = """
import os, signal, time
if not os.fork():
    os.setsid(); signal.signal(signal.SIGTERM, signal.SIG_IGN)
    os.fork() and os._exit(0)
    os.fork(); time.sleep(600)
"""


@pytest.mark.parametrize(
    ("ending", "codes"),
    [("", []), ("time.sleep(600)", ["run-timed-out"]), ("os.abort()", ["run-crashed"])],
)
def test_no_process_outlives_the_run(tmp_path, isolation, ending, codes):
    code = f"{FORKS_AWAY}{ending}  # {tmp_path}"
    flags = ["--timeout", "3"] if "sleep" in ending else []
    _, found = verified(package(tmp_path, "return 0;"), code, *flags, status=len(codes))
    assert [each[1] for each in found] == codes and processes_with(f"# {tmp_path}") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_felloe(tmp_path, number):
    word = f"# {tmp_path}"
    words = ["verify", package(tmp_path, "return 0;"), "--run", f"{FORKS_AWAY}time.sleep(600)  {word}"]
    command = [sys.executable, "-m", "felloe", *words]
    with subprocess.Popen(
        command, stderr=subprocess.DEVNULL, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as child:
        while len(processes_with(word)) < 3:
            assert child.poll() is None
            time.sleep(0.05)
        child.send_signal(number)
    for _ in range(1200):
        if not processes_with(word):
            break
        time.sleep(0.05)
    assert processes_with(word) == []


def test_where_the_kernel_refuses_felloe_says_what_it_did_not_see(tmp_path):
    wheel = package(tmp_path, "return 1;")
    words = [
        sys.executable,
        "-c",
        REFUSING,
        "verify",
        wheel,
        "--json",
        "--run",
        "import demo; print(demo.ext())",
    ]
    result = run(*words).json
    assert (result["trial"]["isolation"], result["trial"]["output"]) == ("load-report", "1\n")
    assert [each["code"] for each in result["findings"]] == ["not-watched"]
    assert "Operation not permitted" in result["findings"][0]["message"]


def test_a_program_for_another_processor_is_named_as_not_watched(tmp_path):
    source = 'void _start(void) { __asm__("int $0x80" :: "a"(1), "b"(0)); }'
    program = compile_c(tmp_path / "old", source, "-static", "-nostdlib", cc="i686-linux-gnu-gcc")
    wheel = make_wheel(tmp_path, {"demo/__init__.py": "", "demo/old": (program, 0o100755)})
    code = "import subprocess; subprocess.run(demo.__path__[0] + '/old', check=True)"
    _, found = verified(wheel, code, status=0)
    assert any(each[1] == "not-watched" and "demo/old" in each[2] for each in found)


@pytest.mark.parametrize(("processor", "cc"), [("x86_64", "gcc"), ("aarch64", "aarch64-linux-gnu-gcc")])
def test_the_calls_have_the_numbers_that_the_kernels_headers_give(tmp_path, processor, cc):
    names = ["openat", "openat2", "faccessat", "faccessat2", "newfstatat", "statx", "execve", "execveat"]
    names += ["open", "stat", "lstat", "access"] if processor == "x86_64" else []
    lines = ["#include <linux/audit.h>", "#include <sys/syscall.h>", f"AUDIT_ARCH_{processor.upper()}"]
    source = sdks.write(
        tmp_path / "numbers.c", "\n".join([*lines, *(f"SYS_{name}" for name in ["seccomp", *names])])
    )
    printed = run(require(cc), "-E", "-P", source).stdout.split("\n")
    audit_code, seccomp, *numbers = (eval(line) for line in printed[-len(names) - 3 : -1])
    assert PROCESSORS[processor][:2] == (audit_code, seccomp)
    assert sorted(PROCESSORS[processor].calls) == sorted(numbers)


def test_a_command_of_the_system_is_a_warning_and_an_sdks_is_an_error(tmp_path, isolation):
    wheel = package(tmp_path, "return 0;")
    code = "import subprocess; subprocess.run([PATH, '7'], check=True)"
    _, found = verified(wheel, code.replace("PATH", "'/usr/bin/seq'"), status=0)
    assert found == [
        ("warning", "left-to-machine", "the code runs /usr/bin/seq, which not every machine has")
    ]
    tool = sdks.write(tmp_path / "sdk/bin/tool", "#!/bin/sh\n")
    tool.chmod(0o755)
    _, found = verified(wheel, code.replace("PATH", repr(str(tool))), status=1)
    assert {each[:2] for each in found} == {("error", "run-failed"), ("error", "file-on-host")}
