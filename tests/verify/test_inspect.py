"""`felloe inspect`, in the terminal and as a page."""

import pytest

from support.browser import evaluate
from support.commands import felloe
from support.device_code import hip_library
from support.native import library, opener_source
from support.sdks import wheel_needing
from support.wheels import make_wheel

ODD = "demo/<img src=x onerror=alert(1)>[bold]&amp;.so"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inspect")
    deep = library(folder / "libdeep.so.2", source=opener_source("deep", "x"))
    middle = library(folder / "libmiddle.so", needs=[deep], rpath="$ORIGIN")
    files = {
        "demo/lib/libmiddle.so": middle,
        "demo/lib/libdeep.so.2": deep,
        ODD: hip_library(folder / "k.so", "gfx90a:xnack-", "gfx1030"),
        "demo/weights.bin": bytes(100_000),
    }
    return wheel_needing(folder, middle, files=files, rpath="$ORIGIN/lib")


def test_the_terminal_report(wheel):
    stdout = felloe("inspect", wheel).stdout
    assert "    libmiddle.so => demo/lib/libmiddle.so\n" in stdout
    assert "      libdeep.so.2 => demo/lib/libdeep.so.2\n" in stdout
    assert "libamdhip64.so.5 => (missing)" in stdout
    assert "Tag earned: manylinux_2_34_x86_64\n  held back by demo/lib/libdeep.so.2: it needs dl" in stdout
    assert f"in {ODD}" in stdout
    assert stdout.partition("Largest files")[2].splitlines()[1].endswith("demo/weights.bin")


def test_json(wheel):
    binaries = {binary["path"]: binary for binary in felloe("inspect", wheel, "--json").json["binaries"]}
    assert binaries[ODD]["gpu_targets"] == ["gfx1030", "gfx90a:xnack-"]
    assert binaries["demo/ext.so"]["needed"] == ["libmiddle.so", "libc.so.6"]


def test_why(wheel):
    chain = "demo/ext.so -> demo/lib/libmiddle.so -> demo/lib/libdeep.so.2\n"
    assert felloe("inspect", wheel, "--why", "libdeep").stdout == chain
    assert "nothing in" in felloe("inspect", wheel, "--why", "libabsent").stdout


def test_a_single_binary_resolves_on_this_machine(wheel):
    stdout = felloe("inspect", wheel.with_name("libmiddle.so")).stdout
    assert f"libdeep.so.2 => {wheel.parent}/libdeep.so.2" in stdout
    assert "neither a wheel nor a binary" in felloe("inspect", __file__, status=2).stderr


def test_it_exits_0_whatever_it_finds_and_names_cannot_move_the_cursor(tmp_path):
    broken = library(tmp_path / "ext.so").read_bytes()[:4000]
    outcome = felloe("inspect", make_wheel(tmp_path, {"demo/\x1b[2Jext.so": broken}))
    assert "binary-malformed" in outcome.stderr
    assert "\x1b" not in outcome.stdout + outcome.stderr


def test_the_page_in_a_browser(tmp_path, wheel):
    felloe("inspect", wheel, "--html", page := tmp_path / "page.html")
    found = evaluate(
        page,
        """({
        images: document.images.length,
        requests: performance.getEntriesByType("resource").length,
        tiles: [...document.querySelectorAll("#treemap rect")]
            .map(r => [r.textContent, r.getBBox().width * r.getBBox().height]),
        nodes: [...document.querySelectorAll("#graph rect")].map(r => r.textContent),
        table: [...document.querySelectorAll("#targets tr")].map(r => [...r.cells].map(c => c.textContent)),
        })""",
    )
    assert (found["images"], found["requests"]) == (0, 0)
    sizes = {file["path"]: file["size"] for file in felloe("inspect", wheel, "--json").json["files"]}
    share = dict(found["tiles"])["demo/weights.bin: 100.0 kB"] / sum(area for _, area in found["tiles"])
    assert share == pytest.approx(100_000 / sum(sizes.values()), rel=0.01)
    assert {ODD, "demo/lib/libdeep.so.2", "libamdhip64.so.5"} <= set(found["nodes"])
    assert found["table"][0] == ["Library", "gfx90a:xnack-", "gfx1030"] and found["table"][1][0] == ODD


def for_cuda(folder, name, major, function="kernels", needs=()):
    runtime = [library(folder / f"libcudart.so.{major}")] if major else []
    source = f"int {function}(void) {{ return 1; }}"
    return library(folder / name, source=source, needs=[*runtime, *needs], runpath="$ORIGIN")


def oldest_driver(folder, *libraries):
    wheel = make_wheel(folder, {f"demo/{path.name}": path for path in libraries})
    return felloe("inspect", wheel, "--json").json["oldest_driver"]["cuda"].partition(".")[0]


def test_the_oldest_driver_of_variants(tmp_path):
    cpu = for_cuda(tmp_path, "libops_cpu.so", None)
    old, new = (for_cuda(tmp_path, f"libops_cuda{major}.so", major) for major in (11, 13))
    assert oldest_driver(tmp_path, cpu, old, new) == "450"
    assert oldest_driver(tmp_path, cpu, new) == "580"
    # A library with no variant must load too.
    assert oldest_driver(tmp_path, old, new, for_cuda(tmp_path, "libfft.so", 12, "fft")) == "525"
    # So must one of each group.
    solvers = [for_cuda(tmp_path, f"libsolver_cuda{major}.so", major, "solve") for major in (12, 13)]
    assert oldest_driver(tmp_path, old, new, *solvers) == "525"


def test_a_variant_needs_the_driver_of_what_it_loads(tmp_path):
    runtimes = {major: library(tmp_path / f"libcudart.so.{major}") for major in (12, 13)}
    variants = [for_cuda(tmp_path, f"libops_cuda{major}.so", major) for major in runtimes]
    assert oldest_driver(tmp_path, *variants, *runtimes.values()) == "525"
    helper = for_cuda(tmp_path, "libhelper.so", 13, "helper")
    variants[0] = for_cuda(tmp_path, "libops_cuda12.so", 12, needs=[helper])
    assert oldest_driver(tmp_path, *variants, helper) == "580"
