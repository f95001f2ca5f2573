"""Each kind of input at the usual count, and at ten times that. Name some to run those."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from measure import Figures, measure, print_header, print_row
from workloads import WORK

from support import torch_builds, windows
from support.commands import run
from support.containers import fatbin
from support.native import compile_c, library
from support.slimming import SIX, gpu_library, images
from support.wheels import make_wheel

FOLDER = WORK / "growth"
OUT = FOLDER / "out"
TAG = "py3-none-linux_x86_64"
Command = list[object]
# In the names of a file that is compiled once, this stands for the number of each copy.
MARK = "NNNNN"


def assembled(path: Path, lines: list[str], *flags: object) -> Path:
    """A library from assembly, which builds far faster than as many functions in C."""
    source = path.with_suffix(".s")
    source.write_text("\n".join([*lines, '.section .note.GNU-stack,"",@progbits', ""]))
    run("gcc", "-shared", source, f"-Wl,-soname,{path.name}", *flags, "-o", path)
    return path


def symbols(count: int) -> Command:
    """One library defines them all, and another uses them all."""
    names = [f"_ZN4demo9operators14kernel_{number:07}Ev" for number in range(count)]
    provider = assembled(FOLDER / "libops.so", [f".globl {name}\n{name}: ret" for name in names])
    uses = [".data", *(f".quad {name}" for name in names)]
    user = assembled(FOLDER / "libuser.so", uses, provider, "-Wl,-rpath,$ORIGIN")
    return ["verify", make_wheel(FOLDER, {"demo/libops.so": provider, "demo/libuser.so": user}, tag=TAG)]


def containers(count: int) -> Command:
    units = [fatbin(images(*SIX, size=4000, seed=unit)) for unit in range(count)]
    wheel = make_wheel(FOLDER, {"demo/libk.so": gpu_library(FOLDER / "libk.so", units)}, tag=TAG, level=1)
    return ["slim", wheel, "--gpu", "sm_90", "-w", OUT]


def wheels(count: int) -> Command:
    """Each holds a library that needs the first wheel's, and requires that wheel."""
    base = library(FOLDER / "libbase.so")
    make_wheel(FOLDER / "set", {"base/libbase.so": base}, name="base", tag=TAG)
    for number in range(1, count):
        part = library(FOLDER / f"libpart{number}.so", needs=[base], rpath="$ORIGIN/../base")
        files = {f"part{number}/{part.name}": part}
        make_wheel(FOLDER / "set", files, name=f"part{number}", tag=TAG, requires=["base"])
    return ["verify", FOLDER / "set"]


def links(count: int) -> Command:
    """A page of an extension's builds, of which one exists and fits the index's torch."""
    torch_builds.torch(FOLDER / "index", "2.9.1+cpu")
    fitting = torch_builds.wheel(FOLDER, "ops", "0.1+pt29cpu", tag=torch_builds.NATIVE)
    others = [f"ops-1.{number}+pt2{number % 8}cpu-{torch_builds.NATIVE}.whl" for number in range(1, count)]
    page = FOLDER / "ops.html"
    page.write_text("".join(f'<a href="{name}">{name}</a>\n' for name in [fitting.name, *others]))
    run(sys.executable, "-m", "venv", "--without-pip", FOLDER / "env")
    sources = ["--index-url", FOLDER / "index", "--find-links", page]
    return ["install", "torch", "ops", *sources, "--sdk", "cpu", "--python", FOLDER / "env", "--dry-run"]


def numbered(template: Path, number: int) -> tuple[str, bytes]:
    """The name and content of one copy of a file."""
    digits = f"{number:0{len(MARK)}}"
    return template.name.replace(MARK, digits), template.read_bytes().replace(MARK.encode(), digits.encode())


def write_copy(template: Path, number: int, folder: Path) -> None:
    name, content = numbered(template, number)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content)


def wheel_of_modules(module: Path, count: int, tag: str = TAG) -> Path:
    """A wheel with a copy of `module` in each of `count` folders."""
    files = {f"demo/m{number}/{module.name}": numbered(module, number)[1] for number in range(count)}
    return make_wheel(FOLDER, {"demo/__init__.py": "", **files}, tag=tag, level=1)


