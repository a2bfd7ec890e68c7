"""The contract that every detector must meet, as checks that anyone can run on their own.

from whyood.detectors.contract import check_detector

check_detector(MyDetector())
"""

from whyood.detectors.contract.checks import CHECKS, check_detector

__all__ = ["CHECKS", "check_detector"]
