"""The GPU code of a wheel: what it holds, what some GPUs could use, and what dropping the rest would save."""

from felloe.gpu_code.rules import SlimRules
from felloe.gpu_code.savings import Saving, can_shrink, estimate_packed_size, estimate_savings
from felloe.gpu_code.selection import Caution, FileSelection, Trim, gpus_in, select, target_order, targets_of
from felloe.gpu_code.survey import Survey, SurveyedFile, survey_gpu_code

__all__ = [
    "Caution",
    "FileSelection",
    "Saving",
    "SlimRules",
    "Survey",
    "SurveyedFile",
    "Trim",
    "can_shrink",
    "estimate_packed_size",
    "estimate_savings",
    "gpus_in",
    "select",
    "survey_gpu_code",
    "target_order",
    "targets_of",
]
