"""Bundling and verifying inside a build, and the editable installs that get neither."""

import shutil
import sys

import pytest

from support.backends import RELEASE, call_library, overlay_environment, python, stand_in_sdk
from support.commands import run

LIBRARY = "torch_tiny/lib/libtiny.so"
LINKED = 'sdk = "widget.toml"\nsdk-libraries = ["widget"]\n'


@pytest.fixture(autouse=True)
def _library_that_calls_the_sdk(project, sdk):
    project.write("core.cpp", '#include <widget.h>\nextern "C" long answer() { return widget_count(); }\n')


def without_a_profile(sdk):
    return f'include-dirs = ["{sdk}/include"]\nlibrary-dirs = ["{sdk}/lib"]\nsdk-libraries = ["widget"]\n'


def copies(built):
    return [name for name in built.members if "libwidget" in name]


def test_a_wheel_that_fails_verification_is_not_delivered(project, sdk):
    linked = without_a_profile(sdk)
    project.configure(linked + "verify = true")
    log = project.refusal()
    assert "error[library-missing]" in log and "libwidget.so.3" in log
    project.configure(linked + 'verify = true\n[tool.felloe.verify]\nexclude = "libwidget.so*"')
    assert copies(project.wheel()) == []
    project.configure(linked + '[tool.felloe.bundle]\nexclude = "libwidget.so*"\nwheel-dir = "wheelhouse"')
    built = project.wheel()
    assert (copies(built), "felloe: verified" in built.log) == ([], True)
    assert not (project.root / "wheelhouse").exists()
    project.configure(linked + "verify = false")
    built = project.wheel(settings={"bundle-sdk": "1"})
    assert (len(copies(built)), "felloe: verified" in built.log) == (1, False)


@pytest.mark.parametrize("table", ["", "tree = true"])
def test_the_sdk_that_was_built_against_is_the_one_bundled(project, sdk, tmp_path, table):
    project.configure(f'{LINKED}sdk-path = "../chosen"\n[tool.felloe.bundle]\n{table}')
    stand_in_sdk(tmp_path / "chosen", "4.0")
    (sdk / "lib/libwidget.so.3").write_text("the copy that WIDGET_HOME names")
    built = project.wheel()
    shutil.rmtree(tmp_path / "chosen")
    assert built.metadata["Version"] == f"{RELEASE}+4.0"
    assert "manylinux" in built.path.name
    assert call_library(built.unpack() / LIBRARY).stdout == "1\n"


def test_with_the_sdk_gone_a_bundled_wheel_works_and_a_bare_one_says_why_not(project, sdk):
    project.configure(LINKED + "[tool.felloe.bundle]")
    bundled, bare = project.wheel().unpack(), project.wheel(env={"BUNDLE_SDK": "off"}).unpack()
    shutil.rmtree(sdk)
    assert python("import torch; print(torch.tiny.answer())", bundled).stdout == "1\n"
    outcome = python("import torch; print('imported'); torch.ones(1, device='tiny')", bare, status=1)
    assert outcome.stdout == "imported\n"
    assert outcome.stderr.endswith(
        "ImportError: libwidget.so.3: cannot open shared object file: No such file or directory\n"
        "hint: it needs Widget SDK 3.1.0; put its libraries on LD_LIBRARY_PATH\n"
    )


def test_library_dirs_are_bundled_from_without_a_profile(project, sdk):
    project.configure(without_a_profile(sdk) + "[tool.felloe.bundle]")
    built = project.wheel()
    shutil.rmtree(sdk)
    assert call_library(built.unpack() / LIBRARY).stdout == "1\n"


def test_an_editable_install_finds_the_sdk_and_a_failed_rebuild_spares_torch(project, tmp_path):
    rebuilding = '[tool.scikit-build]\neditable.rebuild = true\nbuild-dir = "../kept"'
    project.configure(f"{LINKED}[tool.felloe.bundle]\n{rebuilding}")
    built = project.hook("build_editable")
    executable = overlay_environment(tmp_path / "venv")
    run(sys.executable, "-m", "pip", "--python", executable, "install", "--no-deps", "--no-index", built.path)
    assert copies(built) == []
    project.replace("core.cpp", "widget_count()", "widget_count() + 6")
    assert python("import torch; print(torch.tiny.answer())", executable=executable).stdout.endswith("7\n")
    project.write("core.cpp", "not C++")
    code = "import torch; print(torch.tiny.is_available())"
    assert python(code, executable=executable).stdout.endswith("False\n")
