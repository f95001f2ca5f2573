"""What the commands that write wheels share: open and validate, edit, tag, write.

`relocate` and `merge` are imported by their own names, so that only those commands pay for them.
"""

from felloe.rewrite.intake import broken_link, load_and_validate, report_stale_record, under_all_names
from felloe.rewrite.options import OUTPUT, MergeOptions, RelocateOptions, RetagOptions, WriteOptions
from felloe.rewrite.output import (
    Change,
    Result,
    check_size,
    destination,
    editing_in_place,
    write_result,
)
from felloe.rewrite.retag import (
    AUTO,
    check_tags,
    parse_tags,
    retag_wheel,
    tag,
    with_best_tags,
    with_tags,
)
from felloe.rewrite.sbom import listed_components, sbom_document, sbom_path, with_true_sbom

__all__ = [
    "AUTO",
    "OUTPUT",
    "Change",
    "MergeOptions",
    "RelocateOptions",
    "Result",
    "RetagOptions",
    "WriteOptions",
    "broken_link",
    "check_size",
    "check_tags",
    "destination",
    "editing_in_place",
    "listed_components",
    "load_and_validate",
    "parse_tags",
    "report_stale_record",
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
