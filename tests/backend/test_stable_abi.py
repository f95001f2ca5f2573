"""Projects on torch's stable ABI, their sdists, and the CMake functions that a setup.py needs."""

import sys

import pytest

from felloe import backend
from felloe.backend import new_project
from support.backends import RELEASE, TORCH, Project, call_library, python
from support.commands import run, unpack_tar
from support.cuda_torch import torch_environment
from support.extensions import CMAKE, linkable_gpu_torch, tiny_extension
from support.verifying import SUFFIX

STABLE = 'version = "1.2"\nstable-abi = "2.11"\n'
ANSWER = 'extern "C" long answer() { return %s; }\n'


@pytest.fixture
def project(tmp_path):
    project = tiny_extension(tmp_path / "project", STABLE)
    project.write("CMakeLists.txt", CMAKE + "felloe_add_library(tiny core.cpp)\n")
    return project


def test_the_key_sets_the_macro_the_requirement_and_the_label(project):
    project.configure(
        STABLE + 'requires-torch = ">=2.5,<3"\ndefine-macros = { SEVEN = 7, ON = true, OFF = false }'
    )
    check = "static_assert(TORCH_TARGET_VERSION == 0x020b000000000000 && ON);\n#ifdef OFF\n#error\n#endif\n"
    project.write("core.cpp", check + ANSWER % "SEVEN")
    built = project.wheel()
    assert built.metadata["Version"] == "1.2+torch2.11andhigher"
    assert built.metadata.get_all("Requires-Dist") == ["torch<3,>=2.11"]
    assert call_library(built.unpack() / "torch_tiny/lib/libtiny.so").stdout == "7\n"


def test_the_macro_as_a_number_and_a_later_floor_of_the_projects_own(project):
    settings = 'requires-torch = ">=2.12"\ndefine-macros = { TORCH_TARGET_VERSION = 0x020b000000000000 }'
    project.configure(f'version = "1.2"\n{settings}')
    project.write("core.cpp", ANSWER % "7")
    assert project.wheel().metadata["Version"] == "1.2+torch2.12andhigher"


def test_what_the_release_lacks_fails_the_build_by_name(project):
    declared = """
        namespace c10::detail { void torchCheckFail(const char*, const char*, unsigned, const char*); }
        extern "C" int torch_tag_core(), torch_dtype_float8_e8m0fnu();
        void fail() { c10::detail::torchCheckFail("", "", 0, ""); }
    """
    project.write("core.cpp", declared + ANSWER % "torch_tag_core() + torch_dtype_float8_e8m0fnu()")
    log = project.refusal()
    assert "promises torch's stable ABI of 2.11, and uses:" in log
    assert "c10::detail::torchCheckFail(" in log and "torch_tag_core  (new in 2.12, in libtiny.so)" in log
    assert "e8m0fnu" not in log.partition("and uses:")[2]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("stable-abi = 2.10", "is a number, which cannot tell 2.1 from 2.10"),
        *(
            (f'stable-abi = "{text}"', "no release of torch's stable ABI")
            for text in ("2.8", "", "2", ">=2.11")
        ),
        ('stable-abi = "2.11.1"', "with two numbers"),
        ('stable-abi = "2.99"', f"which torch {TORCH.version} in"),
        ('stable-abi = "2.11"\npin-torch-label = true', "beside pin-torch-label"),
        (
            'stable-abi = "2.11"\ndefine-macros = ["TORCH_TARGET_VERSION=0x020a000000000000"]',
            "sets TORCH_TARGET",
        ),
        ('define-macros = ["-DX=1"]', "without -D"),
        ('define-macros = ["X=1\\n#error"]', "on one line"),
    ],
)
def test_a_bad_setting_is_named_before_any_work(project, tmp_path, monkeypatch, settings, expected):
    project.configure(f'version = "1"\n{settings}')
    monkeypatch.chdir(project.root)
    with pytest.raises(SystemExit, match="hint: ") as raised:
        backend.prepare_metadata_for_build_wheel(str(tmp_path))
    assert expected in raised.value.code


