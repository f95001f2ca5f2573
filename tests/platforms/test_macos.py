"""The macOS platform, through `verify`, `inspect`, `relocate` and `retag`."""

import pytest

from felloe.platforms.macos import format_tags
from support import macos
from support.commands import felloe
from support.macos import SYSTEM, TAG, UNIVERSAL, assert_loadable, commands, dylib, extension
from support.rigs import published_wheel
from support.wheels import findings, make_wheel, names, rewrite, unpack


def package(folder, files, tag=TAG):
    return make_wheel(folder, {f"demo/{name}": content for name, content in files.items()}, tag=tag)


def codes(*arguments, **options):
    return [(severity, code, path) for severity, code, path, _ in findings(*arguments, **options)]


@pytest.fixture(scope="module")
def chain(tmp_path_factory):
    """The module finds liba by its rpath, and liba finds libb only by the same one, which it inherits."""
    folder = tmp_path_factory.mktemp("chain")
    inner = dylib(folder / "libb.1.dylib", install_name="@rpath/libb.1.dylib", minimum="12.3")
    outer = dylib(folder / "liba.dylib", install_name="@rpath/liba.dylib", needs=[inner])
    module = extension(folder / "_C.so", outer, rpaths=["@loader_path/lib/sub"])
    files = {"_C.so": module, "lib/sub/liba.dylib": outer, "lib/sub/libb.1.dylib": inner}
    return package(folder, files)


def test_the_tag_follows_the_newest_slice(chain):
    assert codes(chain, status=1) == [("error", "tag-not-earned", "demo/lib/sub/libb.1.dylib")]
    retagged = rewrite("retag", chain).wheel
    assert retagged.name.endswith("macosx_12_0_arm64.whl")
    assert codes(retagged) == [("warning", "macos-minor-version", "demo/lib/sub/libb.1.dylib")]
    for tag, instead in (
        ("macosx_12_3_arm64", "macosx_12_0_arm64"),
        ("macosx_10_9_arm64", "macosx_11_0_arm64"),
    ):
        assert f"they do is {instead}" in rewrite("retag", chain, "--plat", tag, status=2).stderr


@pytest.mark.parametrize(
    ("releases", "tags"),
    [
        ({"arm64": (11, 0), "x86_64": (10, 9)}, ("macosx_10_9_universal2",)),
        ({"arm64": (13, 3), "x86_64": (13, 0)}, ("macosx_13_0_universal2",)),
        ({"arm64": (12, 0), "x86_64": (10, 15)}, ("macosx_10_15_x86_64", "macosx_12_0_arm64")),
        ({"i386": (10, 6), "x86_64": (10, 6)}, ("macosx_10_6_intel",)),
    ],
)
def test_architectures_share_a_tag_only_where_that_promises_no_more(releases, tags):
    assert format_tags(releases) == tags


def test_inspect_says_where_each_library_comes_from(chain):
    report = felloe("inspect", chain, "--json").json
    assert report["tag_earned"] == "macosx_12_0_arm64"
    assert report["held_back_by"] == ["demo/lib/sub/libb.1.dylib: it needs macOS 12.3 on arm64"]
    sources = {
        each["name"]: each["source"] for binary in report["binaries"] for each in binary["dependencies"]
    }
    assert sources == {"@rpath/liba.dylib": "wheel", "@rpath/libb.1.dylib": "inherited", SYSTEM: "system"}
    assert "libb.1.dylib" in felloe("inspect", chain.parent / "liba.dylib").stdout


def test_relocate_follows_the_libraries_that_it_moves(chain, tmp_path):
    flags = ["--flatten", "demo/lib", "--unversion", "*.dylib", "--set-rpath", "_C.so=$ORIGIN/lib"]
    outcome = rewrite("relocate", chain, *flags)
    assert names(outcome.wheel) == ["demo/_C.so", "demo/lib/liba.dylib", "demo/lib/libb.dylib"]
    assert outcome.stderr == ""
    site = unpack(outcome.wheel, tmp_path)
    assert_loadable(site)
    assert commands(site / "demo/_C.so")["rpaths"] == ["@loader_path/lib"]
    leading_out = ["--replace-needed", "@rpath/liba.dylib=/opt/liba.dylib"]
    assert "[library-off-path] demo/_C.so" in rewrite("relocate", chain, *leading_out, status=1).stderr
    replaced = rewrite("relocate", chain, *leading_out, "--ignore", "library-off-path")
    assert commands(unpack(replaced.wheel, tmp_path) / "demo/_C.so")["needed"][0] == "/opt/liba.dylib"


