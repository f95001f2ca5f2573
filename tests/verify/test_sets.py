"""Wheels together: requirements, clashes, `--with`, optional libraries and `--ignore`."""

import pytest

from felloe.archive.member import Member
from felloe.errors import SettingsError
from support.commands import felloe
from support.native import library, opener_source
from support.sdks import wheel_needing
from support.verifying import extension, load_error, verdicts, verified
from support.wheels import make_wheel


def pure(folder, name, version="1.0", *requires, tag="py3-none-any"):
    return make_wheel(folder, {}, name=name, version=version, requires=requires, tag=tag)


@pytest.mark.parametrize(
    ("requirement", "holds"),
    [
        ("pjrt==0.10.2", False),
        ("PJRT>=0.12", True),
        ("pjrt==0.12.1", True),
        ("pjrt==0.10.2; sys_platform == 'win32'", True),
        ("pjrt==0.10.2; python_version < '3.11'", True),
        ("pjrt==0.10.2; python_version == '3.11'", False),
        ("pjrt==0.10.2; python_full_version >= '3.11.1'", False),
        ("pjrt==0.10.2; python_full_version < '3.11.1'", True),
        ("pjrt==0.10.2; python_version == '3.11' or extra == 'old'", False),
        ("pjrt==0.10.2; extra == 'old'", True),
        ("meta[old]", False),
        ("meta[new]", True),
    ],
)
def test_the_wheels_of_a_set_meet_each_others_pins(tmp_path, requirement, holds):
    wheels = [
        pure(tmp_path, "plugin", "1.0", requirement, tag="cp311-cp311-linux_x86_64"),
        pure(tmp_path, "meta", "1.0", "pjrt<0.11; extra == 'old'", "pjrt>0.11; extra == 'new'"),
        pure(tmp_path, "pjrt", "0.12.1+cu130"),
    ]
    assert verdicts(*wheels) == ([] if holds else [("error", "requirement-conflict")])


def test_a_marker_on_the_patch_release_is_read_one_way_with_and_without_the_wheel(tmp_path):
    cublas = library(tmp_path / "libcublas.so.13")
    requires = ["nvidia-cublas; python_full_version >= '3.11.1'"]
    wheel = wheel_needing(tmp_path, cublas, rpath="$ORIGIN/../nvidia", requires=requires)
    given = make_wheel(tmp_path, {"nvidia/libcublas.so.13": cublas}, name="nvidia_cublas", version="13.0")
    for findings in (verified(wheel), verified(wheel, with_=[given])):
        assert [finding.code for finding in findings] == ["requirement-missing"]
        assert "not on every Python" in findings[0].message


def test_a_conflict_on_cpython_is_not_excused_by_pypy(tmp_path):
    pinning = pure(tmp_path, "a", "1.0", "b==2; implementation_name == 'cpython'")
    assert verdicts(pinning, pure(tmp_path, "b")) == [("error", "requirement-conflict")]


def test_a_pin_counts_if_either_side_is_judged(tmp_path):
    pinning, pinned, other = pure(tmp_path, "a", "1.0", "b==2"), pure(tmp_path, "b"), pure(tmp_path, "c")
    assert verdicts(pinning, with_=[pinned]) == verdicts(pinned, with_=[pinning]) != []
    assert verified(other, with_=[pinning, pinned]) == []


@pytest.mark.parametrize(
    ("requires", "expected"),
    [
        ([], "error"),
        (["numpy"], "error"),
        (["sdk"], None),
        (["meta"], None),
        (["sdk; extra == 'gpu'"], "error"),
    ],
)
def test_a_wheel_requires_the_sibling_whose_library_it_loads(tmp_path, requires, expected):
    x = library(tmp_path / "libx.so")
    wheel = wheel_needing(tmp_path, x, rpath="$ORIGIN/../sdk", requires=requires)
    others = make_wheel(tmp_path, {"sdk/libx.so": x}, name="sdk"), pure(tmp_path, "meta", "1.0", "sdk")
    found = [(expected, "requirement-missing")] if expected else []
    assert verdicts(wheel, *others) == verdicts(wheel, with_=others) == found


