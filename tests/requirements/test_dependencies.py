"""Ranges of versions, and the walk over requirements."""

import pytest
from packaging.specifiers import SpecifierSet

from felloe.requirements import (
    MarkerEnvironment,
    PackageMetadata,
    parse_dependency,
    ranges_overlap,
    walk_requirements,
)


@pytest.mark.parametrize(
    ("one", "other", "overlap"),
    [
        ("", "", True),
        ("==13.*", ">13.1", True),
        ("==13.*", "<13", False),
        (">=12,<13", "~=12.4", True),
        (">=13,<14", ">13.1.0rc1", True),
        (">=13,<14", ">13.1.post2", True),
        (">=13,<14", ">13.1.dev0,<13.1.5", True),
        (">=13,<14", "!=13.0.*", True),
        (">=13,<14", "==13.2.0a1", True),
        (">=13,<14", "==13.1+local", True),
        (">=13,<14", "==13.0rc1", False),
        (">=13,<14", ">=14.0rc1", False),
        (">=13,<14", "!=13.*", False),
        (">=13,<14", ">=1!13", False),
    ],
)
def test_ranges_overlap(one, other, overlap):
    assert ranges_overlap(one, other) is overlap
    assert ranges_overlap(SpecifierSet(other), SpecifierSet(one)) is overlap


def test_another_range_keeps_the_rest_of_a_requirement():
    dependency = parse_dependency("Acme_SDK[Devel] @ https://example.com/a.whl ; os_name == 'nt'")
    assert dependency.with_versions(SpecifierSet(">=2")) == 'Acme_SDK[Devel]>=2; os_name == "nt"'


def test_the_walk_follows_extras_nearest_first_and_ends_in_a_circle():
    given = {
        "app": ("sdk", "meta"),
        "meta": ("sdk[blas]", "app"),
        "sdk": ("core", 'sdk[fft]; extra == "blas"', 'fft; extra == "fft"', 'docs; extra == "docs"'),
    }
    environment = MarkerEnvironment({})
    walk = walk_requirements(
        wanted=[parse_dependency("absent")],
        packages=["app"],
        find=lambda dependency: dependency.project if dependency.project in given else None,
        dependencies=lambda name, extra: environment.dependencies(
            PackageMetadata(requires=given[name]), extra
        ),
    )
    assert [(needer, str(dependency)) for needer, dependency in walk] == [
        (None, "absent"),
        ("app", "sdk"),
        ("app", "meta"),
        ("sdk", "core"),
        ("meta", "sdk[blas]"),
        ("meta", "app"),
        ("sdk", "sdk[fft]"),
        ("sdk", "fft"),
    ]