def part_and_module(rpath: str | None = None) -> tuple[Path, Path]:
    """A library with a number in its name, and a module that needs it."""
    part = library(FOLDER / f"libpart{MARK}.so", source="int part(void) { return 1; }")
    source = "int part(void); int PyInit__C(void) { return part(); }"
    return part, library(FOLDER / "_C.so", source=source, needs=[part], soname=False, rpath=rpath)


def plugins(count: int) -> Command:
    """Each holds the pattern that names them all, as plug-ins do that share their loader's code."""
    opens = 'void *dlopen(const char *, int); int %s(void) { return !dlopen("libcore_%%s.so", 1); }'
    core = library(FOLDER / "sdk/libcore.so", source=opens % "core")
    plugin = library(FOLDER / f"libcore_p{MARK}.so", source=opens % "plugin", needs=[core])
    for number in range(count):
        write_copy(plugin, number, core.parent)
    wheel = wheel_of_modules(library(FOLDER / "_C.so", needs=[core]), 1)
    return ["bundle", wheel, "--add-path", core.parent, "-w", OUT]


def dlls(count: int) -> Command:
    """Each is imported by a module of its own, and can open others, as most DLLs can."""
    flags = ["-shared", "-s", "-nostdlib", "-Wl,--entry,0"]
    source = "void *LoadLibraryA(const char *); int part(const char *name) { return !LoadLibraryA(name); }"
    part = compile_c(FOLDER / f"part{MARK}.dll", source, *flags, "-lkernel32", cc=windows.MINGW)
    source = "int part(const char *); int PyInit__C(void) { return part(0); }"
    module = compile_c(FOLDER / "_C.pyd", source, *flags, part, cc=windows.MINGW)
    for number in range(count):
        write_copy(part, number, FOLDER / "sdk")
    return ["bundle", wheel_of_modules(module, count, windows.TAG), "--add-path", FOLDER / "sdk", "-w", OUT]


def modules(count: int) -> Command:
    """Each finds a library of its own through an RPATH of its own."""
    part, module = part_and_module(rpath=f"{FOLDER}/build/{MARK}")
    for number in range(count):
        write_copy(part, number, FOLDER / f"build/{number:0{len(MARK)}}")
    return ["bundle", wheel_of_modules(module, count), "-w", OUT]


def providers(count: int) -> Command:
    """Each is a wheel with the library that one of the modules needs."""
    part, module = part_and_module()
    for number in range(count):
        name, content = numbered(part, number)
        make_wheel(FOLDER / "set", {f"part{number}/{name}": content}, name=f"part{number}", tag=TAG, level=1)
    return ["bundle", wheel_of_modules(module, count), "--provided-by", FOLDER / "set", "-w", OUT]


WORKLOADS: dict[str, tuple[Callable[[int], Command], int]] = {
    "symbols": (symbols, 50_000),
    "containers": (containers, 500),
    "wheels": (wheels, 30),
    "links": (links, 20_000),
    "plugins": (plugins, 100),
    "dlls": (dlls, 100),
    "modules": (modules, 100),
    "providers": (providers, 50),
}


def measure_growth(name: str, runs: int = 3) -> tuple[str, Figures, Figures]:
    """A workload's command, and its figures at the usual count and at ten times that."""
    make, usual = WORKLOADS[name]
    figures = []
    for count in (usual, 10 * usual):
        shutil.rmtree(FOLDER, ignore_errors=True)
        FOLDER.mkdir(parents=True)
        command = make(count)
        figures.append(measure("felloe", *command, output=OUT, runs=runs))
    shutil.rmtree(FOLDER, ignore_errors=True)
    small, large = figures
    return str(command[0]), small, large


def main(names: list[str], runs: int = 3) -> None:
    print_header(
        "Input", "Command", "Time", "Ten times as many", "Growth", "Growth of CPU time", "Memory then"
    )
    for name in names or WORKLOADS:
        command, small, large = measure_growth(name, runs)
        print_row(
            f"{WORKLOADS[name][1]:,} {name}",
            f"`{command}`",
            f"{small.seconds:.2f} s",
            f"{large.seconds:.2f} s",
            f"{large.seconds / small.seconds:.1f}x",
            f"{large.cpu_seconds / small.cpu_seconds:.1f}x",
            f"{large.memory / 1e6:.0f} MB",
        )


if __name__ == "__main__":
    main(sys.argv[1:])
