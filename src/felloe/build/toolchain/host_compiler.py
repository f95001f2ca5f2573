"""The C and C++ compiler: the machine's own, or conda-forge's with the libraries of a manylinux tag."""

import glob
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from felloe.build.fetching import Fetcher, conda_platform
from felloe.build.options import MACHINES_OWN
from felloe.build.store import digest, make_once
from felloe.cache import cache_folder
from felloe.errors import Error, SettingsError
from felloe.sdk.building import TOOLCHAINS

# The variable that names a program, such as ccache, to which the wrappers hand their compiler.
LAUNCHER = "FELLOE_COMPILER_LAUNCHER"

# The releases of glibc that conda-forge has a sysroot for.
_SYSROOTS = ("2.17", "2.28", "2.34", "2.39")
_WRAPPERS = {"gcc": "gcc", "cc": "gcc", "g++": "g++", "c++": "g++"}
_RUNTIMES = ("libstdc++.so.6", "libgcc_s.so.1")
# Code for this machine's own processor would crash on others.
_WITHOUT_NATIVE = """\
case "$*" in *=native*)
  for word do
    shift
    case $word in -march=native|-mcpu=native|-mtune=native) ;; *) set -- "$@" "$word" ;; esac
  done
esac
"""
# From GCC 13, <iostream> leaves it to a new libstdc++ to set up std::cout, and asks for this symbol.
_STREAMS = """
#include <ios>
static std::ios_base::Init streams __attribute__((init_priority(101)));
extern "C" __attribute__((visibility("hidden"))) void _ZSt21ios_base_library_initv() {}
"""


@dataclass(frozen=True, slots=True, kw_only=True)
class HostCompiler:
    """The commands for C and C++."""

    cc: str
    cxx: str
    # The folder of felloe's wrappers, gcc and g++ among them, if the two commands are those.
    wrappers: Path | None = None
    # The system's libraries, if they are not the machine's.
    system_libraries: Path | None = None


def sysroot_version(plat: str) -> str | None:
    """Return the glibc that a platform tag stands for, or None for the machine's own compiler."""
    if plat == MACHINES_OWN:
        return None
    name = plat.removesuffix(f"_{platform.machine()}").replace("manylinux2014", "manylinux_2_17")
    for version in _SYSROOTS:
        if name == f"manylinux_{version.replace('.', '_')}":
            return version
    known = ", ".join(f"manylinux_{version.replace('.', '_')}" for version in _SYSROOTS)
    raise SettingsError(
        f"there is no compiler for --plat {plat} on this {platform.machine()} machine",
        f"choose from {known}; or {MACHINES_OWN}, for the machine's own compiler",
    )


def machines_compiler() -> HostCompiler | None:
    """Return the compiler that a build would use by itself, if there is one."""
    cxx = os.environ.get("CXX") or shutil.which("g++") or shutil.which("c++")
    cc = os.environ.get("CC") or shutil.which("gcc") or shutil.which("cc")
    if not cxx or not cc or not all(shutil.which(command.split()[0]) for command in (cc, cxx)):
        return None
    return HostCompiler(cc=cc, cxx=cxx)


def wrapped(compiler: HostCompiler, fetcher: Fetcher) -> HostCompiler:
    """Return the machine's compiler behind wrappers, so that a launcher can be put before it."""
    commands = {}
    for name, command in (("gcc", compiler.cc), ("g++", compiler.cxx)):
        program, *flags = shlex.split(command)
        commands[name] = [shutil.which(program) or program, *flags]

    def fill(folder: Path) -> None:
        for name, real in _WRAPPERS.items():
            write_wrapper(folder / name, commands[real])

    folder = make_once(cache_folder(TOOLCHAINS) / f"wrappers-{digest(commands)}", fill, fetcher.say)
    return HostCompiler(cc=str(folder / "gcc"), cxx=str(folder / "g++"), wrappers=folder)


def portable_compiler(glibc: str, gcc: int, fetcher: Fetcher) -> HostCompiler:
    """Return conda-forge's GCC, made to need no more than the manylinux tag for `glibc` promises."""
    packages = [f"gxx_impl_{conda_platform()}={gcc}", f"sysroot_{conda_platform()}={glibc}"]
    title = f"GCC {gcc} for glibc {glibc}"
    prefix = fetcher.part(
        f"gcc{gcc}-glibc{glibc}", title, "conda", packages, lambda folder: _adapt(folder, glibc)
    )
    # Debian's pyconfig.h includes another from /usr/include, which a compiler with a sysroot does not search.
    for headers in glob.glob("/usr/include/*-linux-gnu/python3*"):
        link = prefix / "felloe/include" / os.path.relpath(headers, "/usr/include")
        with suppress(OSError):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(headers)
    wrappers = prefix / "felloe/bin"
    return HostCompiler(
        cc=str(wrappers / "gcc"),
        cxx=str(wrappers / "g++"),
        wrappers=wrappers,
        system_libraries=prefix / _triple() / "sysroot/usr/lib64",
    )


