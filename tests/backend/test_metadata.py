"""Versions, dependencies and refusals: all that is decided before anything is compiled."""

import codecs
import shutil
from email import message_from_bytes

import pytest

import felloe
from felloe import backend
from felloe.backend.project.switches import Switches
from felloe.cli.dispatch import COMMANDS
from felloe.pytorch import find_torch
from support.backends import PYPROJECT, RELEASE, TORCH, Project, python, tiny_project

SDK = 'sdk = "widget.toml"\n'


@pytest.fixture
def metadata(project, tmp_path, monkeypatch):
    def prepare(**settings):
        out = tmp_path / "metadata"
        shutil.rmtree(out, ignore_errors=True)
        monkeypatch.chdir(project.root)
        folder = out / backend.prepare_metadata_for_build_wheel(str(out), settings)
        message = message_from_bytes((folder / "METADATA").read_bytes())
        message["Entry-Points"] = " ".join((folder / "entry_points.txt").read_text().split())
        return message

    return prepare


@pytest.fixture
def refusal(project, tmp_path, monkeypatch):
    def build(**settings):
        monkeypatch.chdir(project.root)
        monkeypatch.setenv("FELLOE_CACHE_DIR", str(tmp_path / "cache"))
        with pytest.raises(SystemExit) as raised:
            backend.build_wheel(str(tmp_path / "out"), settings)
        assert isinstance(raised.value.__cause__, felloe.Error)
        assert "\nhint: " in raised.value.code
        assert not list(tmp_path.rglob("CMakeCache.txt"))
        assert not (tmp_path / "out").exists()
        return raised.value.code

    return build


def test_with_no_git_and_no_sdk_the_version_is_torchs(metadata):
    found = metadata()
    assert found["Version"] == RELEASE
    assert found.get_all("Requires-Dist") == [f"torch=={RELEASE}"]
    assert found["Entry-Points"] == "[torch.backends] torch_tiny = _torch_tiny_autoload:autoload"


@pytest.mark.parametrize(
    ("variables", "label"),
    [
        ({}, "+3.1.0.20240309"),
        ({"PACKAGE_VERSION": ""}, "+3.1.0.20240309"),
        ({"PACKAGE_VERSION": "9.8-RC1"}, "+9.8.rc1"),
        ({"FIX_VERSION": "1"}, ""),
        ({"FIX_VERSION": "yes", "PACKAGE_VERSION": "9"}, ""),
        ({"FIX_VERSION": "0"}, "+3.1.0.20240309"),
    ],
)
def test_the_label(project, sdk, metadata, monkeypatch, variables, label):
    project.configure(SDK)
    project.commit()
    assert metadata(**variables)["Version"] == RELEASE + label
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert metadata()["Version"] == RELEASE + label


def test_a_template_and_a_summary(project, metadata):
    project.configure("""
        version = "{torch}.post2+tiny{sdk}.g{commit}"
        summary = "Tiny {version} {{beta}} ({commit}, SDK {sdk})"
    """)
    project.replace("pyproject.toml", '"version",', '"version", "description",')
    assert metadata()["Summary"] == f"Tiny {RELEASE}.post2+tiny.g {{beta}} (unknown, SDK unknown)"
    commit = project.commit()[:7]
    assert metadata()["Version"] == f"{RELEASE}.post2+tiny.g{commit}"
    assert metadata(PACKAGE_COMMITID="")["Summary"].endswith(f"({commit}, SDK unknown)")
    assert metadata(PACKAGE_COMMITID="build-7")["Summary"].endswith("(build-7, SDK unknown)")


def test_a_static_version_and_static_dependencies_are_kept(project, metadata):
    project.replace(
        "pyproject.toml", 'dynamic = ["version",', 'version = "1.2"\ndependencies = ["six"]\ndynamic = ['
    )
    found = metadata()
    assert (found["Version"], found.get_all("Requires-Dist")) == ("1.2", ["six", f"torch=={RELEASE}"])


def test_the_pin_can_keep_torchs_label(project, metadata):
    project.configure("pin-torch-label = true")
    assert metadata().get_all("Requires-Dist") == [f"torch=={TORCH.version}"]


