"""Symbols, containers, wheels and links at the usual count, and at ten times that. Name some to run those."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support import torch_builds
from support.commands import run
from support.containers import fatbin
from support.native import library
from support.slimming import SIX, gpu_library, images
from support.wheels import make_wheel

FOLDER = WORK / "growth"
OUT = FOLDER / "out"
TAG = "py3-none-linux_x86_64"
Command = list[object]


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


WORKLOADS: dict[str, tuple[Callable[[int], Command], int]] = {
    "symbols": (symbols, 50_000),
    "containers": (containers, 500),
    "wheels": (wheels, 30),
    "links": (links, 20_000),
}


def main(names: list[str]) -> None:
    print_header("Input", "Command", "Time", "Ten times as many", "Growth", "Memory then")
    for name in names or WORKLOADS:
        make, usual = WORKLOADS[name]
        figures = []
        for count in (usual, 10 * usual):
            shutil.rmtree(FOLDER, ignore_errors=True)
            FOLDER.mkdir(parents=True)
            command = make(count)
            figures.append(measure("felloe", *command, output=OUT, runs=3))
        small, large = figures
        print_row(
            f"{usual:,} {name}",
            f"`{command[0]}`",
            f"{small.seconds:.2f} s",
            f"{large.seconds:.2f} s",
            f"{large.seconds / small.seconds:.1f}x",
            f"{large.memory / 1e6:.0f} MB",
        )
    shutil.rmtree(FOLDER, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
