"""The profiles' tables of the vendors' wheels."""

import fnmatch
import zipfile

import pytest
from packaging.specifiers import SpecifierSet

from felloe.binary import System
from felloe.errors import SettingsError
from felloe.requirements import parse_dependency
from felloe.sdk import Catalog, built_in_profiles, load_profile
from support.rigs import published_wheel


@pytest.mark.parametrize(
    ("system", "library", "projects"),
    [
        (System.LINUX, "libcufft.so.12", ["nvidia-cufft"]),
        (System.LINUX, "libcufft.so.11", ["nvidia-cufft-cu12"]),
        (System.LINUX, "libcurand.so.10", ["nvidia-curand", "nvidia-curand-cu12"]),
        (System.LINUX, "libcudart.so.11.0", []),
        (System.LINUX, "libcuda.so.1", []),
        (System.WINDOWS, "CUBLAS64_13.dll", ["nvidia-cublas"]),
        (System.LINUX, "librocblas.so.5", ["rocm-sdk-libraries"]),
    ],
)
def test_a_library_leads_to_its_projects(system, library, projects):
    assert [wheel.project for wheel in Catalog(system).vendor_wheels(library)] == projects


@pytest.mark.parametrize(
    ("requirement", "projects"),
    [
        ("NVIDIA_cublas>=13", {"nvidia-cublas"}),
        ("cuda-toolkit[cublas]==13.*", {"nvidia-cublas"}),
        ("cuda-toolkit[cublas,nvcc]==12.6.3", {"nvidia-cublas-cu12"}),
        ("cuda-toolkit==13.0.3", set()),
        ("nvidia-cusparse-cu12", {"nvidia-cusparse-cu12", "nvidia-nvjitlink-cu12"}),
        ("nvidia-ml-py", set()),
        ("rocm==7.14", {"rocm-sdk-core"}),
        ("rocm[libraries]", {"rocm-sdk-core", "rocm-sdk-libraries"}),
    ],
)
def test_a_requirement_leads_to_what_it_installs(requirement, projects):
    installed = Catalog(System.LINUX).installed_by(parse_dependency(requirement))
    assert {wheel.project for wheel in installed} == projects


def test_every_table_is_consistent():
    for profile in built_in_profiles():
        releases = {wheel.project: wheel.release for wheel in profile.wheels}
        assert len(releases) == len(profile.wheels)
        for wheel in profile.wheels:
            assert SpecifierSet(wheel.versions)
            assert all(releases[other] == wheel.release for other in wheel.requires)


def test_a_folder_outside_site_packages_is_refused(tmp_path):
    profile = tmp_path / "acme.toml"
    profile.write_text(
        'name = "acme"\n[[wheels]]\nproject = "a"\nrelease = "1"\nversions = ""\nlinux."../lib" = ["x"]\n'
    )
    with pytest.raises(SettingsError, match="not a folder below site-packages"):
        load_profile(profile)


@pytest.mark.parametrize("system", [System.LINUX, System.WINDOWS])
@pytest.mark.parametrize(
    "release",
    [
        "nvidia-cuda-runtime==13.0.96",
        "nvidia-cuda-runtime-cu12==12.6.77",
        pytest.param("nvidia-cuda-nvrtc==13.0.88", marks=pytest.mark.full),
        pytest.param("nvidia-cublas==13.1.1.3", marks=pytest.mark.full),
        pytest.param("nvidia-curand-cu12==10.3.9.90", marks=pytest.mark.full),
    ],
)
def test_the_table_agrees_with_a_published_wheel(release, system):
    project, version = release.split("==")
    (row,) = [wheel for wheel in load_profile("cuda").wheels if wheel.project == project]
    assert SpecifierSet(row.versions).contains(version)
    with zipfile.ZipFile(
        published_wheel(release, "win_amd64" if system is System.WINDOWS else None)
    ) as wheel:
        members = wheel.namelist()
    assert row.folders(system)
    for folder, globs in row.folders(system).items():
        for glob in globs:
            assert fnmatch.filter(members, f"{folder}/{glob}")