def test_only_a_checkout_that_tracks_the_project_gives_it_a_date(project, metadata, tmp_path):
    project.root.rename(tmp_path.with_name(f"{tmp_path.name}-aside"))
    Project(tmp_path).commit()
    tiny_project(project.root)
    assert metadata()["Version"] == RELEASE
    Project(tmp_path).commit()
    assert metadata()["Version"] == f"{RELEASE}+20240309"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_as_editors_save_them(project, metadata, encoding):
    def save(name, text, encoding=encoding):
        project.write(name, text.replace("\n", "\r\n").encode(encoding))

    settings = 'requirements = "requirements.txt"\nsdk-version-file = ".version"\nrequires-sdk = ">=3"\n'
    save("pyproject.toml", PYPROJECT + settings, "utf-8")
    save(".version", "3.4.1\n")
    save("déps/more.txt", "six ; python_version >= '3'\nnumpy>=2\n")
    save(
        "requirements.txt",
        "numpy>=2  # née 2024\n\n--no-index\nattrs==25.1 \\\n  --hash=sha256:00\ntorch>=2\n-r déps/more.txt",
    )
    found = metadata()
    assert found["Version"] == f"{RELEASE}+3.4.1"
    assert found.get_all("Requires-Dist") == [
        *(f"torch=={RELEASE}", "numpy>=2", "attrs==25.1", "torch>=2", 'six; python_version >= "3"')
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
@pytest.mark.parametrize("pattern", ["^RELEASE=(.*)$", r"^RELEASE=([\d.]+)$"])
def test_an_sdks_version_file_as_editors_save_it(project, sdk, encoding, pattern):
    profile = project.write(
        "probe.toml", f"name = 'x'\n[[version]]\nfile = 'VERSION'\npatterns = ['{pattern}']"
    )
    (sdk / "VERSION").write_bytes("RELEASE=3.4.1\r\nNAME=café\r\n".encode(encoding))
    assert felloe.find_sdk(profile, sdk).version() == "3.4.1"


def test_other_commands_may_keep_their_tables_in_the_project(project, metadata):
    project.configure("".join(f"[tool.felloe.{name}]\n" for name in COMMANDS))
    assert metadata()["Version"] == RELEASE


def test_a_byte_order_mark_in_pyproject_is_named(project, refusal):
    project.write("pyproject.toml", codecs.BOM_UTF8 + PYPROJECT.encode())
    assert "starts with a byte order mark" in refusal()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("six\n-e .\n", "line 2: a wheel cannot depend on '-e .'"),
        ("-r requirements.txt", "includes itself"),
        ("-r absent.txt", "correct the -r line"),
        ("torch==2.1.0", f"depends on torch==2.1.0, but is being built against torch {TORCH.version}"),
        (b"caf\xe9", "is not UTF-8"),
    ],
)
def test_bad_requirements(project, refusal, text, expected):
    project.configure('requirements = "requirements.txt"')
    project.write("requirements.txt", text)
    assert expected in refusal()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ('requires-torch = "==2.10.*"', f"needs torch ==2.10.*, but found {TORCH.version} in {TORCH.root}"),
        ('requires-torch = "2.10"', "write a version specifier"),
        (SDK + 'requires-sdk = ">=4"', "needs Widget SDK >=4, but found 3.1.0 in"),
        ('requires-sdk = ">=4"', "states no version"),
        (SDK + 'sdk-libraries = ["wigdet"]', "did you mean 'widget'?"),
        (SDK + 'sdk-path = "nowhere"', "which sdk-path gives for Widget SDK"),
        ('sdk = "rcom"', "did you mean 'rocm'?"),
        ('sdk-path = "."', "has sdk-path but no sdk"),
        ('sdk-version-file = "absent"', "correct sdk-version-file"),
        ("compile_flags = []", "did you mean 'compile-flags'?"),
        ("clang.link-flag = []", "did you mean 'link-flags'?"),
        ('when.USE_CI.bild-dir = "x"', "did you mean 'build-dir'?"),
        ("features.FAST = { defualt = true }", "did you mean 'default'?"),
        ('features."A B" = true', "features"),
        ("features.DEBUG = true", "is a built-in switch"),
        ('compile-flags = "-O2"', "at compile-flags: expected `array`"),
        ('include-dirs = ["absent"]', "which include-dirs lists, is not a folder"),
        ('include-dirs = ["{biuld}/x"]', "did you mean 'build'?"),
        ('version = "{torhc}"', "did you mean 'torch'?"),
        ('version = "{torch}.{date}"', "which is not a version"),
        ('summary = "x"', "add 'description' to the `dynamic` list"),
        ('backend-stubs = "absent.yaml"', "correct backend-stubs"),
        ("[tool.felloe.bundle]\nexlude = []", "did you mean 'exclude'?"),
        ("[tool.felloe.bundel]", "did you mean [tool.felloe.bundle]?"),
        ("[tool.felloe.Verify]", "did you mean [tool.felloe.verify]?"),
        ('[tool.felloe.bundle]\nlocal = "x"', "cannot have local in a build"),
        ('[tool.felloe.bundle]\nlocal = "${UNSET_LABEL:-x}"', "cannot have local in a build"),
        ('[tool.felloe.bundle]\nrecipe = "absent.toml"', "neither a built-in recipe nor a file"),
        ('gpu = ["sm_90"]', "are for an extension with an SDK"),
        ("verify = true\n[tool.felloe.verify]\nstrikt = true", "did you mean 'strict'?"),
        ("format = 2", "reads up to format 1"),
        (
            'generate = [{ command = ["x"], inputs = [], outputs = ["../core.cpp"] }]',
            "inside the generated folder",
        ),
        ('generate = [{ command = ["x"], inputs = ["*.yml"], outputs = ["x"] }]', "matches no file"),
        ('generate = [{ command = ["no such"], inputs = [], outputs = ["x"] }]', "cannot run the generator"),
        ('generate = [{ command = ["false"], inputs = [], outputs = ["x"] }]', "failed with status 1"),
        ('generate = [{ command = ["true"], inputs = [], outputs = ["x.h"] }]', "wrote no x.h"),
    ],
)
def test_bad_settings(project, sdk, refusal, settings, expected):
    project.configure(settings)
    assert expected in refusal()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("felloe.backend]", "felloe.bakend]", "did you mean [tool.felloe.backend]?"),
        ("felloe.backend]", "other]", "has no [tool.felloe.backend] table"),
        ('device = "tiny"', 'backend-stubs = "ops.yaml"', "has backend-stubs but no device"),
        ('"tiny"', '"tiny2"', "cannot name a device"),
        ('"tiny"', "“tiny”", "is not valid TOML"),
        ('module = "felloe.backend"', 'module = "other"', "[[tool.dynamic-metadata]]"),
        (', "entry-points"', "", "add 'entry-points' to the `dynamic` list"),
        ('name = "torch-tiny"', "", "does not name the project"),
    ],
)
def test_bad_pyproject(project, refusal, old, new, expected):
    project.replace("pyproject.toml", old, new)
    assert expected in refusal()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"DEBUG": "2"}, "DEBUG is '2', which is neither on nor off"),
        ({"use-coverage": "maybe"}, "USE_COVERAGE is 'maybe'"),
        ({"FAST": "enabled"}, "FAST is 'enabled'"),
        ({"USE_CI": "t"}, "USE_CI is 't'"),
        ({"FETCH_DEPS": "please"}, "FETCH_DEPS is 'please'"),
        ({"DEBUG": "1", "REL_WITH_DEB_INFO": "1"}, "both on"),
        ({"SANITIZER": "adress"}, "use 'address' or 'thread'"),
        ({"SANITISER": "address"}, "did you mean 'SANITIZER'?"),
        ({"MAX_JOBS": "0"}, "MAX_JOBS is '0'"),
        ({"CPU_COUNT": "all"}, "CPU_COUNT is 'all'"),
        ({"PACKAGE_VERSION": "1 2"}, "PACKAGE_VERSION is '1 2'"),
        ({"PYTORCH_INSTALL_DIR": "src"}, "is not an installed torch"),
        ({"BUILD_DIR": "core.cpp"}, "cannot make the build folder"),
    ],
)
def test_bad_switches(project, refusal, settings, expected):
    project.configure('features.FAST = true\nwhen.USE_CI.build-dir = "ci"')
    assert expected in refusal(**settings)


