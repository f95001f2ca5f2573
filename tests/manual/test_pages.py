"""The manual's commands run, and print what it shows."""

import re
import shlex
import sys
import tomllib

import pytest

import felloe
from support import sdks, windows
from support.commands import run
from support.manual import assert_shown, blocks, examples, follow, read_page
from support.native import library, program
from support.wheels import bundle, make_wheel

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


@pytest.mark.parametrize(
    "page",
    [
        "../README",
        "guides/bundle",
        "guides/ci",
        "guides/migration/repair-tools",
        "guides/retag",
        "reference/configuration",
    ],
)
def test_pages_that_start_from_a_built_wheel(tmp_path, stage, page):
    assert "wrote wheelhouse/demo-1.0" in follow(page, tmp_path)


def test_the_first_profile_of_a_new_sdk(tmp_path, stage):
    (tmp_path / "acme.toml").write_text(blocks("guides/new-sdk", "toml")[0])
    script, _ = examples("guides/new-sdk")[0]
    assert "wrote wheelhouse/demo-1.0" in run("bash", "-ec", script, cwd=tmp_path).stdout


def test_the_page_on_depending(tmp_path, stage):
    (_, shown), (provided_by, _) = examples("guides/depend")
    assert "requires rocm-sdk-core<7,>=6.4" in run("bash", "-ec", provided_by, cwd=tmp_path).stdout
    needs = [library(tmp_path / "cuda/lib" / name) for name in ("libcublas.so.13", "libcudart.so.13")]
    wheel = sdks.wheel_needing(tmp_path / "cuda-dist", *needs)
    assert_shown(shown, bundle(wheel, "--require-sdk", "--sdk", f"cuda={tmp_path / 'cuda'}").stdout)


def test_the_verify_page(tmp_path, stage):
    """Its example with torch is compared in tests/verify/test_symbols.py."""
    bundle(stage, into=tmp_path / "wheelhouse")
    for script, shown in examples("guides/verify")[:2]:
        assert_shown(shown, run("bash", "-ec", script, cwd=tmp_path).stdout)


def test_the_inspect_page(tmp_path, stage):
    bundle(stage, into=tmp_path / "wheelhouse")
    follow("guides/inspect", tmp_path)
    assert (tmp_path / "report.html").exists()


def test_shell_completion(tmp_path):
    follow("getting-started/installation", tmp_path)
    assert "bundle" in (tmp_path / "felloe.bash").read_text()


def test_output_that_was_not_printed_is_noticed():
    assert_shown(["added   a.so  1.5 kB  needed"], "note\nadded   a.so      20 B  needed\n")
    for shown in (["added   b.so"], ["wrote", "note"]):
        with pytest.raises(AssertionError):
            assert_shown(shown, "note\nadded   a.so\nwrote\n")


def test_the_recipe_example_in_python(tmp_path):
    (recipe,) = [
        text for text in blocks("reference/configuration", "toml") if text.startswith("# release.toml")
    ]
    (tmp_path / "release.toml").write_text(recipe)
    (example,) = [text for text in blocks("reference/configuration", "python") if "release.toml" in text]
    assert run(sys.executable, "-c", example, cwd=tmp_path).stdout == "('libnuma.so*',) dev 1GB\n"


def test_the_relocate_page(tmp_path):
    files = {
        "triton/_C/libtriton.so": library(tmp_path / "libtriton.so"),
        "triton/backends/amd/lib/libx.so.1": library(tmp_path / "libx.so.1"),
        "triton/backends/amd/llvm/bin/ld.lld": program(tmp_path / "ld.lld"),
    }
    make_wheel(tmp_path / "dist", files, name="triton")
    assert "wrote dist/triton-1.0-py3-none-manylinux_2_34_x86_64.whl" in follow("guides/relocate", tmp_path)


def test_the_windows_page(tmp_path):
    needs = [
        windows.dll(tmp_path / path) for path in ("deps/bin/z.dll", "rocm/bin/hipfft.dll", "optional1.dll")
    ]
    files = {"demo/__init__.py": "", "demo/_C.pyd": windows.dll(tmp_path / "_C.pyd", needs=needs)}
    make_wheel(tmp_path / "dist", files, tag=windows.TAG)
    make_wheel(tmp_path, {"torch/__init__.py": ""}, name="torch", tag=windows.TAG)
    output = follow("guides/windows", tmp_path, places={tmp_path: "/home/user"})
    assert "demo.libs/z-" in output and "torch/lib/rocm/bin/hipfft.dll" in output


def test_the_api_page(tmp_path, stage):
    example = blocks("reference/api", "python")[0]
    assert "libamd_comgr" in run(sys.executable, "-c", example, cwd=tmp_path).stdout
    assert all(re.search(rf"[`.]{name}\b", read_page("reference/api")) for name in felloe.__all__)


def test_cibuildwheels_repair_command(tmp_path, stage):
    (text,) = blocks("guides/ci", "toml")
    (tmp_path / "pyproject.toml").write_text(text)
    command = tomllib.loads(text)["tool"]["cibuildwheel"]["linux"]["repair-wheel-command"]
    run(
        *shlex.split(command.format(dest_dir="fixed", wheel=stage)),
        cwd=tmp_path,
        env={"AUDITWHEEL_PLAT": "manylinux_2_36_x86_64"},
    )
    assert "manylinux_2_36_x86_64" in next(tmp_path.glob("fixed/*.whl")).name
