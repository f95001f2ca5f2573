"""`build-backend = "felloe.backend"`: builds a PyTorch extension, or an out-of-tree device backend."""

from felloe.backend.hooks import (
    build_editable,
    build_sdist,
    build_wheel,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)
from felloe.backend.project.metadata import dynamic_metadata, dynamic_wheel
from felloe.backend.scaffold import TESTED_TORCH, NewOptions, installed_torch, new_project

__all__ = [
    "TESTED_TORCH",
    "NewOptions",
    "build_editable",
    "build_sdist",
    "build_wheel",
    "dynamic_metadata",
    "dynamic_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "installed_torch",
    "new_project",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]
