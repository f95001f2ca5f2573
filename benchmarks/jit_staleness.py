"""Puts felloe.jit through the changes and accidents that trip up JIT caches, and prints a Markdown table.

The felloe column is measured on each run. The other three were recorded earlier, with cppimport 26.4.17,
torch 2.13.0 and apache-tvm-ffi 0.1.16.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SOURCE = """#include "local.h"
#include <sdk.h>
#ifndef FLAG
#define FLAG 0
#endif
extern "C" int answer() { return 1 + LOCAL + SDK + FLAG; }
"""
COMPILER = """#!/bin/sh
case " $* " in *" -c "*) echo >> {folder}/compiles; sleep "${{STALL:-0}}";; esac
exec g++ {flags} "$@"
"""
LOAD = "print(jit.load_lib('src/op.cpp', 20, extra_compile_args={flags!r}).answer())"
# Root ignores file permissions unless it gives this up.
UNPRIVILEGED = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]


class WrongError(Exception):
    pass


class Trial:
    """A source that answers 1, with a local header, an SDK's header and a compiler that counts its runs."""

    def __init__(self, folder):
        self.folder = folder
        self.include = ["-I", str(folder / "sdk")]
        self.environment = os.environ | {
            "FELLOE_CACHE_DIR": str(folder / "cache"),
            "CXX": self.compiler("cxx"),
        }
        self.environment.pop("FELLOE_JIT_PREBUILT", None)
        self.write("src/op.cpp", SOURCE)
        self.write("src/local.h", "#define LOCAL 0\n")
        self.write("sdk/sdk.h", "#define SDK 0\n")
        self.write("compiles", "")

    def write(self, name, text, mtime_ns=None):
        path = self.folder / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
        if mtime_ns is not None:
            os.utime(path, ns=(mtime_ns, mtime_ns))
        return path

    def compiler(self, name, flags=""):
        path = self.write(name, COMPILER.format(folder=self.folder, flags=flags))
        path.chmod(0o755)
        return str(path)

    def compiles(self):
        return len((self.folder / "compiles").read_text())

    def start(self, *flags, then=None, **variables):
        load = LOAD.format(flags=[*self.include, *flags])
        code = f"from felloe import jit\n{load}\n" + (f"{then}\n{load}" if then else "")
        return subprocess.Popen(
            [*UNPRIVILEGED, sys.executable, "-c", code],
            cwd=self.folder,
            env=self.environment | variables,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def expect(self, answer, process=None):
        process = process or self.start()
        output = process.communicate()[0].split()
        if process.returncode:
            raise WrongError(f"FAILS with status {process.returncode}")
        if output[-1] != str(answer):
            raise WrongError("STALE")
        return "ok"

    def expect_hit(self, answer):
        before = self.compiles()
        self.expect(answer)
        return "cache hit" if self.compiles() == before else "recompiles"

    def read_only(self, name):
        subprocess.run(["chmod", "-R", "a-w", self.folder / name], check=True)


def local_header(trial):
    trial.expect(1)
    trial.write("src/local.h", "#define LOCAL 1\n")
    return trial.expect(2)


def flags_changed(trial):
    trial.expect(1)
    trial.expect(2, trial.start("-DFLAG=1"))
    return trial.expect(3, trial.start(CXXFLAGS="-DFLAG=2"))


def flags_changed_back(trial):
    flags_changed(trial)
    return trial.expect_hit(1)


def edit_undone(trial):
    local_header(trial)
    trial.write("src/local.h", "#define LOCAL 0\n")
    trial.write("src/op.cpp", SOURCE)
    return trial.expect_hit(1)


def other_compiler(trial):
    trial.expect(1)
    return trial.expect(2, trial.start(CXX=trial.compiler("other", "-DFLAG=1")))


def compiler_replaced(trial):
    trial.expect(1)
    trial.compiler("cxx", "-DFLAG=1")
    return trial.expect(2)


def sdk_moved(trial):
    trial.expect(1)
    trial.include[1] = str(trial.write("new/sdk.h", "#define SDK 1\n").parent)
    return trial.expect(2)


def sdk_link_switched(trial):
    link = trial.folder / "current"
    link.symlink_to("sdk")
    trial.include[1] = str(link)
    trial.expect(1)
    trial.write("old/sdk.h", "#define SDK 1\n", mtime_ns=10**18)
    link.unlink()
    link.symlink_to("old")
    return trial.expect(2)


def sdk_header(trial, mtime_ns=None):
    trial.expect(1)
    trial.write("sdk/sdk.h", "#define SDK 1\n", mtime_ns)
    return trial.expect(2)


def sdk_header_same_mtime(trial):
    return sdk_header(trial, (trial.folder / "sdk/sdk.h").stat().st_mtime_ns)


def system_header(trial):
    trial.include[0] = "-isystem"
    return sdk_header(trial)


def builder_killed(trial):
    builder = trial.start(STALL="600")
    while not trial.compiles() and builder.poll() is None:
        time.sleep(0.01)
    os.killpg(builder.pid, signal.SIGKILL)
    builder.communicate()
    trial.expect(1)
    return "recovers"


def eight_at_once(trial):
    for process in [trial.start(STALL="0.5") for _ in range(8)]:
        trial.expect(1, process)
    return f"{trial.compiles()} compile, all right"


def two_with_different_flags(trial):
    first, second = trial.start(STALL="0.5"), trial.start("-DFLAG=1", STALL="0.5")
    trial.expect(1, first)
    return trial.expect(2, second)


def read_only_sources(trial):
    trial.read_only("src")
    return trial.expect(1)


def read_only_cache(trial):
    trial.expect(1)
    trial.read_only("cache")
    return trial.expect(1)


def source_in_same_process(trial):
    edited = SOURCE.replace("1 +", "2 +")
    return trial.expect(2, trial.start(then=f"open('src/op.cpp', 'w').write({edited!r})"))


def header_in_same_process(trial):
    return trial.expect(2, trial.start(then="open('src/local.h', 'w').write('#define LOCAL 1')"))


def truncated(trial):
    trial.expect(1)
    [library] = (trial.folder / "cache").rglob("*.so")
    os.truncate(library, library.stat().st_size // 3)
    trial.expect(1)
    return "rebuilds"


WRONG_BINARY = "one gets the other's binary"
ONE_COMPILE = "1 compile, all right"
CASES = [
    ("Local header edited, new process", local_header, "STALE", "ok", "ok"),
    ("Flags changed", flags_changed, "STALE", "ok", "ok"),
    ("Flags changed back", flags_changed_back, "-", "recompiles", "cache hit"),
    ("Edit undone, or file only touched", edit_undone, "no compile", "recompiles", "recompiles"),
    ("`CXX` points elsewhere", other_compiler, "STALE", "ok", "ok"),
    ("Compiler replaced at the same path", compiler_replaced, "STALE", "STALE", "STALE"),
    ("SDK at a new path", sdk_moved, "STALE", "ok", "ok"),
    ("SDK link switched to a tree with older dates", sdk_link_switched, "STALE", "STALE", "ok"),
    ("SDK header changed, new mtime, `-I`", sdk_header, "STALE", "ok", "ok"),
    ("SDK header changed, same mtime", sdk_header_same_mtime, "STALE", "STALE", "STALE"),
    ("Header under `-isystem` changed", system_header, "STALE", "STALE", "STALE"),
    ("Builder killed with SIGKILL", builder_killed, "recovers", "HANGS", "recovers"),
    ("8 processes at once", eight_at_once, ONE_COMPILE, ONE_COMPILE, ONE_COMPILE),
    ("2 processes at once, different flags", two_with_different_flags, WRONG_BINARY, WRONG_BINARY, "ok"),
    ("Read-only source folder", read_only_sources, "PermissionError", "ok", "ok"),
    ("Already built, read-only cache", read_only_cache, "ok", "PermissionError", "HANGS"),
    ("Source edited, same process", source_in_same_process, "STALE", "ok", "STALE"),
    ("Header edited, same process", header_in_same_process, "STALE", "STALE", "STALE"),
    ("Cached library truncated", truncated, "rebuilds", "SIGBUS", "SIGBUS"),
]


def outcome(case):
    folder = Path(tempfile.mkdtemp())
    try:
        return case(Trial(folder))
    except WrongError as error:
        return str(error)
    finally:
        subprocess.run(["chmod", "-R", "u+w", folder], check=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    print("| Case | felloe | cppimport | torch `load` | tvm-ffi |\n|---|---|---|---|---|")
    for title, case, *peers in CASES:
        print("|", " | ".join([title, outcome(case), *peers]), "|", flush=True)
