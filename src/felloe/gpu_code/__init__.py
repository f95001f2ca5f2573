"""The GPU code of wheels: what they hold, which GPUs that serves, and what could be dropped."""

from felloe.gpu_code.coverage import check_gpu_coverage
from felloe.gpu_code.selection import (
    WAIVERS,
    Caution,
    FileSelection,
    Saving,
    Trim,
    can_shrink,
    drop_kernel_data,
    estimate_packed_size,
    estimate_savings,
    gpus_in,
    is_named_for_other_gpus,
    select,
    target_order,
)
from felloe.gpu_code.survey import GpuSurvey, SurveyedFile

__all__ = [
    "WAIVERS",
    "Caution",
    "FileSelection",
    "GpuSurvey",
    "Saving",
    "SurveyedFile",
    "Trim",
    "can_shrink",
    "check_gpu_coverage",
    "drop_kernel_data",
    "estimate_packed_size",
    "estimate_savings",
    "gpus_in",
    "is_named_for_other_gpus",
    "select",
    "target_order",
]
