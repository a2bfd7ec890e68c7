"""The contract that every detector must meet, as checks that anyone can run on their own.

from whyood.detectors.contract import check_detector

check_detector(MyDetector())
"""

from whyood.detectors.contract.checks import (
    CHECKS,
    check_batch_and_order,
    check_caller_modes,
    check_degenerate_input,
    check_detector,
    check_direction,
    check_repeat_fit,
    check_save_and_load,
    check_scoring_changes_nothing,
    check_use_before_fit,
)

__all__ = [
    "CHECKS",
    "check_batch_and_order",
    "check_caller_modes",
    "check_degenerate_input",
    "check_detector",
    "check_direction",
    "check_repeat_fit",
    "check_save_and_load",
    "check_scoring_changes_nothing",
    "check_use_before_fit",
]
