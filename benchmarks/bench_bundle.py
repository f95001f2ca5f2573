"""felloe beside auditwheel, wheel and patchelf. Name workloads to run only those; --alone skips the peers."""

import shutil
import sys
from functools import cache
from pathlib import Path

from measure import Figures, measure, measure_bare_pass, print_header, print_row
from workloads import WORK, cudnn_wheels, sdk_wheels, torch_wheel, triton_wheel

from support.native import library
from support.wheels import make_wheel

OUT = WORK / "out"
RUNS = 7
_RELOCATE_BY_HAND = r"""
set -e
cd "$2" && unzip -q "$1" -d unpacked && cd unpacked
rocm=triton/third_party/rocm
patchelf $3 --set-rpath '$ORIGIN:$ORIGIN/../third_party/rocm/lib' triton/_C/*.so
for library in $rocm/lib/*.so*; do patchelf $3 --set-rpath '$ORIGIN' "$library"; done
patchelf --set-rpath '$ORIGIN:$ORIGIN/../../lib' $rocm/llvm/bin/ld.lld
zip -qr "../$(basename "$1")" . && cd .. && rm -r unpacked
"""


def felloe(*words: object, **options: dict[str, str]) -> Figures:
    return measure("felloe", *words, "-w", OUT, output=OUT, runs=RUNS, **options)


@cache
def repair_sdk() -> Figures:
    wheel, _, libraries = sdk_wheels()
    return measure(
        "auditwheel", "repair", wheel, "-w", OUT, output=OUT, env={"LD_LIBRARY_PATH": str(libraries)}
    )


def repair_cudnn() -> Figures:
    """auditwheel bundles only what is linked, so its input is first made to link to all of cuDNN."""
    _, _, libraries = cudnn_wheels()
    needs = sorted(libraries.glob("libcudnn*.so.9"))
    extension = library(WORK / "cudnn-linked/_C.so", source="int x;", soname=False, needs=needs)
    wheel = make_wheel(extension.parent, {"demo/_C.so": extension})
    flags = [*CUDNN_ALONE, "-w", OUT]
    return measure("auditwheel", "repair", wheel, *flags, output=OUT, env={"LD_LIBRARY_PATH": str(libraries)})


def wheel_tags() -> Figures:
    # It writes beside its input, so it gets a link to the input in a folder of its own.
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    link = OUT / torch_wheel().name
    link.hardlink_to(torch_wheel())
    figures = measure("wheel", "tags", "--remove", "--platform-tag", "manylinux_2_28_x86_64", link)
    figures.size = next(OUT.glob("*.whl")).stat().st_size
    return figures


def by_hand(flag: str) -> Figures:
    return measure("bash", "-c", _RELOCATE_BY_HAND, "-", triton_wheel(), OUT, flag, output=OUT)


CUDNN_ALONE = ("--exclude", "libcublas*", "--exclude", "libnvrtc*")
RECIPE = Path(__file__).parents[1] / "examples/triton-2.1.toml"
WORKLOADS = {
    "torch": (
        lambda: felloe("bundle", torch_wheel(), "--mangle", "libgomp*"),
        "auditwheel repair",
        lambda: measure("auditwheel", "repair", torch_wheel(), "-w", OUT, output=OUT),
    ),
    "sdk-folder": (
        lambda: felloe("bundle", sdk_wheels()[0], "--add-path", sdk_wheels()[2]),
        "auditwheel repair",
        repair_sdk,
    ),
    "sdk-wheel": (
        lambda: felloe("bundle", sdk_wheels()[0], "--sdk", f"cuda={sdk_wheels()[1]}"),
        "auditwheel repair",
        repair_sdk,
    ),
    "cudnn": (
        lambda: felloe("bundle", cudnn_wheels()[0], "--add-path", cudnn_wheels()[1], *CUDNN_ALONE),
        "auditwheel repair",
        repair_cudnn,
    ),
    "retag": (
        lambda: felloe("retag", torch_wheel(), "--plat", "manylinux_2_28_x86_64"),
        "wheel tags",
        wheel_tags,
    ),
    "inspect": (
        lambda: measure("felloe", "inspect", torch_wheel(), runs=RUNS),
        "auditwheel show",
        lambda: measure("auditwheel", "show", torch_wheel()),
    ),
    "relocate": (
        lambda: felloe("relocate", triton_wheel(), "--recipe", RECIPE),
        "unzip, patchelf, zip",
        lambda: by_hand(""),
    ),
    # The published wheel is nearly as the recipe leaves it. FORCE_RPATH makes every library need an edit.
    "relocate-all": (
        lambda: felloe("relocate", triton_wheel(), "--recipe", RECIPE, env={"FORCE_RPATH": "1"}),
        "unzip, patchelf, zip",
        lambda: by_hand("--force-rpath"),
    ),
}
# The wheel whose every byte a workload must check.
CHECKED = {
    "torch": torch_wheel,
    "sdk-wheel": lambda: sdk_wheels()[1],
    "cudnn": lambda: cudnn_wheels()[1],
    "retag": torch_wheel,
    "inspect": torch_wheel,
    "relocate": triton_wheel,
    "relocate-all": triton_wheel,
}


def main(arguments: list[str]) -> None:
    print_header(
        *("Workload", "felloe", "CPU", "Bare passes", "Memory"),
        *("Peer", "Its time", "Its memory", "Speed-up", "Size ratio"),
    )
    for name in [word for word in arguments if word != "--alone"] or WORKLOADS:
        run_ours, peer, run_theirs = WORKLOADS[name]
        ours = run_ours()
        bare = measure_bare_pass(CHECKED[name](), RUNS) if name in CHECKED else None
        cells = [
            f"`{name}`",
            f"{ours.seconds:.2f} s",
            f"{ours.cpu_seconds:.2f} s",
            f"{ours.seconds / bare.seconds:.2f}" if bare else "",
            f"{ours.memory / 1e6:.0f} MB",
        ]
        if "--alone" in arguments:
            print_row(*cells, "", "", "", "", f"{ours.size} bytes")
            continue
        theirs = run_theirs()
        ratio = f"{ours.size / theirs.size:.3f}" if theirs.size else ""
        print_row(
            *cells,
            peer,
            f"{theirs.seconds:.1f} s",
            f"{theirs.memory / 1e6:.0f} MB",
            f"{theirs.seconds / ours.seconds:.1f}x",
            ratio,
        )
    shutil.rmtree(OUT, ignore_errors=True)


if __name__ == "__main__":
    main(sys.argv[1:])
