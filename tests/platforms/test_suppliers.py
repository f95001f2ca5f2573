"""Which requirement supplies a library that a set of wheels lacks."""

import pytest

from support.native import library
from support.sdks import wheel_needing
from support.verifying import verdicts
from support.wheels import make_wheel


@pytest.mark.parametrize(
    ("requirement", "verdict"),
    [("meta[cuda]", ("note", "library-from-requirement")), ("meta", ("error", "library-missing"))],
)
def test_an_extra_of_a_given_wheel_supplies_a_library_only_if_it_is_asked_for(tmp_path, requirement, verdict):
    wheel = wheel_needing(tmp_path, library(tmp_path / "libcublas.so.13"), requires=[requirement])
    of_extra = "nvidia-cublas>=13; extra == 'cuda'"
    meta = make_wheel(tmp_path, {}, name="meta", requires=[of_extra], tag="py3-none-any")
    assert verdicts(wheel, with_=[meta]) == [verdict]