@pytest.mark.parametrize(
    ("name", "requirement", "rpath", "supplies"),
    [
        ("libprotobuf.so.32", "protobuf", None, False),
        ("libcublas.so.13", "nvidia-ml-py", None, False),
        ("libcublas.so.11", "nvidia-ml-py", None, False),
        ("libcublas.so.13", "nvidia-cublas-cu12", None, False),
        ("libcublas.so.11", "nvidia-cublas-cu12", None, False),
        ("libcublas.so.13", "nvidia-cublas<13", None, False),
        ("libcublas.so.13", "nvidia-cufft", None, False),
        ("libcublas.so.13", "cuda-toolkit[cublas]==12.*", None, False),
        ("libcudart.so.11.0", "nvidia-cuda-runtime-cu11", None, True),
        ("libcublas.so.12", "nvidia-cublas-cu12", None, True),
        ("libcublas.so.13", "nvidia-cublas>=13", None, True),
        ("libcublas.so.13", "cuda-toolkit[cublas]==13.*", None, True),
        ("libarrow.so.2700", "pyarrow", "$ORIGIN/../pyarrow", True),
        ("libx.so", "acme-sdk", "$ORIGIN/../_acme_sdk/lib", True),
        ("libx.so", "acme-tools", "$ORIGIN/../acme_sdk/lib", False),
    ],
)
def test_a_requirement_supplies_a_library_only_by_evidence(tmp_path, name, requirement, rpath, supplies):
    wheel = wheel_needing(tmp_path, library(tmp_path / name), rpath=rpath, requires=[requirement])
    assert verdicts(wheel) == [
        ("note", "library-from-requirement") if supplies else ("error", "library-missing")
    ]


@pytest.mark.parametrize(
    ("second", "expected"),
    [
        ("int f(void) { return 1; }", []),
        ("int f(void) { return 2; }", [("warning", "library-clash")]),
        ("int g(void) { return 1; }", [("error", "library-clash")]),
    ],
)
def test_two_libraries_under_one_name(tmp_path, second, expected):
    files = {}
    for folder, source in (("a", "int f(void) { return 1; }"), ("b", second)):
        copy = files[f"demo/{folder}/libu.so"] = tmp_path / folder / "libu.so"
        copy.parent.mkdir()
        library(tmp_path / "libu.so", source=source).rename(copy)
        calls = f"int {source[4]}(void); int entry(void) {{ return {source[4]}(); }}"
        files[f"demo/{folder}/_e.so"] = library(
            copy.with_name("_e.so"), source=calls, needs=[copy], runpath="$ORIGIN"
        )
    assert verdicts(make_wheel(tmp_path, files)) == expected
    assert bool(load_error(tmp_path / "a/_e.so", tmp_path / "b/_e.so")) == ("g(" in second)


def test_two_wheels_that_install_one_path(tmp_path):
    def holding(name, value):
        files = {"sdk/libx.so": library(tmp_path / "libx.so", value=value), "sdk/__init__.py": f"# {name}"}
        return make_wheel(tmp_path, files, name=name)

    assert verified(holding("one", 1), holding("two", 1)) == []
    (found,) = verified(holding("one", 1), holding("two", 2))
    assert (found.severity, found.code, found.path) == ("error", "file-clash", "one:sdk/libx.so")


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """An extension, and a folder with a torch that has faults of its own and the runtime that it loads."""
    folder = tmp_path_factory.mktemp("stack")
    runtime, gone = library(folder / "libcudart.so.13"), library(folder / "libgone.so")
    c10 = library(folder / "libc10.so", needs=[runtime], rpath="$ORIGIN/../../nvidia/lib:/build")
    files = {"torch/lib/libc10.so": c10, "torch/lib/_other.so": library(folder / "_other.so", needs=[gone])}
    make_wheel(folder / "deps", files, name="torch", requires=["nvidia-cuda-runtime"])
    make_wheel(folder / "deps", {"nvidia/lib/libcudart.so.13": runtime}, name="nvidia_cuda_runtime")
    make_wheel(folder / "deps", {}, name="torch", tag="py3-none-win_amd64")
    return wheel_needing(folder, c10, runtime, requires=["torch"]), folder / "deps"


def test_context_is_used_and_not_judged(stack):
    wheel, deps = stack
    assert "passed: no findings" in felloe("verify", wheel, "--with", deps, "--strict").stdout
    assert ("error", "library-missing") in verdicts(wheel, *deps.glob("*linux*"))


def test_what_a_given_torch_requires_is_expected_too(stack):
    wheel, deps = stack
    (found,) = verified(wheel, with_=deps.glob("torch*linux*"))
    assert found.severity == "note" and "libcudart.so.13, expected from nvidia-cuda-runtime" in found.message


