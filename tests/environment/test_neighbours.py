"""Finding the wheels and installed packages that lie beside a wheel."""

import zipfile

import pytest

from felloe.environment.neighbours import find_neighbours, fits_beside
from felloe.wheel import WheelName
from support.wheels import make_wheel


def test_a_wheel_is_found_by_its_name_its_folder_a_glob_or_as_installed(tmp_path):
    files = {"sdk/libx.so.1": b"", "sdk/notes.txt": b""}
    wheel = make_wheel(tmp_path, files, name="sdk", requires=["other>=2"])
    (tmp_path / "sdk-notes.txt").touch()
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "env/lib/python3.11/site-packages")

    for place in (wheel, tmp_path, tmp_path / "sdk-*", tmp_path / "env"):
        (found,) = find_neighbours(str(place))
        assert (found.name.project, found.libraries, found.requires) == ("sdk", {"libx.so.1"}, ("other>=2",))
        assert found.is_named == (place == wheel)
    assert find_neighbours(str(tmp_path / "absent")) == []


@pytest.mark.parametrize(
    ("tag", "fits"),
    [
        ("py3-none-any", True),
        ("cp39-abi3-manylinux_2_28_x86_64", True),
        ("cp312-cp312-linux_x86_64", False),
        ("cp311-cp311-linux_aarch64", False),
        ("py3-none-win_amd64", False),
    ],
)
def test_two_wheels_fit_if_one_python_and_machine_take_both(tag, fits):
    own = WheelName.parse("demo-1.0-cp311-cp311-linux_x86_64.whl")
    assert fits_beside(WheelName.parse(f"sdk-1.0-{tag}.whl"), own) == fits
