"""Time and memory at the usual size and at ten times that. Name workloads to run only those."""

import random
import shutil
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path

from measure import measure, print_header, print_row
from workloads import WORK

from support.commands import run
from support.native import library
from support.wheels import install, make_wheel

SCALE = WORK / "scale"
OUT = SCALE / "out"
Job = tuple[Path, list[object]]


def large_library(folder: Path, size: int) -> Job:
    """A library that needs an edit, followed by so much data that the wheel is about as large."""
    x = library(folder / "host/libx.so")
    path = library(folder / "host/libbig.so", needs=[x])
    rng = random.Random(0)
    with path.open("ab") as file:
        for _ in range(size >> 20):
            file.write(rng.randbytes(1_000_000) + b"some text that shrinks\n" * 2112)
    small = make_wheel(folder, {"demo/ext.so": library(folder / "ext.so", needs=[path])})
    # felloe packs the input too, since zipfile takes minutes to.
    options = ["--no-mangle-all", "--no-update-tags", "--exclude", "libx.so", "-w", folder / "packed"]
    run(sys.executable, "-m", "felloe", "bundle", small, "--add-path", path.parent, *options)
    path.unlink()
    return folder / "packed" / small.name, ["--add-path", x.parent]


def many_members(folder: Path, count: int) -> Job:
    x = library(folder / "host/libx.so")
    files = {f"demo/{n // 300}/module_{n}.py": f"value = {n}\n" * 100 for n in range(count)}
    wheel = make_wheel(folder, files | {"demo/ext.so": library(folder / "ext.so", needs=[x])})
    return wheel, ["--add-path", x.parent]


def many_libraries(folder: Path, count: int) -> Job:
    """Each needs up to three earlier ones, and every tenth has an extension that needs it."""
    rng, paths = random.Random(0), list[Path]()
    for number in range(count):
        needs = {*paths[-1:], *rng.sample(paths, min(2, number))}
        paths.append(library(folder / f"host/libpart{number}.so", needs=sorted(needs)))
    files = {f"demo/ext{n}.so": library(folder / f"ext{n}.so", needs=[paths[n]]) for n in range(9, count, 10)}
    return make_wheel(folder, files), ["--add-path", folder / "host"]


def rocsparse(folder: Path, _: int) -> Job:
    folder.mkdir(parents=True)
    if not (packages := list(WORK.glob("librocsparse0*.deb"))):
        run("apt-get", "download", "librocsparse0", cwd=WORK)
        packages = list(WORK.glob("librocsparse0*.deb"))
    run("dpkg-deb", "-x", packages[0], folder)
    real = next(folder.rglob("librocsparse.so.0"))
    wheel = make_wheel(folder, {"demo/ext.so": library(folder / "ext.so", flags=[real])})
    return wheel, ["--add-path", real.parent]


WORKLOADS: dict[str, tuple[Callable[[Path, int], Job], dict[str, int]]] = {
    "size": (large_library, {"one library of 0.46 GB": 460_000_000, "one library of 4.6 GB": 4_600_000_000}),
    "members": (many_members, {"12,000 members": 12_000, "120,000 members": 120_000}),
    "libraries": (many_libraries, {"100 libraries": 100, "1,000 libraries": 1000}),
    "rocsparse": (rocsparse, {"Debian's librocsparse, with HIP and comgr": 0}),
}


def check_installers(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        size = archive.getinfo("demo.libs/libbig.so").file_size
    assert min(size, wheel.stat().st_size) > 1 << 32
    for installer in ("pip", "uv"):
        python = install(SCALE / "env", wheel, installer=installer)
        extension = next(SCALE.glob("env/lib/*/site-packages/demo/ext.so"))
        assert (
            run(python, "-c", f"import ctypes; print(ctypes.CDLL({str(extension)!r}).ext())").stdout == "3\n"
        )
        shutil.rmtree(SCALE / "env")


def main(names: list[str]) -> None:
    print_header("Input", "Wheel", "`bundle`", "`verify`", "`inspect`", "Peak memory")
    for name in names or WORKLOADS:
        make, sizes = WORKLOADS[name]
        for title, size in sizes.items():
            shutil.rmtree(SCALE, ignore_errors=True)
            wheel, flags = make(SCALE / "input", size)
            figures = [measure("felloe", "bundle", wheel, *flags, "-w", OUT, output=OUT, runs=3)]
            result = next(OUT.glob("*.whl"))
            figures += [measure("felloe", command, result, runs=3) for command in ("verify", "inspect")]
            if size > 1 << 32:
                check_installers(result)
            memory = f"{max(each.memory for each in figures) / 1e6:.0f} MB"
            print_row(
                title, f"{figures[0].size / 1e6:,.0f} MB", *(f"{f.seconds:.2f} s" for f in figures), memory
            )
    shutil.rmtree(SCALE, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