def test_only_the_libraries_that_are_used_are_read(stack, monkeypatch):
    wheel, deps = stack
    checked, check = [], Member.check
    monkeypatch.setattr(Member, "check", lambda self, *more: checked.append(self.name) or check(self, *more))
    verified(wheel, with_=[deps])
    assert "torch/lib/libc10.so" in checked and "torch/lib/_other.so" not in checked


def test_context_is_read_further_until_a_symbol_is_found(tmp_path):
    deep = library(tmp_path / "libdeep.so")
    front = library(tmp_path / "libfront.so", needs=[deep], runpath="$ORIGIN")
    sdk = make_wheel(tmp_path, {"sdk/libdeep.so": deep, "sdk/libfront.so": front}, name="sdk")
    source = "int deep(void); int ext(void) { return deep(); }"
    built = library(tmp_path / "ext.so", source=source, needs=[front], runpath="$ORIGIN/../sdk")
    assert verified(make_wheel(tmp_path, {"demo/ext.so": built}, requires=["sdk"]), with_=[sdk]) == []


def test_context_that_cannot_be_used_is_refused(tmp_path, stack):
    wheel, deps = stack
    with pytest.raises(SettingsError, match="there is no wheel there"):
        verified(wheel, with_=[tmp_path])
    with pytest.raises(SettingsError, match="cannot be installed beside"):
        verified(wheel, with_=deps.glob("*win*"))
    with pytest.raises(SettingsError, match="gives both"):
        verified(wheel, with_=[deps, pure(tmp_path, "torch", "2.0")])


def test_builds_for_several_pythons_each_get_the_wheels_that_they_share(tmp_path):
    x = library(tmp_path / "libx.so")
    options = {"rpath": "$ORIGIN/../sdk", "requires": ["sdk"]}
    builds = [
        wheel_needing(tmp_path, x, tag=f"{cp}-{cp}-linux_x86_64", **options) for cp in ("cp311", "cp312")
    ]
    assert verified(*builds, make_wheel(tmp_path, {"sdk/libx.so": x}, name="sdk")) == []


def test_the_clean_room_installs_the_context(tmp_path):
    wheel = make_wheel(tmp_path, {"demo.py": "from helper import answer"}, requires=["helper"])
    helper = make_wheel(tmp_path / "deps", {"helper.py": "answer = 42"}, name="helper")
    assert (
        "| 42"
        in felloe("verify", wheel, "--with", helper, "--import", "demo", "--run", "print(demo.answer)").stdout
    )


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """A sound module, a sound library, and one that needs MPI."""
    folder = tmp_path_factory.mktemp("parts")
    mpi = library(folder / "libmpi.so.40")
    return (
        extension(folder / "_e.so"),
        library(folder / "libsound.so", source="int work(void) { return 1; }"),
        library(folder / "libneedy.so", source="int work(void) { return 1; }", needs=[mpi], soname=False),
    )


LOAD = "ctypes.CDLL(__path__[0] + '/libneedy.so')"


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("", "note"),
        (LOAD, "error"),
        (f"def load():\n    {LOAD}\nload()", "error"),
        (f"class Library:\n    def __init__(self):\n        {LOAD}\nshared = Library()", "error"),
        (f"try:\n    {LOAD}\nexcept OSError as error:\n    raise ImportError from error", "error"),
        ("def load(name):\n    ctypes.CDLL(f'lib{name}.so')\nload('needy')", "error"),
        (f"try:\n    {LOAD}\nexcept OSError:\n    pass", "warning"),
        (f"def use_mpi():\n    {LOAD}", "warning"),
    ],
)
def test_a_library_is_optional_unless_an_import_needs_it(tmp_path, parts, code, expected):
    module, _, needy = parts
    files = {"demo/__init__.py": f"import ctypes\n{code}\n", "demo/_e.so": module, "demo/libneedy.so": needy}
    assert verdicts(make_wheel(tmp_path, files)) == [(expected, "library-missing")]


def test_a_wheel_of_libraries_is_there_for_them_but_for_their_plug_ins(tmp_path, parts):
    needy = parts[2]
    files = {"demo/libother.so": library(tmp_path / "libother.so"), "demo/transport_mpi.so.3": needy}
    assert verdicts(make_wheel(tmp_path, files)) == [("error", "library-missing")]
    for spelled in ("transport_mpi.so.3", "transport_%s.so.%d"):
        files["demo/libhost.so"] = library(tmp_path / "libhost.so", source=opener_source("host", spelled))
        (found,) = verified(make_wheel(tmp_path, files))
        assert found.severity == "note" and "plug-in" in found.message and "libmpi.so.40" in found.message


