"""`felloe merge`, against lipo and pip's choice of tags."""

import os

import pytest
from packaging.tags import mac_platforms

import felloe as library
from support import macos
from support.commands import felloe, run
from support.macos import assert_loadable, dylib, extension
from support.wheels import assert_valid, findings, make_wheel, members, unpack

MINIMUM = {"arm64": "11.0", "x86_64": "10.13"}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("thin")
    for architecture, minimum in MINIMUM.items():
        options = {"architectures": [architecture], "minimum": minimum}
        own = folder / architecture
        needed = dylib(
            own / "lib.dylib",
            install_name=f"@loader_path/lib{architecture}.dylib",
            source="int x;",
            **options,
        )
        extension(own / "_C.so", flags=[needed], **options)
        (own / "a.c").write_text("int a;")
        run("clang", "-target", f"{architecture}-apple-macos11", "-c", "a.c", cwd=own)
        run(macos.llvm("llvm-libtool-darwin"), "-static", "a.o", "-o", "liba.a", cwd=own)
    return folder


@pytest.fixture
def thin(built, tmp_path):
    def make(architecture, files=None, release=None, **options):
        own = built / architecture
        content = {
            "demo/__init__.py": "x = 1\n",
            "demo/_C.so": own / "_C.so",
            "demo/liba.a": own / "liba.a",
            f"demo/lib{architecture}.dylib": own / "lib.dylib",
        }
        release = release or MINIMUM[architecture].replace(".", "_")
        tag = f"cp311-cp311-macosx_{release}_{architecture}"
        return make_wheel(tmp_path, content | (files or {}), **{"tag": tag} | options)

    return make


def test_binaries_and_archives_are_joined_as_lipo_joins_them(thin, built, tmp_path):
    (result,) = felloe("merge", thin("arm64"), thin("x86_64"), "--json", "-v").json["wheels"]
    merged = tmp_path / "demo-1.0-cp311-cp311-macosx_10_13_universal2.whl"
    assert result["path"] == str(merged)
    assert result["findings"] == []
    assert_valid(merged)
    for name in ("_C.so", "liba.a"):
        inputs = [built / architecture / name for architecture in MINIMUM]
        run(macos.cctools() / "lipo", "-create", *inputs, "-output", tmp_path / name)
        assert members(merged)[f"demo/{name}"] == (tmp_path / name).read_bytes()
    assert_loadable(unpack(merged, tmp_path / "site"))
    assert findings(merged) == []


@pytest.mark.parametrize(("arm", "intel"), [("11_0", "12_0"), ("14_0", "10_15"), ("14_0", "14_0")])
def test_the_result_installs_on_no_mac_that_its_input_did_not(thin, arm, intel):
    path = library.merge_wheels(thin("arm64", release=arm), thin("x86_64", release=intel)).path
    tags = set(path.stem.split("-")[-1].split("."))
    for architecture, release in (("arm64", arm), ("x86_64", intel)):
        for system in [(10, 14), (10, 15), (11, 0), (12, 0), (13, 0), (14, 0)]:
            accepted = set(mac_platforms(system, architecture))
            if tags & accepted and system >= (11, 0):
                assert f"macosx_{release}_{architecture}" in accepted
        assert tags & set(mac_platforms((14, 0), architecture))


def test_files_that_differ_are_refused_until_one_is_chosen(thin, tmp_path):
    first = thin("arm64", {"demo/config.py": "a\nb\narm\n", "demo/data": b"\0a"})
    second = thin("x86_64", {"demo/config.py": "a\nb\nintel\n", "demo/data": b"\0b"})
    outcome = felloe("merge", first, second, "-w", tmp_path / "out", "--json", status=1)
    assert [(each["code"], each["path"], each["message"]) for each in outcome.json["findings"]] == [
        ("merge-conflict", "demo/config.py", "the two files differ, first on line 3"),
        ("merge-conflict", "demo/data", "the two files differ"),
    ]
    assert not (tmp_path / "out").exists()
    choices = ["--keep-first", "data", "--keep-second", "*.py", "--keep-second", "typo"]
    outcome = felloe("merge", first, second, "-w", tmp_path / "out", *choices)
    content = members(next((tmp_path / "out").iterdir()))
    assert (content["demo/config.py"], content["demo/data"]) == (b"a\nb\nintel\n", b"\0a")
    assert "--keep-second typo" in outcome.stderr


@pytest.mark.parametrize(
    ("arm", "intel"),
    [
        ("Util.py", "util.py"),
        ("caf\u00e9.txt", "cafe\u0301.txt"),
        ("Sub/a.py", "sub/b.py"),
        ("Data", "data/b.txt"),
        ("data", "data/b.txt"),
    ],
)
def test_names_that_are_one_on_a_mac_are_refused(thin, tmp_path, arm, intel):
    wheels = thin("arm64", {f"demo/{arm}": "1"}), thin("x86_64", {f"demo/{intel}": "2"})
    assert "[name-collision]" in felloe("merge", *wheels, "-w", tmp_path / "out", status=1).stderr
    assert not (tmp_path / "out").exists()


def test_a_saved_table_and_a_dry_run(thin, tmp_path):
    (tmp_path / "pyproject.toml").write_text('[tool.felloe.merge]\nkeep-second = ["*.py"]\nlocal = "mac"\n')
    thin("arm64", {"demo/config.py": "arm"})
    thin("x86_64", {"demo/config.py": "intel"})
    outcome = felloe("merge", ".", "--dry-run", cwd=tmp_path)
    assert "would write demo-1.0+mac-cp311-cp311-macosx_10_13_universal2.whl" in outcome.stdout
    assert len(list(tmp_path.glob("*.whl"))) == 2


def test_both_sboms_are_kept(thin):
    sbom = "demo-1.0.dist-info/sboms/felloe.cdx.json"
    content = members(library.merge_wheels(thin("arm64", {sbom: "1"}), thin("x86_64", {sbom: "2"})).path)
    kept = {os.path.basename(path): text for path, text in content.items() if "/sboms/" in path}
    assert kept == {"arm64-felloe.cdx.json": b"1", "x86_64-felloe.cdx.json": b"2"}


def test_a_module_that_only_one_wheel_has_is_refused(thin, built):
    wheels = [thin("arm64"), thin("x86_64", {"demo/_avx.so": built / "x86_64/_C.so"})]
    assert "demo/_avx.so: it has no code for arm64" in felloe("merge", *wheels, status=1).stderr
    felloe("merge", *wheels, "--ignore", "wrong-architecture:_avx.so")


def test_wheels_that_do_not_belong_together_are_refused(thin):
    first = thin("arm64")
    for second, cause in (
        (thin("x86_64", version="2.0"), "differ in their version: 1.0 and 2.0"),
        (thin("x86_64", tag="cp312-cp312-macosx_11_0_x86_64"), "differ in their Python tag"),
        (thin("arm64", release="12_0"), "both for arm64"),
        (thin("x86_64", tag="cp311-cp311-linux_x86_64"), "is not a macOS wheel"),
        (first, "merge takes two wheels, and got 1"),
    ):
        assert cause in felloe("merge", first, second, status=2).stderr
