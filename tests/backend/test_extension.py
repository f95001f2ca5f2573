"""Projects with no device: the one that `felloe new --extension` writes, and what their wheels say."""

import re
import shutil
import sys
from email import message_from_bytes

import pytest

from felloe import backend
from support.backends import PROFILE, RELEASE, TORCH, Built, Project, python, readelf, stand_in_sdk
from support.commands import felloe, run
from support.extensions import empty_library, install_record, linkable_gpu_torch, tiny_extension
from support.torch_layouts import cuda_files

CUDA = 'version = "1.2"\nsdk = "cuda"\n'


@pytest.fixture(scope="module")
def scaffold(tmp_path_factory):
    """The CUDA project, built with pip against the installed torch, which is for the CPU."""
    folder = tmp_path_factory.mktemp("extension")
    project = Project(folder / "mon café")
    felloe("new", project.root, "--extension", "fast-ops", "--sdk", "cuda")
    before = project.snapshot()
    pip_wheel = (
        sys.executable,
        "-m",
        "pip",
        "wheel",
        "-v",
        "--no-build-isolation",
        "--no-deps",
        "--no-index",
    )
    env = project.environment | {"CMAKE_ARGS": "-DCMAKE_CXX_FLAGS_RELEASE=-O1"}
    outcome = run(*pip_wheel, "-w", folder / "dist", project.root, env=env)
    assert project.snapshot() == before
    built = Built(next(folder.glob("dist/*.whl")), outcome.stdout + outcome.stderr)
    return project, built, built.unpack()


@pytest.fixture
def extension(tmp_path):
    return tiny_extension(tmp_path / "project", 'version = "1.2"')


@pytest.fixture
def metadata(extension, tmp_path, monkeypatch):
    def prepare(torch=TORCH, **settings):
        out = tmp_path / "metadata"
        shutil.rmtree(out, ignore_errors=True)
        monkeypatch.chdir(extension.root)
        settings["PYTORCH_INSTALL_DIR"] = str(torch.root)
        folder = out / backend.prepare_metadata_for_build_wheel(str(out), settings)
        return message_from_bytes((folder / "METADATA").read_bytes())

    return prepare


@pytest.fixture
def cuda_torch(tmp_path):
    """A torch for CUDA 13.2, with wheels of CUDA beside it that include nvcc."""
    site = tmp_path / "site"
    cuda = cuda_files(site / "nvidia/cu13", "13.2", libraries=())
    for name, version, library in (
        ("nvidia-cuda-runtime", "13.2.51", "libcudart.so.13"),
        ("nvidia-cufft", "12.2.0.37", "libcufft.so.12"),
        ("nvidia-curand", "10.4.2.51", "libcurand.so.10"),
    ):
        install_record(site, name, version, [empty_library(cuda / "lib" / library)])
    return linkable_gpu_torch(site, cuda="13.2")


def test_the_wheel_says_which_torch_it_is_for_and_suits_any_python(scaffold):
    project, built, _ = scaffold
    assert built.path.name.startswith("fast_ops-0.1.0+torch2.10andhigher-py3-none-linux_")
    assert built.metadata.get_all("Requires-Dist") == ["torch>=2.10"]
    assert re.findall(r"warning: (.*)", built.log) == [
        f"torch {TORCH.version} in {TORCH.root} is not a CUDA build, so the GPU kernels are left out"
    ] * built.log.count("warning: ")
    assert "the GPU kernels are left out" in built.log
    assert [name for name in built.members if "autoload" in name or "entry_points" in name] == []
    for path in (project.root.parent, TORCH.root):
        assert [name for name, data in built.members.items() if str(path).encode() in data] == []


