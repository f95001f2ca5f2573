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
    assert found["table"][0] == ["Library", "gfx1030", "gfx90a:xnack-"] and found["table"][1][0] == ODD
