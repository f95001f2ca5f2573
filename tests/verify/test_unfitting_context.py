"""`--with` never passes over what it was given in silence."""

import pytest

from felloe.errors import SettingsError
from support.verifying import verified
from support.wheels import make_wheel

TAG = "cp311-cp311-linux_x86_64"


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path / "dist", {}, tag=TAG, requires=["base"])


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"name": "base", "tag": "cp39-cp39-linux_x86_64"}, "it is for cp39, not cp311"),
        ({"name": "base", "tag": "cp312-abi3-linux_x86_64"}, "it is for cp312, not cp311"),
        ({"name": "base", "tag": "py3-none-win_amd64"}, "it is for windows on amd64, not linux on x86_64"),
        ({"version": "0.9", "tag": TAG}, "another build of demo is being verified"),
    ],
)
def test_a_folder_or_glob_that_adds_nothing_is_refused(tmp_path, wheel, options, reason):
    misfit = make_wheel(tmp_path / "deps", {}, **options)
    useful = make_wheel(tmp_path / "more", {}, name="other")
    for given in ([misfit.parent], [misfit.parent / "*.whl"], [useful.parent, misfit.parent]):
        with pytest.raises(SettingsError) as refusal:
            verified(wheel, with_=given)
        assert f"{misfit.name}: {reason}" in refusal.value.message


def test_the_folder_may_be_that_of_the_judged_wheels(wheel):
    assert verified(wheel, with_=[wheel.parent]) == []
    make_wheel(wheel.parent, {}, name="base", tag="cp39-cp39-linux_x86_64")
    with pytest.raises(SettingsError, match="cp39"):
        verified(wheel, with_=[wheel.parent])


def test_pure_wheels_that_fit_do_not_hide_a_requirement_that_does_not(tmp_path, wheel):
    deps = tmp_path / "deps"
    make_wheel(deps, {}, name="filelock", tag="py3-none-any")
    make_wheel(deps, {}, name="unrelated", tag="cp39-cp39-linux_x86_64")
    base = make_wheel(deps, {}, name="base", tag="cp39-cp39-linux_x86_64")
    (found,) = verified(wheel, with_=[deps])
    assert (found.severity, found.details) == ("warning", (f"{base.name}: it is for cp39, not cp311",))
    make_wheel(deps, {}, name="base", tag=TAG)
    assert verified(wheel, with_=[deps]) == []


def test_each_of_several_builds_needs_its_requirement(tmp_path, wheel):
    later = make_wheel(tmp_path / "dist", {}, tag="cp312-cp312-linux_x86_64", requires=["base"])
    base = make_wheel(tmp_path / "deps", {}, name="base", tag=TAG)
    (found,) = verified(wheel, later, with_=[base.parent])
    assert found.path == later.name and "it is for cp311, not cp312" in found.message
