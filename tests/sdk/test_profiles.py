"""What every command shares about profiles: their order, `--sdk` values, library names and device extras."""

import pytest

from felloe.sdk import (
    all_profiles,
    built_in_profiles,
    find_sdk,
    is_library_name,
    load_profile,
    split_sdk_spec,
)
from felloe.sdk.device_extras import DeviceExtras


def own_profile(folder, text):
    path = folder / "own.toml"
    path.write_text(text)
    return load_profile(path)


def test_a_users_profile_comes_first_and_replaces_its_namesake(tmp_path):
    own = own_profile(tmp_path, 'name = "rocm"\ntitle = "Mine"')
    first, *others = all_profiles([own])
    assert first is own
    assert others == [profile for profile in built_in_profiles() if profile.name != "rocm"]


def test_a_spec_is_split_at_its_first_equals_sign_unless_it_is_a_file(tmp_path):
    assert split_sdk_spec("rocm") == split_sdk_spec("rocm=") == ("rocm", None)
    assert split_sdk_spec("rocm=/opt/v=7") == ("rocm", "/opt/v=7")
    file = tmp_path / "v=7.toml"
    file.touch()
    assert split_sdk_spec(str(file)) == (str(file), None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_version_is_found_among_bytes_of_any_encoding(tmp_path, encoding):
    profile = own_profile(tmp_path, "name = 'acme'\n[[version]]\nfile = 'about'\npatterns = ['^v(.+)$']")
    (tmp_path / "about").write_bytes("© Société Acme\r\nv3.1\r\n".encode(encoding))
    assert find_sdk(profile, tmp_path).version() == "3.1"


@pytest.mark.parametrize(
    ("path", "is_library", "is_numbered"),
    [
        ("lib/libz.so.1.3", True, True),
        ("bin/CUBLAS64_13.DLL", True, True),
        ("demo/_c.cp311-win_amd64.pyd", True, True),
        ("libssl.so.1.0.2k", True, False),
        ("demo.so/notes.txt", False, False),
        ("demo/io.socket", False, False),
    ],
)
def test_a_librarys_name(path, is_library, is_numbered):
    assert (is_library_name(path), is_library_name(path, numbered_only=True)) == (is_library, is_numbered)


def test_device_extras_serve_gpus_however_they_are_spelled():
    declared = ["devel", "device-gfx942", "device-sm-90", "device-x; rm"]
    extras = DeviceExtras.among(declared, all_profiles())
    assert extras.gpus == ["gfx942", "sm-90"]
    assert extras.lacking(["sm_90", "gfx1100", "all"]) == ["gfx1100"]
    assert extras.to_install(["sm_90", "gfx1100"]) == {"device-sm-90"}
    assert extras.to_install(["all"]) == {"device-gfx942", "device-sm-90"}


def test_the_extra_for_all_gpus_is_taken_only_when_asked_for():
    extras = DeviceExtras.among(["device-all", "device-gfx942"], all_profiles())
    assert extras.to_install(["all"]) == {"device-all"}
    assert extras.lacking(["gfx1100"]) == ["gfx1100"]
