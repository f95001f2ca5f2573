"""The range that the backend and `--require-sdk` require of a vendor's wheel."""

import pytest
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from felloe.requirements import versions_since


@pytest.mark.parametrize(
    ("built_with", "within", "required"),
    [
        ("13.2.1", ">=13,<14", "<14,>=13.2"),
        ("7.10.0a20260101", "<8", "<8,>=7.10.0a20260101"),
        ("12.6.3", ">=12.6.2,<13", "<13,>=12.6.3"),
        ("7.15.1", ">=7.14", ">=7.15"),
    ],
)
def test_the_range_starts_at_the_release_that_was_built_with(built_with, within, required):
    assert str(versions_since(Version(built_with), SpecifierSet(within))) == required
