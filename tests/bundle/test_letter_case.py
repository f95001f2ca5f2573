"""On Windows, no name is compared by letter case."""

import pytest

import felloe
from felloe.binary import System, Target
from felloe.bundle.source_files import SourceFiles
from felloe.platforms import PythonCode, Site, platform_for
from felloe.wheel import Wheel
from felloe.wheel.scan import scan
from support.bundling import added, bundled
from support.sdks import write
from support.wheels import make_wheel
from support.windows import TAG, dll


def errors(*wheels):
    return [each.code for each in felloe.verify_wheels(wheels).findings if each.severity == "error"]


def test_a_module_with_a_capital_suffix_gets_the_wheels_dll_beside_it(tmp_path):
    dep = dll(tmp_path / "dep.dll")
    files = {"core.PYD": dll(tmp_path / "core.pyd", needs=[dep]), "libs/DEP.DLL": dep}
    assert added(bundled(make_wheel(tmp_path, files, tag=TAG))[0]) == ["DEP.DLL"]


def test_a_module_with_a_capital_suffix_is_checked(tmp_path):
    wheel = make_wheel(tmp_path, {"demo/core.CP311-WIN_AMD64.PYD": dll(tmp_path / "core.pyd")}, tag=TAG)
    assert errors(wheel) == ["module-init-missing"]


def test_a_text_file_under_a_dlls_name_is_found_in_any_case(tmp_path):
    user = dll(tmp_path / "user.dll", needs=[dll(tmp_path / "dep.dll")])
    wheel = make_wheel(tmp_path, {"demo/user.dll": user, "demo/DEP.dll": "a link"}, tag=TAG)
    assert "binary-malformed" in errors(wheel)


def test_two_wheels_overwrite_each_others_dll_in_any_case(tmp_path):
    one = make_wheel(tmp_path, {"bin/dep.dll": dll(tmp_path / "1/dep.dll")}, name="one", tag=TAG)
    two = make_wheel(tmp_path, {"Bin/Dep.dll": dll(tmp_path / "2/dep.dll", value=2)}, name="two", tag=TAG)
    assert "file-clash" in errors(one, two)


def test_one_openmp_under_two_spellings_is_one_name(tmp_path):
    wheels = []
    for project, name in (("one", "libiomp5md.dll"), ("two", "LIBIOMP5MD.dll")):
        runtime = dll(tmp_path / project / name)
        files = {f"{project}/{name}": runtime, f"{project}/u.dll": dll(tmp_path / "u.dll", needs=[runtime])}
        wheels.append(make_wheel(tmp_path, files, name=project, tag=TAG))
    assert errors(*wheels) == []


def test_python_code_and_the_site_answer_in_any_case(tmp_path):
    files = {
        "demo/__init__.py": "import ctypes\nctypes.CDLL('ACME.DLL')\n",
        "demo/acme.dll": dll(tmp_path / "acme.dll"),
        "demo/Kernels/A.DAT": "",
    }
    with Wheel(make_wheel(tmp_path, files, tag=TAG)) as wheel:
        plan = scan(wheel)
        code = PythonCode(plan, platform_for(plan))
        assert code.naming("Acme.dll") == code.mentioning("Acme.dll") == ["demo/__init__.py"]
        assert code.loader_holds("acme") and code.spells_stem("acme")
        site = Site([plan])
        assert len(site.files_matching(f"{site.packages}/demo", "kernels/*.dat")) == 1
        assert site.lookup(f"{site.packages}/demo/kernels/../ACME.dll")


@pytest.mark.parametrize("pattern", ["kernels/*.dat", "../BIN/kernels/**/a.dat"])
def test_this_machines_folders_answer_in_any_case(tmp_path, pattern):
    data = write(tmp_path / "bin/Kernels/A.DAT")
    files = SourceFiles(Target(System.WINDOWS, ("amd64",)), read_wheel=None)
    assert [entry.copied_from for entry in files.files_matching(f"{tmp_path}/bin", pattern).values()] == [
        str(data)
    ]
    assert files.location_of(f"{tmp_path}/Bin/KERNELS/a.dat") == str(data)