def test_a_missing_sdk_says_how_to_name_it(project, sdk, refusal, monkeypatch):
    project.configure(SDK)
    monkeypatch.delenv("WIDGET_HOME")
    assert "Widget SDK was not found\nhint: set WIDGET_HOME or sdk-path" in refusal()


@pytest.mark.parametrize(
    ("words", "expected"), [("ON 1 YES TRUE Y", True), ("OFF 0 NO FALSE N ", False)], ids=["on", "off"]
)
def test_booleans_in_any_case(monkeypatch, words, expected):
    for word in words.split(" "):
        for spelling in (word, word.lower(), word.title()):
            monkeypatch.setenv("DEBUG", spelling)
            assert Switches({}).flag("DEBUG", default=not expected) is expected


def test_a_config_setting_wins_over_the_variable(monkeypatch):
    monkeypatch.setenv("DEBUG", "1")
    monkeypatch.setenv("CPU_COUNT", "9")
    switches = Switches({"debug": ["1", "0"], "max-jobs": "3", "build-dir": "theirs"})
    assert (switches.flag("DEBUG"), switches.jobs(), switches.others) == (False, 3, {"build-dir": "theirs"})


def test_what_is_read_from_torchs_files_is_what_torch_says():
    said = python(
        "import torch; print(torch.__version__, torch._C._GLIBCXX_USE_CXX11_ABI, torch.__path__[0])"
    )
    assert said.stdout.strip() == f"{TORCH.version} {TORCH.cxx11_abi} {TORCH.root}"
    assert f"-std=c++{TORCH.cxx_standard}" in (TORCH.root / "utils/cpp_extension.py").read_text("utf-8")


def test_an_older_torch_states_its_abi(tmp_path):
    old = Project(tmp_path)
    old.write("version.py", "__version__ = '2.4.1+cu121'\n")
    old.write("include/c10/x.h", "")
    old.write("share/cmake/Torch/TorchConfig.cmake", 'set(F "-D_GLIBCXX_USE_CXX11_ABI=0")\nCXX_STANDARD 17\n')
    found = find_torch(tmp_path)
    assert (found.version, found.cxx_standard, found.cxx11_abi) == ("2.4.1+cu121", 17, False)