def test_an_sdks_library_that_is_opened_by_name_and_that_nothing_brings(tmp_path):
    source = opener_source("blas", "libcublas.so.12") + "\n" + opener_source("driver", "libcuda.so.1")
    files = {"demo/_e.so": library(tmp_path / "_e.so", source=source)}
    (found,) = verified(make_wheel(tmp_path, files))
    assert (found.severity, found.code) == (
        "note",
        "opens-unbundled",
    ) and "libcublas.so.12 by" in found.message
    wheel = make_wheel(tmp_path, files, requires=["nvidia-cublas-cu12"])
    assert verified(wheel) == []
    assert "demo/_e.so: libcublas.so.12, libcuda.so.1\n" in felloe("inspect", wheel).stdout


def test_one_working_variant_is_enough(tmp_path, parts):
    _, sound, needy = parts
    variants = {"demo/libk_cuda12.so": needy, "demo/libk_rocm7.so": needy}
    (found,) = verified(make_wheel(tmp_path, variants | {"demo/libk_cpu.so": sound}))
    assert (found.severity, found.files) == ("note", tuple(variants)) and "variants" in found.message
    assert verdicts(make_wheel(tmp_path, variants)) == [("warning", "library-missing")]
    unrelated = {"demo/libk_cuda12.so": needy, "demo/libk_io.so": library(tmp_path / "libk_io.so")}
    assert verdicts(make_wheel(tmp_path, unrelated)) == [("error", "library-missing")]


def test_one_cause_is_one_finding_and_each_file_can_be_set_aside(tmp_path, parts):
    wheel = make_wheel(
        tmp_path, dict(zip(["demo/_a.so", "demo/_b.so", "demo/_c.so"], [parts[2]] * 3, strict=True))
    )
    paths = ("demo/_a.so", "demo/_b.so", "demo/_c.so")
    (found,) = verified(wheel)
    assert (found.code, found.path, found.files) == ("library-missing", paths[0], paths)
    (found,) = verified(wheel, ignore=["library-missing:_a.so"])
    assert found.files == paths[1:]
    found = verified(wheel, optional=["demo/_[ab].so"])
    assert [(each.severity, each.files or each.path) for each in found] == [
        ("error", paths[2]),
        ("note", paths[:2]),
    ]


def test_settings_come_from_pyproject_and_unused_entries_are_reported(tmp_path, parts):
    wheel = make_wheel(tmp_path, {"demo/_a.so": parts[2]})
    table = '[tool.felloe.verify]\noptional = ["_a.so", "libtypo*"]\nignore = ["library-missing:typo.so"]\n'
    (tmp_path / "pyproject.toml").write_text(table)
    found = felloe("verify", wheel, "--json", cwd=tmp_path).json["findings"]
    assert [each["message"] for each in found if each["severity"] != "note"] == [
        "--optional libtypo* matched nothing",
        "--ignore library-missing:typo.so matched nothing",
    ]


def test_a_build_for_another_torch_or_sdk_is_one_finding(tmp_path, stack):
    names = ("libc10_cuda.so", "libtorch_cuda.so", "libcudart.so.12")
    wheel = wheel_needing(tmp_path, *(library(tmp_path / name) for name in names), requires=["torch"])
    assert [finding.message.split("\n    ") for finding in verified(wheel, with_=[stack[1]])] == [
        ["it was built for another build of torch; torch 1.0 lacks:", "libc10_cuda.so", "libtorch_cuda.so"],
        [
            "it was built for another release of CUDA than is at hand, and needs:",
            "libcudart.so.12  (nvidia-cuda-runtime 1.0 has libcudart.so.13)",
        ],
    ]


def test_an_extension_that_brings_another_major_version_of_the_sdk(tmp_path, stack):
    old = library(tmp_path / "libcudart.so.12")
    options = {"files": {"demo/libcudart.so.12": old}, "runpath": "$ORIGIN", "requires": ["torch"]}
    wheel = wheel_needing(tmp_path, library(tmp_path / "libc10.so"), old, **options)
    assert verdicts(wheel, with_=[stack[1]]) == [("warning", "build-mismatch")]