def test_a_loaded_library_answers_only_to_its_install_name(tmp_path):
    library = dylib(tmp_path / "liba.dylib", install_name="/build/liba.dylib")
    module = extension(tmp_path / "_C.so", library)
    files = {
        "__init__.py": "import ctypes; ctypes.CDLL('liba.dylib')",
        "_C.so": module,
        "liba.dylib": library,
    }
    assert codes(package(tmp_path, files)) == [("warning", "library-off-path", "demo/_C.so")]
    dylib(library, install_name="/other/liba.dylib")
    assert codes(package(tmp_path, files), status=1) == [("error", "library-off-path", "demo/_C.so")]


def test_two_libraries_with_one_install_name(tmp_path):
    first = dylib(tmp_path / "1/liba.dylib", install_name="@rpath/liba.dylib")
    second = dylib(tmp_path / "2/liba.dylib", install_name="@rpath/liba.dylib", source="int a(void), b;")
    module = extension(tmp_path / "_C.so", first, rpaths=["@loader_path/1"])
    wheel = package(tmp_path, {"_C.so": module, "1/liba.dylib": first, "2/liba.dylib": second})
    assert codes(wheel) == [("warning", "install-name-collision", "demo/_C.so")]


def test_a_module_that_links_python_or_lacks_an_architecture(tmp_path):
    python = "/Library/Frameworks/Python.framework/Versions/3.11/Python"
    module = extension(tmp_path / "_C.so", flags=[macos.stub(tmp_path / "p.tbd", python, "PyModuleDef_Init")])
    assert codes(package(tmp_path, {"_C.so": module})) == [("warning", "needs-libpython", "demo/_C.so")]
    universal = package(tmp_path, {"_C.so": module}, tag="cp311-cp311-macosx_11_0_universal2")
    assert ("error", "wrong-architecture", "demo/_C.so") in codes(universal, status=1)


def test_damaged_files_and_files_for_another_system(tmp_path):
    whole = extension(tmp_path / "_C.so").read_bytes()
    assert codes(package(tmp_path, {"_C.so": whole[:5000]}), status=1) == [
        ("error", "binary-malformed", "demo/_C.so")
    ]
    for_ios = whole.replace(b"\x32\0\0\0\x20\0\0\0\x01", b"\x32\0\0\0\x20\0\0\0\x02")
    assert "is built for iOS" in felloe("verify", package(tmp_path, {"_C.so": for_ios}), status=1).stdout
    # A Linux wheel may carry Mach-O files and Java classes as data.
    files = {"tool.dylib": whole[:5000], "A.class": b"\xca\xfe\xba\xbe\0\0\0\x34" + bytes(40)}
    assert codes(package(tmp_path, files, tag="py3-none-linux_x86_64")) == [
        ("note", "not-checked", "demo/tool.dylib")
    ]


def test_symbols_are_bound_slice_by_slice_and_through_reexports(tmp_path):
    options = {"architectures": UNIVERSAL}
    inner = dylib(tmp_path / "libb.dylib", install_name="@loader_path/libb.dylib", **options)
    link = macos.stub(tmp_path / "a.tbd", "@loader_path/liba.dylib", "a", "b")
    source = "int a(void), b(void), flat(void); int call(void) { return a() + b() + flat(); }"
    module = extension(tmp_path / "_C.so", source=source, flags=[link], **options)

    def wheel(source):
        outer = dylib(tmp_path / "liba.dylib", source=source, flags=["-reexport_library", inner], **options)
        files = {"_C.so": module, "liba.dylib": outer, "libb.dylib": inner}
        return package(tmp_path, files, tag="cp311-cp311-macosx_11_0_universal2")

    def missing(wheel):
        return " ".join(message for _, code, _, message in findings(wheel) if code.startswith("symbol"))

    assert missing(wheel("int a(void) { return 1; } int flat(void) { return 1; }")) == ""
    assert "flat" in missing(wheel("int a(void) { return 1; }"))
    one_sided = "int flat(void) { return 1; }\n#ifdef __arm64__\nint a(void) { return 1; }\n#endif\n"
    assert "liba.dylib" in missing(wheel(one_sided))


@pytest.mark.parametrize(
    "published",
    [
        ("pillow==13.0.0", "macosx_10_10_x86_64"),
        pytest.param(("numpy==2.4.6", "macosx_14_0_arm64"), marks=pytest.mark.full),
        pytest.param(("scikit-learn==1.9.1", "macosx_12_0_arm64"), marks=pytest.mark.full),
        pytest.param(("torch==2.14.1", "macosx_14_0_arm64"), marks=pytest.mark.full),
    ],
)
def test_published_wheels_pass(published):
    assert [found for found in findings(published_wheel(*published)) if found[0] == "error"] == []


@pytest.mark.full
def test_a_published_universal_wheel_that_promises_too_much():
    wheel = published_wheel("cryptography==48.0.1", "macosx_10_9_universal2")
    ((_, code, _, message),) = findings(wheel, status=1)
    assert code == "tag-not-earned" and "it needs macOS 10.13 on x86_64" in message
