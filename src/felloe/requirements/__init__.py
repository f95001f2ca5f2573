"""Requirements: parsing them, their markers and ranges, and all that they lead to.

packaging's parsers are slow to import. Code that seldom needs them imports this package where it does.
"""

from felloe.requirements.dependency import (
    Dependency,
    narrowed,
    parse_dependency,
    parse_marker,
    parse_requirement,
    ranges_overlap,
    valid_dependencies,
    versions_since,
    walk_requirements,
)
from felloe.requirements.environment import (
    Environment,
    describe_platform,
    python_of,
    python_order,
    synthetic_environment,
)
from felloe.requirements.files import requirement_lines
from felloe.requirements.markers import MarkerEnvironment, ServedEnvironments, required_projects
from felloe.requirements.metadata import PackageMetadata, dependencies_by_extra, metadata_of

__all__ = [
    "Dependency",
    "Environment",
    "MarkerEnvironment",
    "PackageMetadata",
    "ServedEnvironments",
    "dependencies_by_extra",
    "describe_platform",
    "metadata_of",
    "narrowed",
    "parse_dependency",
    "parse_marker",
    "parse_requirement",
    "python_of",
    "python_order",
    "ranges_overlap",
    "required_projects",
    "requirement_lines",
    "synthetic_environment",
    "valid_dependencies",
    "versions_since",
    "walk_requirements",
]