@pytest.mark.parametrize(
    ("settings", "in_sdist", "in_wheel"),
    [
        ('version = "1.2"', "torch", "torch<=2.12.1,>=2.12.0"),
        (
            'version = "1.2+{built-for}.x"\nrequires-torch = ">=2.12.1"',
            "torch>=2.12.1",
            "torch<=2.12.1,>=2.12.1",
        ),
        (STABLE, "torch>=2.11", "torch>=2.11"),
    ],
)
def test_an_sdist_has_no_label_and_builds_beside_another_torch(
    project, tmp_path, settings, in_sdist, in_wheel
):
    project.configure(settings)
    sdist = project.hook("build_sdist").path
    assert sdist.name == "torch_tiny-1.2.tar.gz"
    unpack_tar(sdist, tmp_path)
    unpacked = Project(tmp_path / "torch_tiny-1.2")
    assert f"Requires-Dist: {in_sdist}\n" in (unpacked.root / "PKG-INFO").read_text()
    other = linkable_gpu_torch(tmp_path / "site")
    (other.root / "version.py").write_text("__version__ = '2.12.1'\n")
    folder = unpacked.hook("prepare_metadata_for_build_wheel", env={"PYTORCH_INSTALL_DIR": other.root}).path
    metadata = (folder / "METADATA").read_text()
    assert "Version: 1.2\n" in metadata and f"Requires-Dist: {in_wheel}\n" in metadata


def test_modules_may_share_a_name_with_each_other_and_with_a_library(tmp_path):
    project = tiny_extension(tmp_path / "project", 'version = "1"\ndebug-symbols-dir = "../symbols"')
    modules = {
        "torch_tiny.a._C": "felloe_add_extension(_C DESTINATION torch_tiny/a {})",
        "torch_tiny.b._C": "felloe_add_extension(_C DESTINATION torch_tiny/b {})",
        "torch_tiny.c._C": "felloe_add_extension(torch_tiny.c._C {})",
        "_C": "felloe_add_extension(_C DESTINATION . TARGET top {})",
    }
    lines = ["felloe_add_library(_C core.cpp)"]
    for number, line in enumerate(modules.values()):
        project.write(f"{number}.cpp", ANSWER % number)
        lines.append(line.format(f"module.cpp {number}.cpp"))
    lines += [f"target_compile_options({name} PRIVATE -O1)" for name in ("torch_tiny.b._C", "top")]
    project.write("CMakeLists.txt", CMAKE + "\n".join(lines))
    site = project.wheel().unpack()
    (site / "torch").symlink_to(TORCH.root)
    code = f"import importlib; print([importlib.import_module(name).answer() for name in {list(modules)}])"
    assert python(code, site).stdout == "[0, 1, 2, 3]\n"
    assert len(list(tmp_path.glob(f"symbols/*_C{SUFFIX}.debug"))) == 4

    project.write("CMakeLists.txt", CMAKE + "felloe_add_extension(_C module.cpp)\n" * 2)
    assert "the module torch_tiny._C is added twice" in project.refusal()


def _own_tests(interpreter, project, site):
    command = (interpreter, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    return run(*command, cwd=project.root, env={"PYTHONPATH": site}).stdout


@pytest.mark.full
def test_the_cxx_project_passes_its_own_tests(tmp_path):
    project = Project(tmp_path / "project")
    new_project(project.root, extension="myops", cxx_abi=True)
    built = project.wheel()
    assert built.metadata.get_all("Requires-Dist") == [f"torch=={RELEASE}"]
    assert "16 passed" in _own_tests(sys.executable, project, built.unpack())


@pytest.mark.full
def test_one_wheel_runs_on_the_oldest_torch_the_newest_and_one_between(tmp_path):
    project = Project(tmp_path / "project")
    new_project(project.root, extension="myops")
    site = project.wheel().unpack()
    for version in ("2.10.0", "2.14.1", "2.16.0"):
        assert "16 passed" in _own_tests(torch_environment(tmp_path / version, version), project, site)