def write_wrapper(path: Path, command: Sequence[object], preamble: str = "") -> None:
    """Write a script that runs `command` with its own arguments, through the launcher if one is set."""
    if re.search(r"\s", str(path)):
        raise SettingsError(
            f"build tools cannot run a compiler in {path.parent}, since that path has a space",
            "set FELLOE_CACHE_DIR to a folder whose path has none",
        )
    words = shlex.join(map(str, command))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\n{preamble}exec ${{{LAUNCHER}:+"${LAUNCHER}"}} {words} "$@"\n')
    path.chmod(0o755)


def _triple() -> str:
    return f"{platform.machine()}-conda-linux-gnu"


def _adapt(prefix: Path, glibc: str) -> None:
    """Add the wrappers, and libraries to link to that have only the symbols which the tag promises.

    What the code needs of a later libstdc++ is then linked in from its archive, as in manylinux's images.
    """
    own = prefix / "felloe"
    (own / "lib").mkdir(parents=True)
    programs = {name: prefix / "bin" / f"{_triple()}-{name}" for name in ("gcc", "g++", "ar")}
    gcc_folder = next(prefix.glob(f"lib/gcc/{_triple()}/*/libstdc++.a")).parent
    for name in _RUNTIMES:
        (own / "lib" / name).write_bytes(_promised_part(gcc_folder / name, glibc))
    (own / "streams.cpp").write_text(_STREAMS)
    _run([programs["g++"], "-w", "-O2", "-fPIC", "-c", "streams.cpp"], own)
    _run([programs["ar"], "rcs", "lib/libstdc++_streams.a", "streams.o"], own)
    (own / "lib/libstdc++.so").write_text("INPUT(libstdc++.so.6 -lstdc++_streams -l:libstdc++.a)\n")
    (own / "lib/libgcc_s.so").write_text("GROUP(libgcc_s.so.1 -lgcc)\n")

    # From glibc 2.34 these are part of libc, so code of today does not name them.
    system_libraries = prefix / _triple() / "sysroot/usr/lib64"
    (own / "lib/libc.so").write_text(
        f'INPUT("{system_libraries}/libc.so" AS_NEEDED(-ldl -lpthread -lrt -lutil))\n'
    )

    # These come first, since Python's own flags for the linker name the machine's libraries.
    folders = [own / "lib", gcc_folder, system_libraries]
    flags = [*(f"-L{folder}" for folder in folders), "-idirafter", own / "include"]
    for name, real in _WRAPPERS.items():
        write_wrapper(own / "bin" / name, [programs[real], *flags], _WITHOUT_NATIVE)
    # A machine with no compiler has no binutils either, and build tools ask for them by their plain names.
    for program in (prefix / _triple() / "bin").iterdir():
        (own / "bin" / program.name).symlink_to(program)


def _promised_part(library: Path, glibc: str) -> bytes:
    """Return a stand-in for a library at link time, with only the symbols of `glibc`'s tag."""
    from felloe.binary.elf.stub import Linkage, write_stub
    from felloe.binary.elf.symbols import ElfExports
    from felloe.blob import FileBlob
    from felloe.platforms.linux.policy import policy_for

    machine = platform.machine()
    policy = policy_for(f"manylinux_{glibc.replace('.', '_')}_{machine}", machine)
    assert policy is not None
    exports = ElfExports(FileBlob(library).reader()).exports()
    promised = [export for export in exports if policy.allows(export.definition.version)]
    return write_stub(
        machine,
        Linkage(library.name),
        promised,
        ("", f" was called in a {library.name} that is only for linking\n"),
    )


def _run(command: Sequence[object], folder: Path) -> None:
    done = subprocess.run(
        list(map(str, command)), cwd=folder, capture_output=True, text=True, errors="replace"
    )
    if done.returncode != 0:
        problem = re.sub(r"\s+", " ", done.stderr).strip()
        raise Error(f"conda-forge's compiler does not work here: {problem}", f"pass --plat {MACHINES_OWN}")
