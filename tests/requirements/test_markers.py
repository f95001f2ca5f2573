"""Markers, for one Python and for all those that a wheel serves."""

import pytest

from felloe.requirements import (
    MarkerEnvironment,
    PackageMetadata,
    ServedEnvironments,
    parse_dependency,
    required_projects,
)
from felloe.wheel import Plan, WheelName
from felloe.wheel.metadata import with_fields

ALWAYS, SOMETIMES, NEVER = {"blas": True}, {"blas": False}, {}


def plan_of(tag, *requires, python=None):
    plan = with_fields(
        Plan.new(WheelName.parse(f"demo-1-{tag}.whl")), "METADATA", "Requires-Dist", [*requires]
    )
    return with_fields(plan, "METADATA", "Requires-Python", [python] if python else [])


@pytest.mark.parametrize(
    ("marker", "python", "expected"),
    [
        ('python_full_version >= "3.11.1"', None, SOMETIMES),
        ('python_full_version >= "3.11.1"', ">=3.11.1", ALWAYS),
        ('python_full_version >= "3.11.45"', None, SOMETIMES),
        ('python_full_version == "3.11.4"', None, SOMETIMES),
        ('python_full_version != "3.11.4"', None, SOMETIMES),
        ('python_full_version != "3.11.4"', "!=3.11.4", ALWAYS),
        ('"3.11.2" < python_full_version and python_full_version < "3.11.4"', None, SOMETIMES),
        ('python_full_version >= "3.11.5"', "<3.11.5", NEVER),
        ('python_full_version >= "3.12.1"', None, NEVER),
        ('implementation_version >= "3.11"', None, ALWAYS),
        ("sys.platform == 'linux'", None, ALWAYS),
        ('sys_platform == "win32"', None, NEVER),
        ('platform_release >= "1"', None, SOMETIMES),
        ('python_version ~= "three"', None, SOMETIMES),
        ("extra == 'Fast_Path'", None, SOMETIMES),
        ('extra == "fast" and os_name == "nt"', None, NEVER),
        ('extra == "fast" or os_name == "posix"', None, ALWAYS),
    ],
)
def test_which_installs_of_a_wheel_get_a_requirement(marker, python, expected):
    assert (
        required_projects(plan_of("cp311-cp311-linux_x86_64", f"blas; {marker}", python=python)) == expected
    )


def test_a_marker_never_takes_its_value_from_this_machine():
    plan = plan_of("py3-none-any", 'blas; sys_platform == "linux"', 'mkl; sys_platform == "win32"')
    assert required_projects(plan) == {"blas": False, "mkl": False}


def test_wheels_together_serve_the_pythons_and_machines_that_they_share():
    served = ServedEnvironments([plan_of("py3-none-any", python="<3.12.3"), plan_of("cp311-abi3-win_amd64")])
    newest = [(each.markers["python_full_version"], each.markers["sys_platform"]) for each in served.newest]
    assert served.is_shared and newest == [("3.11.99", "win32"), ("3.12.2", "win32")]


def test_without_a_shared_python_the_first_wheel_decides():
    served = ServedEnvironments([plan_of("cp311-cp311-win_amd64"), plan_of("cp312-cp312-win_amd64")])
    assert not served.is_shared
    assert {each.markers["python_version"] for each in served.environments} == {"3.11"}


def test_the_patch_releases_that_other_packages_name_are_tried():
    line = 'blas; python_full_version == "3.11.7"'
    served = ServedEnvironments([plan_of("cp311-cp311-win_amd64")], [PackageMetadata(requires=(line,))])
    assert served.may_need(parse_dependency(line))


@pytest.mark.parametrize(
    ("extra", "expected"),
    [("", ["plain", "extras-lib", "either", "link"]), ("fast-path", ["fast", "either"])],
)
def test_what_a_package_needs_and_what_an_extra_adds(extra, expected):
    lines = (
        "Plain",
        "not a requirement",
        "extras_lib; os_name == 'posix'",
        "fast;extra=='Fast_Path'",
        'either; extra == "fast-path" or os_name == "posix"',
        'never; extra == "fast-path" and (os_name == "nt" or os_name == "java")',
        "link @ https://example.com/link.whl;v=1",
    )
    found = MarkerEnvironment({"os_name": "posix"}).dependencies(PackageMetadata(requires=lines), extra)
    assert [dependency.project for dependency in found] == expected
