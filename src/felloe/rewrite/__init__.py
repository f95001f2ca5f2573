"""What the commands that write wheels share: open and validate, edit, tag, write."""

from felloe.rewrite.changes import Change, list_changes
from felloe.rewrite.intake import load_and_validate
from felloe.rewrite.links import broken_link, under_all_names
from felloe.rewrite.locking import editing_in_place
from felloe.rewrite.options import OUTPUT, RetagOptions, WriteOptions
from felloe.rewrite.output import Result, check_size, destination, write_result
from felloe.rewrite.retag import load_warnings, retag_wheel
from felloe.rewrite.sbom import listed_components, sbom_document, sbom_path, with_true_sbom
from felloe.rewrite.tagging import AUTO, check_tags, parse_tags, tag, with_best_tags, with_tags

__all__ = [
    "AUTO",
    "OUTPUT",
    "Change",
    "Result",
    "RetagOptions",
    "WriteOptions",
    "broken_link",
    "check_size",
    "check_tags",
    "destination",
    "editing_in_place",
    "list_changes",
    "listed_components",
    "load_and_validate",
    "load_warnings",
    "parse_tags",
    "retag_wheel",
    "sbom_document",
    "sbom_path",
    "tag",
    "under_all_names",
    "with_best_tags",
    "with_tags",
    "with_true_sbom",
    "write_result",
]