def test_the_projects_own_tests_pass(scaffold):
    project, _, site = scaffold
    command = (sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider")
    assert "16 passed, 16 skipped" in run(*command, cwd=project.root, env={"PYTHONPATH": site}).stdout


def test_importing_registers_the_op_and_leaves_the_device_slot_free(scaffold):
    code = """
        import fast_ops, torch
        print(torch.ops.fast_ops.scale_add(torch.ones(2), torch.ones(2), 2).tolist())
        print(torch._C._get_privateuse1_backend_name(), fast_ops.__version__)
    """
    assert python(code, scaffold[2]).stdout == "[3.0, 3.0]\nprivateuseone 0.1.0+torch2.10andhigher\n"


def test_a_torch_that_does_not_fit_is_named_before_any_library_loads(scaffold):
    code = """
        import runpy, torch
        loader = runpy.run_path(sys.path[0] + "/fast_ops/_torch_loader.py")
        built = loader["load_library"].__globals__["BUILD"]
        original = dict(built)
        cuda = {"gpu_sdk": "CUDA", "gpu_sdk_version": "13.0"}
        pinned = {"oldest_torch": None, "torch": ["2.12.0", "2.12.1"]}
        for change in (pinned, {"oldest_torch": (2, 100)}, {"cxx11_abi": False}, cuda):
            built.update(original | change)
            try:
                loader["load_library"]("fast_ops_kernels")
            except ImportError as error:
                print(str(error).partition("\\nhint: ")[0])
        print(hasattr(torch.ops.fast_ops, "scale_add"))
    """
    assert python(code, scaffold[2]).stdout.splitlines() == [
        f"fast_ops was built for torch 2.12.0 or 2.12.1, but this is torch {TORCH.version}",
        f"fast_ops needs torch 2.100 or later, but this is torch {TORCH.version}",
        "fast_ops was built with _GLIBCXX_USE_CXX11_ABI=0, unlike this torch",
        f"fast_ops was built for CUDA 13.0, but torch {TORCH.version} is for the CPU",
        "False",
    ]


def test_modules_anywhere_in_the_wheel_load_before_torch_does(extension, tmp_path):
    extension.replace("CMakeLists.txt", "(_C module.cpp", "(_C DESTINATION . module.cpp")
    extension.write("src/torch_tiny/version.py", "mine = True\n")
    extension.configure('version = "1.2"\n[tool.scikit-build]\nwheel.py-api = "py3"')
    assert "is a module for CPython, but the wheel's tag says" in extension.refusal()

    extension.configure('version = "1.2"\n[tool.scikit-build]\nwheel.py-api = "cp311"')
    extension.replace("module.cpp", "extern", "static_assert(Py_LIMITED_API == 0x030b0000);\nextern")
    built = extension.wheel()
    site = built.unpack()
    (site / "torch").symlink_to(TORCH.root)
    assert "-cp311-abi3-" in built.path.name
    assert "libtorch_python" not in readelf(site / "_C.abi3.so", "--dynamic")
    assert built.members["torch_tiny/version.py"] == b"mine = True\n"
    assert python("import _C; print(_C.answer(), 'torch' in sys.modules)", site).stdout == "42 False\n"


@pytest.mark.parametrize(
    ("settings", "switches", "version"),
    [
        ('version = "{torch}"', {}, f"{RELEASE}+torch{RELEASE}"),
        ('version = "1.2"', {}, f"1.2+torch{RELEASE}"),
        ('version = "1.2+{built-for}.g{commit}"', {"PACKAGE_COMMITID": "abc"}, f"1.2+torch{RELEASE}.gabc"),
        ('version = "1.2"', {"FIX_VERSION": "1"}, "1.2"),
        ('version = "1.2"\nsdk = "widget.toml"', {}, f"1.2+widget3.1torch{RELEASE}"),
    ],
)
def test_the_label(extension, metadata, tmp_path, monkeypatch, settings, switches, version):
    monkeypatch.setenv("WIDGET_HOME", str(stand_in_sdk(tmp_path / "widget")))
    extension.write("widget.toml", PROFILE)
    extension.configure(settings)
    assert metadata(**switches)["Version"] == version


REGEX = """[[tool.dynamic-metadata]]
provider = "scikit_build_core.metadata.regex"
field = "version"
input = "about.py"
"""
OURS = "[[tool.dynamic-metadata]]\n"


@pytest.mark.parametrize(
    ("theirs", "settings", "switches", "version"),
    [
        ("1.7.0", "", {}, f"1.7.0+torch{RELEASE}"),
        ("1.7.0.dev3+gabc1234", "", {}, f"1.7.0.dev3+torch{RELEASE}.gabc1234"),
        ("1.7.0", 'version = "+mine.{built-for}"', {}, f"1.7.0+mine.torch{RELEASE}"),
        ("1.7.0", "", {"FIX_VERSION": "1"}, "1.7.0"),
    ],
)
def test_another_providers_version_gets_the_label(extension, metadata, theirs, settings, switches, version):
    extension.write("about.py", f'__version__ = "{theirs}"\n')
    extension.configure(settings)
    extension.replace("pyproject.toml", OURS, REGEX + OURS)
    assert metadata(**switches)["Version"] == version


def test_a_later_provider_has_the_last_word_in_version_py_too(extension):
    extension.write("about.py", '__version__ = "1.7.0"\n')
    extension.configure(REGEX)
    built = extension.wheel()
    assert built.metadata["Version"] == "1.7.0"
    assert re.search(rb"__version__ = .1\.7\.0.\n", built.members["torch_tiny/version.py"])


def test_an_extension_has_exactly_one_source_of_its_version(extension, metadata):
    extension.configure("")
    with pytest.raises(SystemExit, match="nothing gives the extension's version"):
        metadata()
    extension.write("about.py", '__version__ = "1.7.0"\n')
    extension.configure('version = "1.2"')
    extension.replace("pyproject.toml", OURS, REGEX + OURS)
    with pytest.raises(SystemExit, match="keep one of them"):
        metadata()


def test_the_wheels_that_hold_the_linked_libraries_are_required(extension, metadata, cuda_torch):
    extension.configure(CUDA + 'sdk-libraries = ["cufft"]')
    found = metadata(cuda_torch)
    assert found["Version"] == f"1.2+cu132torch{RELEASE}"
    assert found.get_all("Requires-Dist") == [
        f"torch=={RELEASE}",
        "nvidia-cuda-runtime<14,>=13.2",
        "nvidia-cufft<13,>=12.2",
    ]
    found = metadata(cuda_torch, USE_GPU="0")
    assert (found["Version"], found.get_all("Requires-Dist")) == (
        f"1.2+torch{RELEASE}",
        [f"torch=={RELEASE}"],
    )


@pytest.mark.parametrize(
    ("settings", "switches", "expected"),
    [
        ('sdk-libraries = ["cufftt"]', {}, "did you mean 'cufft'?"),
        ('gpu = ["gfx942"]', {}, "lists no target that CUDA compiles for"),
        ('gpu = ["Instinct MI300X"]', {}, "lists no target that CUDA compiles for"),
        ('gpu = ["RTX 6000"]', {}, "is the name of several GPUs"),
        ('gpu = ["sm_nine"]', {}, "sm_nine"),
        ("", {"TORCH_CUDA_ARCH_LIST": "nine"}, "TORCH_CUDA_ARCH_LIST holds 'nine'"),
        ('sdk-path = "../old"', {}, f"is version 12.8, but torch {RELEASE} was built with 13.2"),
        ('sdk-path = "../bare"', {}, "has no nvcc\nhint: correct sdk-path, or remove it and put `felloe run"),
        ('requires-sdk = "<13"', {}, "needs CUDA <13, but found 13.2"),
        ("features.USE_GPU = true", {}, "is a built-in switch"),
        ("", {"USE_GPU": "1", "PYTORCH_INSTALL_DIR": str(TORCH.root)}, "USE_GPU is on, but torch"),
    ],
)
def test_mistakes_are_named_before_cmake_runs(
    extension, cuda_torch, tmp_path, monkeypatch, settings, switches, expected
):
    cuda_files(tmp_path / "old", "12.8")
    cuda_files(tmp_path / "bare", "13.2", nvcc=None)
    if "gpu = " not in settings:
        settings += '\ngpu = ["sm_90"]'
    extension.configure(CUDA + settings)
    monkeypatch.chdir(extension.root)
    monkeypatch.setenv("FELLOE_CACHE_DIR", str(tmp_path / "cache"))
    with pytest.raises(SystemExit) as raised:
        backend.build_wheel(str(tmp_path / "out"), {"PYTORCH_INSTALL_DIR": str(cuda_torch.root)} | switches)
    assert expected in raised.value.code
    assert "\nhint: " in raised.value.code
    assert not list(tmp_path.rglob("CMakeCache.txt"))
