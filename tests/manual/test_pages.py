"""The manual's commands run, and its links and tables match the product."""

import re
import shlex
import sys
import tomllib

import msgspec
import pytest

import felloe
from felloe.sdk import profile
from support import sdks, windows
from support.commands import run
from support.manual import blocks, follow
from support.native import library, program
from support.rigs import ROOT
from support.wheels import bundle, make_wheel

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
ANSWER = "import ctypes\nanswer = ctypes.CDLL(__path__[0] + '/ext.so').ext\n"


@pytest.fixture
def stage(tmp_path, monkeypatch):
    """The files that the pages speak of: a wheel in dist/, an SDK, and that SDK's wheel."""
    sdk = sdks.rocm(tmp_path / "rocm")
    monkeypatch.setenv("ROCM_PATH", str(sdk))
    needs = [sdk / "lib/libamdhip64.so", sdk / "lib/librocblas.so"]
    files = {f"_rocm_sdk_core/{path.relative_to(sdk)}": path for path in sdk.rglob("*") if path.is_file()}
    make_wheel(tmp_path / "sdk", files, name="rocm_sdk_core", version="6.4.1")
    return sdks.wheel_needing(tmp_path / "dist", *needs, files={"demo/__init__.py": ANSWER})


@pytest.mark.parametrize("page", ["bundle", "retag", "profiles", "migrating", "ci", "depend"])
def test_pages_that_start_from_a_built_wheel(tmp_path, stage, page):
    assert "wrote wheelhouse/demo-1.0" in follow(f"docs/{page}.md", tmp_path)


def without_sizes(text):
    return set(re.sub(r" +[\d.]+ k?B  ", " ", text).splitlines())


@pytest.mark.parametrize("page", ["README.md", "docs/bundle.md"])
def test_the_summary_that_a_page_shows_is_what_bundle_prints(stage, page):
    assert without_sizes(blocks(page, "text")[0]) <= without_sizes(bundle(stage).stdout)


def test_the_summary_that_the_page_on_depending_shows(tmp_path):
    needs = [library(tmp_path / "cuda/lib" / name) for name in ("libcublas.so.13", "libcudart.so.13")]
    wheel = sdks.wheel_needing(tmp_path, *needs)
    summary = bundle(wheel, "--require-sdk", "--sdk", f"cuda={tmp_path / 'cuda'}").stdout
    assert without_sizes(blocks("docs/depend.md", "text")[0]) <= without_sizes(summary)


@pytest.mark.parametrize(
    ("page", "expected"), [("verify", "passed: no findings"), ("inspect", "-> demo.libs/libamd_comgr.so.3")]
)
def test_pages_that_start_from_a_bundled_wheel(tmp_path, stage, page, expected):
    bundle(stage, into=tmp_path / "wheelhouse")
    assert expected in follow(f"docs/{page}.md", tmp_path)


def test_the_recipe_example_in_python(tmp_path):
    (recipe,) = [text for text in blocks("docs/profiles.md", "toml") if text.startswith("# release.toml")]
    (tmp_path / "release.toml").write_text(recipe)
    (example,) = [text for text in blocks("docs/profiles.md", "python") if "release.toml" in text]
    assert run(sys.executable, "-c", example, cwd=tmp_path).stdout == "('libnuma.so*',) dev 1GB\n"


def test_the_relocate_page(tmp_path):
    files = {
        "triton/_C/libtriton.so": library(tmp_path / "libtriton.so"),
        "triton/backends/amd/lib/libx.so.1": library(tmp_path / "libx.so.1"),
        "triton/backends/amd/llvm/bin/ld.lld": program(tmp_path / "ld.lld"),
    }
    make_wheel(tmp_path / "dist", files, name="triton")
    assert "wrote dist/triton-1.0-py3-none-manylinux_2_34_x86_64.whl" in follow("docs/relocate.md", tmp_path)


def test_the_windows_page(tmp_path):
    needs = [
        windows.dll(tmp_path / path) for path in ("deps/bin/z.dll", "rocm/bin/hipfft.dll", "optional1.dll")
    ]
    files = {"demo/__init__.py": "", "demo/_C.pyd": windows.dll(tmp_path / "_C.pyd", needs=needs)}
    make_wheel(tmp_path / "dist", files, tag=windows.TAG)
    make_wheel(tmp_path, {"torch/__init__.py": ""}, name="torch", tag=windows.TAG)
    output = follow("docs/windows.md", tmp_path)
    assert "demo.libs/z-" in output and "torch/lib/rocm/bin/hipfft.dll" in output


def test_the_api_page_and_the_readme(tmp_path, stage):
    (example,) = blocks("docs/api.md", "python")
    assert "libamd_comgr" in run(sys.executable, "-c", example, cwd=tmp_path).stdout
    assert all(f"`{name}" in (ROOT / "docs/api.md").read_text() for name in felloe.__all__)
    output = follow(
        "README.md", tmp_path, edit=lambda script: "".join(re.findall(r"^felloe .*\n", script, re.MULTILINE))
    )
    assert "passed" in output


def test_cibuildwheels_repair_command(tmp_path, stage):
    (text,) = blocks("docs/ci.md", "toml")
    (tmp_path / "pyproject.toml").write_text(text)
    command = tomllib.loads(text)["tool"]["cibuildwheel"]["linux"]["repair-wheel-command"]
    run(
        *shlex.split(command.format(dest_dir="fixed", wheel=stage)),
        cwd=tmp_path,
        env={"AUDITWHEEL_PLAT": "manylinux_2_36_x86_64"},
    )
    assert "manylinux_2_36_x86_64" in next(tmp_path.glob("fixed/*.whl")).name


def test_every_key_of_a_profile_is_in_the_manual():
    text = (ROOT / "docs/profiles.md").read_text()
    for table in (
        profile.Profile,
        profile.Find,
        profile.VersionProbe,
        profile.SdkLayout,
        profile.Companion,
        profile.GpuTable,
        profile.VendorWheel,
    ):
        for field in msgspec.structs.fields(table):
            assert re.search(rf"`\[*{field.encode_name}\b", text), field.encode_name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    ):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings], (
                file,
                anchor,
            )
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()
